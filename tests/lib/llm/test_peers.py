"""loomc and the NumPy model against llama.cpp and transformers, where those are installed. `-s` shows the errors."""

import shutil
import subprocess

import numpy as np
import pytest

from loomc.lib import llm
from tests.lib.llm.oracle import MODELS, ORIGINAL, Tiny, assert_close, some_tokens

pytestmark = pytest.mark.heavy
needs_llama_cpp = pytest.mark.skipif(not shutil.which("llama-debug"), reason="llama.cpp is not on the PATH")

TEXT = "".join(np.random.default_rng(0).choice(list("abcdefgijk,.XYZ0123"), 150))
CASES = {
    **MODELS,
    "llama": {"layers": 2},
    "qwen2": {"architecture": "qwen2", "layers": 2},
    "gemma3-27b": {"architecture": "gemma3", "layers": 62, "head": 32, "window": 9},
}


def run(*command):
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def by_llama_cpp(path):
    """The logits after the text."""
    folder = path.with_suffix("")
    run("llama-debug", "-m", path, "-p", TEXT, "-t", 1, "-fa", "off", "--save-logits", "--logits-output-dir", folder)
    scores, tokens = sorted(folder.glob("*.bin"), key=lambda each: each.name.endswith("-tokens.bin"))
    assert np.fromfile(tokens, np.int32).tolist() == list(TEXT.encode())
    return np.fromfile(scores, np.float32)


def compare(what, found, expected, most):
    errors = np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    print(f"\n{what}: {errors.max():.1e}", end=" ")
    assert_close(found, expected, most)


@needs_llama_cpp
@pytest.mark.parametrize("name", CASES)
def test_an_architecture_against_llama_cpp(vulkan, name, tmp_path):
    # llama.cpp ignores the windows of the others.
    tiny = Tiny(kind="F32", **CASES[name] | ({} if name.startswith("gemma3") else {"window": 0}))
    path, tokens = tiny.write(tmp_path / "m.gguf"), list(TEXT.encode())
    expected = by_llama_cpp(path)
    compare(f"{name}, NumPy", tiny.logits(tokens)[-1], expected, 5e-3)
    compare(f"{name}, loomc", llm.load(path, device=vulkan, context=150).logits(tokens)[-1], expected, 5e-3)


@needs_llama_cpp
@pytest.mark.parametrize("kind", ["Q2_K", "Q3_K", "IQ4_NL", "TQ1_0", "TQ2_0"])
def test_a_format_against_llama_cpp(vulkan, kind, tmp_path):
    source = Tiny(kind="F32", layers=2, width=256, hidden=512, head=64).write(tmp_path / "m.gguf")
    packed, expanded = tmp_path / "packed.gguf", tmp_path / "expanded.gguf"
    run("llama-quantize", "--pure", source, packed, kind, 1)
    run("llama-quantize", "--allow-requantize", "--pure", packed, expanded, "F32", 1)
    found = llm.load(packed, device=vulkan).logits(TEXT.encode())[-1]
    compare(f"{kind}, expanded by llama.cpp", found, by_llama_cpp(expanded), 5e-3)
    # There llama.cpp rounds the activations to 8 bits.
    compare(f"{kind}, packed", found, by_llama_cpp(packed), 0.1)


@pytest.mark.parametrize("name", CASES)
def test_an_architecture_against_transformers(vulkan, name, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    tiny = Tiny(kind="F32", **CASES[name])
    folder = tiny.write_folder(tmp_path / "m")
    peer = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    for tokens in (some_tokens(ORIGINAL), some_tokens(150)):
        expected, what = peer(torch.tensor([tokens])).logits[0].detach().numpy(), f"{name}, {len(tokens)} tokens"
        compare(f"{what}, NumPy", tiny.logits(tokens, halved=True), expected, 1e-4)
        compare(f"{what}, loomc", llm.load(folder, device=vulkan, context=len(tokens)).logits(tokens), expected, 1e-2)
