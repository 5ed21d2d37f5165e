"""Answers: sampled, streamed through a small budget, and with a draft."""

import re

import numpy as np
import pytest

from loomc.lib import llm, octozip
from loomc.lib.llm import _engine, _generation, _plan, _streaming
from loomc.support.sizes import parse_size
from tests.lib.llm.oracle import MODELS, TOKENS, Tiny, assert_close, some_tokens

PROMPT = some_tokens(6)


def answer(model, count=12, prompt=PROMPT, **options):
    return list(model.generate(prompt, **{"max_tokens": count, "temperature": 0, "stop": (), **options}))


def streamed(path, device, layers, **options):
    """It has the largest budget with which so many layers are streamed."""
    model = llm.load(path, device=device, **options)
    while model.streamed_layers < layers:
        model = llm.load(path, device=device, vram=(budget := model.device_bytes - 1), **options)
        assert model.device_bytes <= budget
    return model


def test_a_greedy_answer_is_numpys_and_takes_one_graph_a_token(native, tiny, path, monkeypatch):
    model, replays = llm.load(path, device=native), []
    replay = native._backend.replay
    monkeypatch.setattr(native._backend, "replay", lambda recording: replays.append(recording) or replay(recording))
    expected = tiny.greedy(PROMPT, 12)
    assert answer(model) == expected and len(replays) == 11 and len(set(replays)) == 1
    assert (model.statistics.prompt_tokens, model.statistics.tokens, model.statistics.ending) == (6, 12, "max_tokens")

    assert answer(model, 3, PROMPT + expected[:4]) == expected[4:7] and model.statistics.prompt_tokens == 1
    assert answer(model, stop=[expected[5]]) == expected[: expected.index(expected[5])]
    assert model.statistics.ending == "stop" and answer(model, 0) == []


def test_two_answers_may_be_read_in_turns(native, tiny, path):
    model, other = llm.load(path, device=native), some_tokens(4, seed=5)
    pairs = zip(*(model.generate(each, max_tokens=4, temperature=0, stop=()) for each in (PROMPT, other)), strict=True)
    assert list(pairs) == list(zip(tiny.greedy(PROMPT, 4), tiny.greedy(other, 4), strict=True))


def test_an_answer_ends_with_the_context_and_a_longer_prompt_is_refused(native, path):
    model = llm.load(path, device=native, context=9)
    assert len(answer(model, None)) == 3 and model.statistics.ending == "context"
    assert len(model.logits(some_tokens(9))) == 9
    with pytest.raises(llm.ModelError, match=r"prompt has 9 tokens, and the context holds 9 with.*allows.* 160"):
        model.generate(some_tokens(9))
    with pytest.raises(llm.ModelError, match="a context of 161 tokens is more than the model's 160"):
        llm.load(path, device=native, context=161)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.5, 0.25, 0.125, 0.125]),
        ({"temperature": 0.5}, np.array([16, 4, 1, 1]) / 22),
        ({"top_k": 2}, [2 / 3, 1 / 3, 0, 0]),
        ({"top_p": 0.6}, [2 / 3, 1 / 3, 0, 0]),
        ({"temperature": 1e-320}, [1, 0, 0, 0]),
    ],
)
def test_sampling_has_the_right_distribution(options, expected):
    sample = _generation.Sampler(**{"temperature": 1, "top_k": 0, "top_p": 1, "seed": 0, **options})
    logits = np.log(np.float32([1, 1, 2, 4]))
    shares = np.bincount([sample(logits, position) for position in range(1500)], minlength=4)[::-1] / 1500
    assert np.abs(shares - expected).max() < 0.04 and np.array_equal(shares == 0, np.equal(expected, 0))
    assert _generation.entropy(logits) == pytest.approx(1.75 * np.log(2))


@pytest.mark.parametrize(
    ("tokens", "options", "message"),
    [
        ([], {}, "the prompt is empty"),
        ([len(TOKENS)], {}, "no token 261"),
        ([-1], {}, "no token -1"),
        ([1], {"temperature": float("nan")}, "temperature"),
        ([1], {"top_p": 0}, "top_p"),
        ([1], {"top_k": -1}, "top_k"),
        ([1], {"max_tokens": -1}, "max_tokens"),
        ([1], {"stop": ["\n"]}, "tokens, not text"),
        ([1], {"escalate": 1}, "needs a model with a draft"),
        ([1], {"branches": 1}, "needs a model with a draft"),
        ([1], {"branches": 9}, "from 0 to 8"),
    ],
)
def test_wrong_arguments_are_refused_at_the_call(vulkan, path, tokens, options, message):
    with llm.load(path, device=vulkan) as model, pytest.raises(ValueError, match=message):
        model.generate(tokens, **options)
    with pytest.raises(ValueError, match="closed"):
        model.generate([1])


