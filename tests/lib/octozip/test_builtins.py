"""The `octozip_*` and `octopress_*` builtins of `loomc run`."""

import re
import time
from pathlib import Path

import numpy as np
import pytest

from loomc.lib import octozip
from loomc.lib.octozip._checkpoints import Snapshot
from tests.runtime.looms.conftest import cores, flow_runner  # noqa: F401

RAMP = """
let mut data = [-0.0, 0.1]
for i in range(0, 598)
  push(data, float(i) * 0.5)
end
"""
DATA = np.float32([-0.0, 0.1, *np.arange(598) / 2])


@pytest.fixture
def run(native, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("loomc.script.context.Host.device", native)
    plain = flow_runner(capsys)
    return lambda text, flags="--allow-read --allow-write", **named: plain(text, *flags.split(), **named)


def numbers(line):
    return np.float32(line[1:-1].split(", ")).tolist()


def test_an_archive_from_a_program_to_a_file_and_a_loom(run, native):
    out, _ = run(
        RAMP
        + """
octozip_save(octozip_compress(data, 256), "d.octozip")
let handle = octozip_load("d.octozip")
? [octozip_verify(handle), octozip_block_count(handle), octozip_ratio(handle) > 1]
? octozip_decompress(handle)
? octozip_decompress(handle, 2)
let vm = loom_boot(1, 0, 90)
? octozip_decompress_to(handle, 2, vm, 1)
? loom_read(vm, 0, 90)
let stream = octozip_stream(handle)
let mut streamed = []
while !octozip_stream_done(stream)
  if octozip_next(stream)
    extend(streamed, octozip_stream_block(stream))
  end
end
? streamed
? [octozip_next(stream), octozip_stream_close(stream), octozip_free(handle), try(octozip_ratio(handle)).ok]
"""
    )
    assert [out[0], out[3], out[6]] == ["[1, 3, 1]", "88", "[0, 0, 0, 0]"]
    assert numbers(out[1]) == numbers(out[5]) == DATA.tolist()
    assert numbers(out[2]) == DATA[512:].tolist() and numbers(out[4]) == [0, *DATA[512:], 0]
    assert octozip.open("d.octozip", device=native)["array"].numpy().tobytes() == DATA.tobytes()


def test_named_arrays_bounds_and_large_integers(run):
    out, _ = run(
        RAMP
        + """
let named = map()
map_set(named, "data", data)
map_set(named, "ids", [16777217, 3])
let options = map()
map_set(options, "abs_error", 0.25)
let handle = octozip_compress(named, options)
? octozip_decompress(handle, "data")
? [octozip_decompress(handle, "ids"), octozip_decompress(handle, 1), map_get(octozip_info(handle), "names")]
? [map_get(octozip_info(handle, "data"), "bound"), map_get(octozip_info(handle, "ids"), "type")]
"""
    )
    assert 0 < np.abs(numbers(out[0]) - DATA).max() <= 0.25
    assert [each.replace('"', "") for each in out[1:]] == [
        "[[16777217, 3], [16777217, 3], [data, ids]]",
        "[0.25, uint32]",
    ]


def test_blocks_are_numbered_through_a_file_from_python(run, native):
    noise = np.random.default_rng(1).integers(0, 1 << 32, 256, np.uint32)
    halves = np.uint16([0x3F80, 0xC000])
    arrays = {
        "noise": noise,
        "none": noise[:0],
        "same": np.ones((2, 256), np.float32),
        "steps": np.cumsum(noise % 4, dtype="u4"),
    }
    octozip.save("d.octozip", arrays, block_size=256, device=native)
    octozip.save("odd.octozip", {"big": np.ones(1, ">f4"), "complex": np.ones(1, "c8")}, device=native)
    octozip.save_quantized("q.octozip", {"w": [[1, -2], [0.5, 3]]}, {"w": octozip.Calibration()}, device=native)
    header = b'{"w":{"dtype":"BF16","shape":[2],"data_offsets":[0,4]}}'
    Path("w.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + halves.tobytes())
    out, _ = run("""
let handle = octozip_load("d.octozip")
? map_each([0, 1, 2, 3], fn(i) octozip_block_type(handle, i) end)
? octozip_decompress(octozip_cached("w.safetensors"), "w")
? octozip_decompress(octozip_load("q.octozip"), "w")
let odd = octozip_load("odd.octozip")
? [try(octozip_decompress(odd, 0)).ok, try(octozip_decompress(odd, 1)).ok, try(octozip_stream(odd)).ok]
""")
    assert [*out[:2], out[3]] == ["[2, 3, 3, 1]", "[1, -2]", "[0, 0, 0]"]
    assert numbers(out[2]) == pytest.approx([1, -2, 0.5, 3], abs=0.01)


def test_cache_invalidation(run):
    Path("a.txt").write_text("one")
    out, _ = run("""
let first = octozip_cached("a.txt")
? [octozip_verify(first, "a.txt"), octozip_verify(octozip_load("a.txt.octozip", "a.txt"))]
write_file("a.txt", "two")
? octozip_verify(first, "a.txt")
? try(octozip_load("a.txt.octozip", "a.txt")).error
? octozip_decompress(octozip_cached("a.txt"))
? [octozip_invalidate("a.txt.octozip"), octozip_invalidate("a.txt.octozip")]
""")
    assert out[:2] == ["[1, 1]", "0"] and "a.txt.octozip is stale" in out[2]
    assert out[3:] == [str(list(b"two")), "[1, 0]"]


def test_damage_fails_verification(run, native):
    octozip.save("d.octozip", {"x": DATA}, device=native)
    data = bytearray(Path("d.octozip").read_bytes())
    data[100] ^= 1
    Path("d.octozip").write_bytes(data)
    out, err = run('let x = octozip_load("d.octozip")\n? [octozip_verify(x), try(octozip_decompress(x)).ok]')
    assert out == ["[0, 0]"] and "block 0 of 'x'" in err


def test_a_resumed_program_prints_what_an_uninterrupted_one_does(run):
    program = """
struct Progress(steps, seed, notes)
let stack = loom_stack_new()
let vm = loom_stack_boot(stack, 1, 0, 3)
let box = loom_mailbox(3, 8)
let mut at = Progress(0, u32(4000000000), [map(), none, "x", 0.0 / 0.0, gpu_fill(0.1, 2), range(0.5, 70.0, 1.0)])
if file_exists("run.octozip")
  at = octozip_resume("run.octozip", [stack, box])
end
while at.steps < STOP
  loom_stack_dispatch(stack, step, [1.1, 0.3], 1)
  loom_stack_run(stack)
  loom_mail_send(box, vm, 0, 3)
  at = Progress(at.steps + 1, at.seed * 3, at.notes)
  octozip_checkpoint("run.octozip", [stack, box], at)
end
? [loom_read(vm, 0, 3), loom_mail_recv(box, vm, 0), loom_read(vm, 0, 1), loom_mail_depth(box), at, at.steps / 2]
"""
    whole, _ = run(program.replace("STOP", "5"))
    Path("run.octozip").unlink()
    run(program.replace("STOP", "2"))
    assert run(program.replace("STOP", "5"))[0] == whole
    assert ", 3, [0.3], 4, " in whole[0] and str(4000000000 * 3**5 % 2**32) in whole[0]


def test_a_programs_checkpoint_of_version_1_resumes(run):
    Path("c.octozip").write_bytes(Path(__file__).with_name("program1.octozip").read_bytes())
    out, _ = run("""
struct Progress(steps, seed, notes, losses)
let vm = loom_boot(1, 0, 2)
let at = octozip_resume("c.octozip", vm)
? [loom_read(vm, 0, 2), at.steps, at.seed * 2, at.notes[0] == "x", at.notes[1], len(at.losses), at.losses[69]]
""")
    assert out == [f"[[1.5, -2], 3, {2 * 4000000000 % 2**32}, 1, [0.25, 0.25], 70, 69.5]"]


def test_tasks_save_the_state_of_their_start_and_in_order(run, cores, monkeypatch):  # noqa: F811
    save, delays = Snapshot.save, [0, 0.2]
    monkeypatch.setattr(Snapshot, "save", lambda *args: time.sleep(delays.pop()) or save(*args))
    out, _ = run("""
loom_threads(3)
let vm = loom_boot(1, 0, 2)
let handle = octozip_compress([5, 6])
let first = loom_async("octozip_checkpoint", "c.octozip", vm, "old")
loom_write(vm, 0, [1, 2])
let second = loom_async("octozip_checkpoint", "c.octozip", vm, "new")
? loom_await_all([loom_async("octozip_decompress_to", handle, 0, vm, 0), loom_async("octozip_decompress", handle)])
? loom_read(vm, 0, 2)
loom_await_all([first, second])
? [octozip_resume("c.octozip", vm) == "new", loom_read(vm, 0, 2)]
loom_async("octozip_save", handle, "late.octozip")
""")
    assert out == ["[2, [5, 6]]", "[5, 6]", "[1, [1, 2]]"]
    assert list(octozip.open("late.octozip")) == ["array"]


def test_octopress_loses_nothing(run, native):
    out, _ = run(
        RAMP.replace("598", "5000")
        + """
let packed = octopress_encode(data, map_get(octopress_analyze(data), "recommended_method"))
octopress_save(packed, "d.ocp")
? len(packed) < len(data) / 4
? octopress_decode(octopress_load("d.ocp"))
? [octopress_decode(octopress_encode([0.1, -2], 2)), map_get(octopress_info("d.ocp"), "count")]
let blocks = octopress_stream_open("d.ocp")
? [len(octopress_stream_next(blocks)), octopress_stream_next(blocks)[0], octopress_stream_next(blocks)]
octopress_stream_reset(blocks)
? [map_get(octopress_stream_info(blocks), "cursor"), octopress_stream_next(blocks)[1]]
packed[7] = 1.0
? [try(octopress_decode(packed)).ok, octopress_stream_open("missing.ocp")]
"""
    )
    expected = np.float32([-0.0, 0.1, *np.arange(5000) / 2])
    assert numbers(out[1]) == expected.tolist()
    assert [out[0], *out[2:]] == ["1", "[[0.1, -2], 5002]", "[4096, 2047, 0]", "[0, 0.1]", "[0, -1]"]
    assert octozip.open("d.ocp", device=native)["array"].numpy().tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ('octozip_save(z, "a")', "--allow-read", "writing a needs --allow-write"),
        ('octozip_checkpoint("a", vm)', "--allow-read", "writing a needs --allow-write"),
        ('loom_async("octozip_save", z, "a")', "--allow-read", "writing a needs --allow-write"),
        ('octozip_invalidate("a")', "--allow-read", "writing a needs --allow-write"),
        ('octozip_cached("p.flow")', "--allow-read", "writing p.flow.octozip needs --allow-write"),
        ('octozip_cached("p.flow")', "--allow-write", "reading p.flow needs --allow-read"),
        ('octozip_load("p.flow")', "--allow-write", "reading p.flow needs --allow-read"),
        ('octozip_verify(z, "p.flow")', "--allow-write", "reading p.flow needs --allow-read"),
        ('octozip_resume("p.flow", vm)', "--allow-write", "reading p.flow needs --allow-read"),
        ('octozip_load("p.flow")', "--allow-read", "not an .octozip file"),
        ('octozip_load("a")', "--allow-read", "No such file"),
        ('octozip_invalidate("p.flow")', "--allow-write", "left as it is"),
        ('octozip_save(z, "no/a")', "--allow-write", "cannot write no/a"),
        ('loom_async("octozip_checkpoint", "no/a", vm)', "--allow-write", "cannot write no/a"),
        ('octozip_checkpoint("a", [z])', "--allow-write", "not the handle of a loom, mailbox or stack"),
        ('octozip_checkpoint("a", vm, [step])', "--allow-write", "cannot hold a kernel"),
        ("octozip_compress([1], 255)", "", "a block has 256 to 65,536 words"),
        ('octozip_compress(["a"])', "", "expected numbers"),
        ("octozip_compress([0.5, 16777217])", "", "element 0 is 0.5"),
        ("octozip_decompress(z, 1)", "", "there is no block 1"),
        ('octozip_decompress(z, "b")', "", "no array 'b'"),
        ("octozip_decompress(vm, 0)", "", "not the handle of a compressed archive"),
        ("octozip_decompress_to(z, 0, vm, 3)", "", "2 words at offset 3 do not fit"),
        ('octozip_decompress_to(z, 0, loom_boot(1, 0, 2, "f16"), 0)', "", "cannot decode float32 into f16"),
        ("octozip_stream_block(octozip_stream(z))", "", "has no block"),
        ("octopress_encode([1], 3)", "", "the method must be"),
        ("octopress_decode([1, 2])", "", "not an .octozip file"),
    ],
)
def test_errors_are_located_and_write_nothing(run, text, flags, message):
    _, err = run(f"let vm = loom_boot(1, 0, 4)\nlet z = octozip_compress([1, 2])\nlet x = {text}\n", flags, status=1)
    assert re.match(rf"p\.flow:3:\d+: error: .*{re.escape(message)}", err), err
    assert list(Path().iterdir()) == [Path("p.flow")]
