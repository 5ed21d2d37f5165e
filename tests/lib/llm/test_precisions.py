"""Choosing each matrix's format from its measured error."""

import copy

import numpy as np
import pytest
from gguf import GGMLQuantizationType, quants

from loomc.cli.main import main
from loomc.lib import llm
from loomc.lib.llm import _errors, _plan, _precisions, _sources
from loomc.lib.llm._tensors import FORMATS
from tests.lib.llm.oracle import Tiny, values_of

TOKENS, QUIET, LOUD = list(range(40, 49)), "blk.1.ffn_down.weight", "blk.2.ffn_down.weight"


@pytest.fixture(scope="module")
def half():
    """One matrix hardly matters, and another of the same size matters most."""
    made = Tiny(kind="F16", layers=6)
    for name, factor in ((QUIET, 1 / 64), (LOUD, 8)):
        made.tensors[name] = "F16", (made.tensors[name][1].view("f2") * factor).view("u1")
    return made


pytestmark = pytest.mark.usefixtures("untiled")


@pytest.fixture
def file(half, tmp_path):
    return half.write(tmp_path / "half.gguf")


def rounded(tiny, formats):
    result = copy.copy(tiny)
    result.tensors = dict(tiny.tensors)
    for name, kind in formats.items():
        values = values_of(*tiny.tensors[name]).astype("f4")
        result.tensors[name] = kind, quants.quantize(values, GGMLQuantizationType[kind])
    return result


def one_by_one(model):
    """The kernels for a batch take seconds to compile on a CPU, for each format."""
    return np.vstack([model._engines[0].logits(TOKENS[: count + 1]) for count in range(len(TOKENS))])


def sizes(file, device):
    """The budgets in which the model is just resident: as it is, and all in Q4_0."""
    model = _sources.open_model(str(file), device)
    least = model.rounded(dict.fromkeys(model.named_matrices(), FORMATS["Q4_0"]))
    return [_plan.driver_bytes(device) + _plan.resident_bytes(each, 160) for each in (model, least)]


def test_a_model_is_rounded_just_enough_and_only_if_asked(native, half, file, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("LOOMC_CACHE", str(tmp_path / "cache"))
    (most, least), steps = sizes(file, native), []
    budget = least + (most - least) // 6
    assert llm.load(file, vram=most, quantize=True, device=native).rounded == {}
    plain = llm.load(file, vram=most - 1, device=native)
    assert plain.rounded == {} and plain.streamed_layers

    model = llm.load(file, vram=budget, quantize=True, device=native, progress=lambda *step: steps.append(step))
    assert budget - 4000 < model.device_bytes <= budget and not model.streamed_layers
    assert model.rounded[QUIET] == "Q4_0" and model.rounded[LOUD] == "Q8_0" and "Q5_0" in model.rounded.values()
    expected = rounded(half, model.rounded).logits(TOKENS)
    assert np.linalg.norm(one_by_one(model) - expected) < 0.005 * np.linalg.norm(expected)
    assert steps == [(each, 12) for each in range(1, 13)]

    # The errors are remembered, whatever the budget and the file's name.
    monkeypatch.setattr(_errors, "_Probe", None)
    assert llm.load(file.rename(tmp_path / "m"), vram=budget, quantize=True, device=native).rounded == model.rounded
    monkeypatch.setattr("loomc.device", lambda _=None: native)
    assert main(["chat", str(tmp_path / "m"), f"--vram={least}", "--quantize", "--prompt=a", "--max-tokens=0"]) == 0
    assert "matrices rounded to fit: 43 to Q4_0\n" in capsys.readouterr().err
    other = Tiny(kind="F16", layers=6, seed=1).write(tmp_path / "other.gguf")
    assert _errors.remembered(_sources.open_model(str(other), native)) is None


def test_the_output_matrix_has_the_error_that_numpy_finds(native, half, file):
    model = _sources.open_model(str(file), native)
    errors, tokens = _errors.measure(model, native, lambda: None), model.tokenizer().encode(_errors._TEXT)[:48]
    exact, changed = (each.logits(tokens) for each in (half, rounded(half, {"output.weight": "Q4_0"})))
    expected = np.mean((changed - exact).var(axis=1) / exact.var(axis=1))
    assert errors["output.weight"] == pytest.approx(expected, rel=0.02)
    assert 0 < errors[QUIET] < errors[LOUD] / 1000


def test_what_does_not_fit_even_rounded_is_streamed_as_it_is(native, tmp_path):
    tiny = Tiny(kind="F16", layers=12, tied=True)
    least = sizes(file := tiny.write(tmp_path / "m.gguf"), native)[1]
    model = llm.load(file, vram=least - 1, quantize=True, device=native)
    assert len(model.rounded) == 7 * (12 - model.streamed_layers) + 1 > 1 and model.streamed_layers
    # The embeddings stay exact, although the output matrix is the same tensor.
    tiny.tensors["output.weight"] = tiny.tensors["token_embd.weight"]
    expected = rounded(tiny, model.rounded).logits(TOKENS)
    assert np.linalg.norm(one_by_one(model) - expected) < 0.01 * np.linalg.norm(expected)


def test_measuring_keeps_to_the_budget(native, tmp_path):
    least = sizes(file := Tiny(kind="F32", layers=1, hidden=2048).write(tmp_path / "m.gguf"), native)[1]
    with pytest.raises(llm.ModelError, match="too small: measuring its errors needs"):
        llm.load(file, vram=least, quantize=True, device=native)


def test_a_matrix_is_never_rounded_to_a_format_that_is_no_smaller(native, tmp_path):
    kinds = {"attn_q": "Q4_K", "attn_k": "Q6_K", "attn_v": "Q8_0", "ffn": "Q5_0"}
    file = Tiny(kinds=kinds, layers=1, width=256).write(tmp_path / "m.gguf")
    matrices = _sources.open_model(str(file), native).named_matrices()
    found = {}
    for name, form in _precisions._steps(matrices, dict.fromkeys(matrices, 1.0)):
        found.setdefault(name.split(".")[2], []).append(form.name)
    expected = {f"ffn_{each}": ["Q4_0"] for each in ("gate", "up", "down")}
    assert found == expected | {"attn_k": ["Q5_0", "Q4_0"], "attn_v": ["Q5_0", "Q4_0"]}