@pytest.mark.parametrize("pinned", [True, False])
def test_every_budget_down_to_the_least_gives_the_same_bits(native, path, pinned, monkeypatch):
    if not pinned:
        monkeypatch.setattr(_engine, "host_bytes", lambda *_: 0)
    model = llm.load(path, device=native)
    logits, tokens, plans = model.logits(PROMPT), answer(model, 4), []
    with pytest.raises(llm.ModelError, match="is too small: one layer") as refusal:
        while True:
            model = llm.load(path, device=native, vram=(budget := model.device_bytes - 1))
            assert model.device_bytes <= budget
            assert np.array_equal(model.logits(PROMPT), logits) and answer(model, 4) == tokens
            plans.append((model.streamed_layers, model._engines[0].plan.rooms))
    assert plans == [(3, 2), (4, 2), (3, 1), (4, 1)]
    assert llm.load(path, device=native, vram=re.search(r"need ([\d.]+ \w+)", str(refusal.value))[1]).context == 160


def test_a_device_without_pinned_memory_streams_from_the_file(wgpu, tiny, path):
    model = streamed(path, wgpu, 3)
    assert {type(each) for each in model._engines[0]._streamer._feeds} == {_streaming.Feed}
    assert_close(model.logits(PROMPT[:1]), tiny.logits(PROMPT[:1]))


def test_a_plan_counts_all_that_is_allocated(native, path, monkeypatch):
    budget, sizes, allocate = streamed(path, native, 4).device_bytes, [], native._backend.allocate
    monkeypatch.setattr(native._backend, "allocate", lambda nbytes: sizes.append(nbytes) or allocate(nbytes))
    answer(llm.load(path, device=native, vram=budget), 3)
    assert 0.7 < sum(sizes) / (budget - _plan.driver_bytes(native)) <= 1


def test_a_pass_that_is_interrupted_leaves_the_model_right(native, tiny, path, monkeypatch):
    model = streamed(path, native, 3)
    engine, calls = model._engines[0], iter(range(99))
    normalize = engine._normalize
    monkeypatch.setattr(
        engine, "_normalize", lambda *args, **named: normalize(*args, **named) or 1 / (next(calls) - 20)
    )
    with pytest.raises(ZeroDivisionError):
        answer(model)
    assert answer(model, 5) == tiny.greedy(PROMPT, 5)


