"""Vocabularies as published GGUF files have them. Each model is one empty layer that always answers one token."""

import tempfile
from pathlib import Path

import gguf
import numpy as np

from loomc.lib import llm

NORMAL, UNKNOWN, CONTROL, BYTE = 1, 2, 3, 6
PIECES = [("<unk>", UNKNOWN), ("<s>", CONTROL), ("</s>", CONTROL), *((f"<0x{b:02X}>", BYTE) for b in range(256))]
PIECES += [(text, NORMAL) for text in ("▁", "a", "b", "▁a")]


def model_of(tokens, answer=0, pre=None):
    path = Path(tempfile.mkdtemp(), "tiny.gguf")
    out = gguf.GGUFWriter(path, "llama")
    out.add_context_length(64), out.add_embedding_length(32), out.add_block_count(1), out.add_feed_forward_length(32)
    out.add_head_count(2), out.add_head_count_kv(2), out.add_layer_norm_rms_eps(1e-5)
    out.add_tokenizer_model("gpt2" if pre else "llama")
    out.add_token_list([text for text, _ in tokens]), out.add_token_types([kind for _, kind in tokens])
    if pre:
        out.add_tokenizer_pre(pre), out.add_token_merges(["a b"])
    else:
        out.add_token_scores([0.0] * len(tokens))
    scores = np.zeros((len(tokens), 32), np.float32)
    scores[answer] = 1
    out.add_tensor("token_embd.weight", np.ones_like(scores)), out.add_tensor("output.weight", scores)
    for name in "output_norm", "blk.0.attn_norm", "blk.0.ffn_norm":
        out.add_tensor(f"{name}.weight", np.ones(32, np.float32))
    for name in "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down":
        out.add_tensor(f"blk.0.{name}.weight", np.zeros((32, 32), np.float32))
    out.write_header_to_file(), out.write_kv_data_to_file(), out.write_tensors_to_file(), out.close()
    return llm.load(path)


def ends_turn(text):
    with model_of([*PIECES, (text, CONTROL)], answer=len(PIECES)) as model:
        list(model.generate([1], max_tokens=4, temperature=0))
        return model.statistics.ending == "stop"


def decoded(tokens, extra=()):
    with model_of([*PIECES, *extra]) as model:
        return model.decode(tokens)


def takes_pre_tokenizer(name):
    try:
        with model_of([(text, NORMAL) for text in ("a", "b", "ab")], pre=name) as model:
            return model.encode("ab")[-1] == 2
    except llm.ModelError:
        return False


if __name__ == "__main__":
    right = {
        "a turn ends at <|end|>": ends_turn("<|end|>"),
        "a stray byte spoils only itself": decoded([3 + b for b in b"\xff" + "é".encode()]) == "\ufffdé",
        "two tokens may share a text": decoded([PIECES.index(("b", NORMAL)), len(PIECES)], [("b", NORMAL)]) == "bb",
        "smaug-bpe cuts as Llama 3 does": takes_pre_tokenizer("smaug-bpe"),
    }
    assert all(right.values()), [name for name, holds in right.items() if not holds]
