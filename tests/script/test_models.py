"""The builtins for GGUF models and for blocks of bytes, against the gguf package and NumPy."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest

from loomc.lib.llm import _piecewise, _plan
from tests.lib.llm.oracle import TOKENS, Tiny, assert_close, some_tokens, values_of


@pytest.fixture
def tiny(run):
    made = Tiny()
    made.write(Path("m.gguf"))
    return made


def test_tokens_and_tensors(run, tiny, vulkan):
    lines = run(
        """
        print(json_stringify(gguf_load_vocab("m.gguf")))
        print(json_stringify(gguf_tokenize("m.gguf", "a the<|im_end|>")))
        print(json_stringify(gguf_load_tensor("m.gguf", 0, "output_norm.weight")))
        print(json_stringify(gguf_load_tensor("m.gguf", 0, "blk.1.ffn_down.weight")))
        print(json_stringify(gguf_load_tensor("m.gguf", 0, "token_embd.weight", 7)))
        print(gguf_extract_tensor_raw("m.gguf", 0, "output_norm.weight", "raw.bin"))
        print(gguf_extract_tensor_raw("m.gguf", 0, "output.weight", "raw.bin") + gguf_cache_file("m.gguf"))
        """,
        vulkan,
    )
    vocabulary, tokens, gains, matrix, row, *sizes = map(json.loads, lines)
    assert (vocabulary, tokens) == (TOKENS, [97, 258, 260])
    for found, name, part in ((gains, "output_norm", ...), (matrix, "blk.1.ffn_down", ...), (row, "token_embd", 7)):
        assert np.array_equal(np.float32(found), values_of(*tiny.tensors[f"{name}.weight"])[part].ravel())
    raws = [tiny.tensors[f"{name}.weight"][1].tobytes() for name in ("output_norm", "output")]
    assert Path("raw.bin").read_bytes() == b"".join(raws)
    assert sizes == [len(raws[0]), len(raws[1]) + Path("m.gguf").stat().st_size]


@pytest.mark.parametrize("streamed", [False, True])
def test_a_program_runs_a_model_layer_by_layer(run, tiny, vulkan, monkeypatch, streamed):
    def smaller(model, draft, budget, *others):
        resident = _plan.plans_for(model, draft, budget, *others)[0]
        return _plan.plans_for(model, draft, others[0] + resident.nbytes - streamed, *others)

    monkeypatch.setattr(_piecewise, "plans_for", smaller)
    monkeypatch.setattr(_plan, "_PART_ROWS", 100)
    tokens = some_tokens(3)
    lines = run(
        f"""
        let tokens = {tokens}
        let gains = gguf_load_tensor("m.gguf", 0, "output_norm.weight")
        for position in range(3)
          let mut x = gguf_load_tensor("m.gguf", 0, "token_embd.weight", tokens[position])
          for layer in range(4)
            gguf_prefetch_layer("m.gguf", 0, layer)
            assert(gguf_prefetch_complete())
            x = gguf_infer_layer("m.gguf", 0, x, layer, position, 1000)
            gguf_evict_layer("m.gguf", 0, layer)
          end
          let size = sqrt(dot(x, x) / 64 + 0.00001)
          for i in range(64)
            x[i] = x[i] / size * gains[i]
          end
          print(json_stringify(gguf_matvec("m.gguf", 0, "output.weight", x)))
        end
        """,
        vulkan,
    )
    assert_close(np.array(list(map(json.loads, lines))), tiny.logits(tokens))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ('gguf_load_vocab("absent.gguf")', "cannot read absent.gguf"),
        ('gguf_load_vocab("../m.gguf")', "needs --allow-read"),
        ('gguf_extract_tensor_raw("m.gguf", 0, "output.weight", "../raw.bin")', "needs --allow-write"),
        ('gguf_load_tensor("m.gguf", 0, "x")', "m.gguf: it has no tensor 'x'"),
        ('gguf_load_tensor("m.gguf", 0, "output.weight", 261)', "no row 261"),
        ('gguf_matvec("m.gguf", 0, "output.weight", [1])', "cannot multiply 1 numbers"),
        ('gguf_infer_layer("m.gguf", 0, [1], 0, 0, 8)', "takes 64 numbers, not 1"),
        ('gguf_infer_layer("m.gguf", 0, array_new(64, 1), 4, 0, 8)', "no layer 4"),
        ('gguf_infer_layer("m.gguf", 0, array_new(64, 1), 0, 8, 8)', "no position 8"),
        ('gguf_infer_layer("m.gguf", 0, array_new(64, 1), 0, 1, 8)', "position 1 before position 0"),
        ("mem_get_u32(mem_alloc(5), 2)", "5 bytes does not have 4 from offset 2"),
        ("mem_get_u8(mem_alloc(5), -1)", "from offset -1"),
        ("mem_set_u8(mem_alloc(1), 0, 256)", "u8 cannot hold 256"),
        ("mem_alloc(-1)", "not -1"),
        ("mem_size(7)", "not the handle of a block of bytes"),
        ('file_read_into_mem("m.gguf", mem_alloc(4), 9999999, 4)', "does not have 4 bytes from offset 9,999,999"),
        ('file_read_into_mem("../m.gguf", mem_alloc(4), 0, 4)', "needs --allow-read"),
    ],
)
def test_a_wrong_call_is_an_error_at_its_line(run, tiny, vulkan, call, message):
    error = run.error(call, vulkan)
    assert error.startswith("main.flow:1:") and message in error


def test_blocks_give_a_files_numbers_and_text(run):
    Path("data").write_bytes(struct.pack("<QQI", 20, (1 << 40) + 1, 0xFEDCBA99) + "é!".encode())
    assert run(
        """
        let head = mem_alloc(20)
        let other = mem_alloc(8)
        file_read_into_mem("data", head, 0, 20)
        file_read_into_mem_u64("data", other, head, 0, 3)
        let word = mem_get_u32(head, 16)
        let magic = 4275878553.0
        assert(word == magic && !(magic != word) && word >= magic && word == 4275878553 && word > 4275878552.0)
        assert(word != 4275878552.0 && contains([magic], word) && magic == 4275878552.0)
        assert(float_byte(bits_to_float(word), 0) == 153)
        print("{mem_to_str_at(other, 0, 3)} {mem_get_u8(head, 19)} {mem_size(other)}")
        mem_copy(head, 8, other, 0, 8)
        mem_set_u64(head, 0, 6)
        mem_u64_add(other, 0, head, 0)
        print(mem_get_u64(other, 0))
        mem_free(other)
        print(try(mem_size(other)).ok)
        """
    ) == ["é! 254 8", str((1 << 40) + 7), "0"]