def test_an_archive_gives_the_same_bits_resident_and_streamed_as_its_blocks(native, tmp_path):
    source, path = Tiny(layers=8).write(tmp_path / "m.gguf"), tmp_path / "m.octozip"
    octozip.zip_file(source, path, device=native)
    plain = llm.load(source, device=native)
    resident, model = llm.load(path, device=native), streamed(path, native, 1)
    assert model._engines[0].plan.encoded and "".join(resident.chat("a", max_tokens=0)) == ""
    assert np.array_equal(resident.logits(PROMPT), plain.logits(PROMPT)) and answer(model, 3) == answer(plain, 3)

    damaged = bytearray(path.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(llm.ModelError, match=r"m\.octozip: .*damaged"):
        llm.load(path, device=native)


@pytest.mark.parametrize("options", [{}, {"temperature": 0.8, "seed": 3}])
def test_a_draft_changes_no_answer(native, path, tmp_path, options):
    expected = answer(llm.load(path, device=native), 20, **options)
    twin = streamed(path, native, 3, draft=path)
    assert answer(twin, 20, **options) == expected
    assert (twin.statistics.passes, twin.statistics.drafted, twin.statistics.accepted) == (3, 16, 16)
    stranger = llm.load(path, device=native, draft=Tiny(seed=1, layers=1).write(tmp_path / "draft.gguf"))
    assert answer(stranger, 20, **options) == expected
    assert stranger.statistics.accepted < 10 and stranger.statistics.drafted < 3 * stranger.statistics.passes


def test_a_branch_has_the_bits_of_the_tokens_that_lead_to_it(native, tmp_path):
    tiny = Tiny(**MODELS["mistral"])
    engine = llm.load(tiny.write(tmp_path / "m.gguf"), device=native)._engines[0]
    tokens, branches = some_tokens(132), [_engine.Branch(at, at) for at in (131, 125, 127, 128, 127, 126, 130, 129)]
    rows = engine.logits(tokens, 8, branches)
    assert_close(rows[:8], tiny.logits(tokens)[-8:])
    assert engine.known([*tokens, 131]) == len(tokens)
    assert np.array_equal(rows[:8], engine.logits(tokens, 8))
    for row, (position, token) in zip(rows[8:], branches, strict=True):
        assert np.array_equal(row, engine.logits([*tokens[:position], token])[0])


def test_branches_save_passes_and_change_no_answer_up_to_the_end_of_the_context(native, tmp_path):
    tiny, options = Tiny(**MODELS["mistral"]), {"temperature": 0.8, "seed": 3}
    path, rough = tiny.write(tmp_path / "m.gguf"), {"blk.1.ffn_up.weight": tiny.tensors["blk.0.ffn_up.weight"]}
    model = llm.load(path, device=native, context=48, draft=tiny.write(tmp_path / "draft.gguf", tensors=rough))
    expected, passes = answer(llm.load(path, device=native, context=48), None, **options), []
    for branches in (0, 8):
        assert answer(model, None, branches=branches, **options) == expected
        passes.append(model.statistics.passes)
    assert passes[1] < passes[0]


def test_a_low_precision_copy_guesses_and_escalates(native, tmp_path):
    tiny = Tiny(kind="F16", layers=2)
    model, expected = llm.load(tiny.write(tmp_path / "m.gguf"), device=native, draft="q4_0"), tiny.greedy(PROMPT, 16)
    assert answer(model, 16) == expected and 3 < model.statistics.accepted < model.statistics.drafted
    assert answer(model, 16, escalate=0) == expected and model.statistics.accepted == 0

    draft = model._engines[1]
    assert_close(draft.logits(PROMPT, 6), tiny.logits(PROMPT), 0.5)
    mixed, sure = answer(model, 16, escalate=2), 0
    for count, token in enumerate(mixed):
        logits = draft.logits(PROMPT + mixed[:count])[0]
        chances = np.exp(logits) / np.exp(logits).sum()
        is_sure = -(chances @ np.log(chances)) < 2
        assert token == (logits if is_sure else tiny.logits(PROMPT + mixed[:count])[-1]).argmax()
        sure += is_sure
    assert 0 < sure < 16 and model.statistics.accepted == sure


def test_a_draft_needs_the_same_tokens_and_room_for_all_of_it(vulkan, tiny, path, tmp_path):
    other = tiny.write(tmp_path / "other.gguf", {"tokenizer.ggml.tokens": TOKENS[::-1][2:] + TOKENS[-2:]})
    with pytest.raises(llm.ModelError, match=r"other\.gguf: a draft must have the same tokens"):
        llm.load(path, device=vulkan, draft=other)
    with pytest.raises(llm.ModelError, match=r"too small: .*the whole draft"):
        llm.load(path, device=vulkan, draft=path, vram=streamed(path, vulkan, 3).device_bytes)


def test_a_context_that_was_not_asked_for_gives_way(vulkan, tmp_path, untiled):
    path = Tiny(context=100_000).write(tmp_path / "m.gguf")
    full = llm.load(path, device=vulkan)
    assert (full.context, llm.load(path, device=vulkan, vram=full.device_bytes - 1).context) == (4096, 2048)
    assert llm.load(path, device=vulkan, vram=full.device_bytes - 1, context=4096).streamed_layers == 3
    assert llm.load(path, device=vulkan, vram=full.device_bytes, draft="q4_0").context == 1024


@pytest.mark.parametrize(
    ("text", "nbytes"), [("6GiB", 6 << 30), ("6g", 6 << 30), ("1.5 GB", 15 * 10**8), ("512MiB", 1 << 29), (77, 77)]
)
def test_sizes(text, nbytes):
    assert parse_size(text) == nbytes
