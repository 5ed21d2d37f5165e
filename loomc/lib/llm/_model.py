"""A loaded model, as its user sees it."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import loomc
from loomc.formats.files import PathLike
from loomc.lib.llm._description import Description
from loomc.lib.llm._engine import Engine
from loomc.lib.llm._errors import Errors, measure, remembered
from loomc.lib.llm._generation import Generation, Sampler, Statistics
from loomc.lib.llm._kernels import MOST_BRANCHES
from loomc.lib.llm._plan import driver_bytes, plans_for
from loomc.lib.llm._precisions import fitted, smaller_formats
from loomc.lib.llm._prompts import has_tensor_cores
from loomc.lib.llm._sources import open_model
from loomc.lib.llm._tensors import Q4_0, Floats, ModelError, as_model_errors
from loomc.lib.llm._tokenizer import Messages, Tokenizer
from loomc.support.closing import Closing
from loomc.support.progress import Progress
from loomc.support.sizes import parse_size

#: As a draft, this means the model itself in that format.
_COPY = "q4_0"
_PROBE = "The quick brown fox, 1234567 times:\n\tjumps über 狐狸!"


class Model(Closing):
    """A language model on a device. `load` makes one. It is for one thread at a time."""

    def __init__(self, device: loomc.Device, engine: Engine, draft: Engine | None) -> None:
        self._engines: tuple[Engine, Engine | None] | None = engine, draft
        self._description = model = engine.model
        self.device = device
        #: The most tokens that a prompt and its answer may have.
        self.context = engine.plan.context
        self.vocabulary_size = model.vocabulary
        self.layers, self.streamed_layers = model.layers, len(engine.plan.streamed)
        #: What crosses to the device for each pass.
        self.streamed_bytes = engine.streamed_bytes
        streamed = {name for each in engine.plan.streamed for name in model.matrix_names(each)}
        #: The matrices that `quantize` has rounded, by their names in GGUF, with the names of their new formats.
        self.rounded = {
            name: each.rounded.name
            for name, each in model.named_matrices().items()
            if each.rounded and name not in streamed
        }
        #: The part of the budget that it uses.
        self.device_bytes = driver_bytes(device) + sum(each.plan.nbytes for each in (engine, draft) if each)
        #: Those of the latest answer.
        self.statistics = Statistics()

    def __repr__(self) -> str:
        return f"<Model {self._description.path!r} on {self.device!r}>"

    def close(self) -> None:
        """Free the model's device memory."""
        self._engines = None

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return self._description.tokenizer()

    def encode(self, text: str) -> list[int]:
        """Turn text into tokens."""
        return self._tokenizer.encode(text)

    def decode(self, tokens: Iterable[int]) -> str:
        """Turn tokens into text."""
        return self._tokenizer.decode(self._checked(tokens))

    def logits(self, tokens: Iterable[int]) -> Floats:
        """Return a row for each token, with the model's score for every token that could follow it."""
        prompt = self._prompt(tokens, 0)
        with as_model_errors():
            return self._open()[0].logits(prompt, len(prompt), prompt=len(prompt))

    def generate(
        self,
        tokens: Iterable[int],
        *,
        max_tokens: int | None = None,
        temperature: float = 0.7,
        top_k: int = 40,
        top_p: float = 0.95,
        seed: int | None = None,
        escalate: float | None = None,
        stop: Collection[int] | None = None,
        branches: int = 0,
    ) -> Iterator[int]:
        """Yield the tokens that follow a prompt, as they are generated.

        Generation ends at one of the tokens in `stop`, which by default are those that end the model's answers.
        With `branches`, each pass also checks so many of the draft's next best guesses.
        """
        prompt, (engine, draft) = self._prompt(tokens, 1), self._open()
        if max_tokens is not None and operator.index(max_tokens) < 0:
            raise ValueError(f"max_tokens must not be negative, not {max_tokens}")
        if escalate is not None and not (draft and escalate >= 0):
            raise ValueError(f"escalate must not be {escalate}" if draft else "escalate needs a model with a draft")
        if not 0 <= operator.index(branches) <= MOST_BRANCHES:
            raise ValueError(f"branches must be from 0 to {MOST_BRANCHES}, not {branches}")
        if branches and (not draft or escalate is not None):
            raise ValueError("branches cannot go with escalate" if draft else "branches needs a model with a draft")
        sampler, stops = Sampler(temperature, top_k, top_p, seed), self._tokenizer.stops if stop is None else set(stop)
        if any(isinstance(each, str) for each in stops):
            raise ValueError(f"stop takes tokens, not text such as {stop!r:.80}")
        self.statistics = Statistics()
        generation = Generation(engine, draft, sampler, escalate, branches, self.statistics)
        return _guarded(generation.run(prompt, max_tokens, stops))

    def chat(self, messages: str | Messages, **options: Any) -> Iterator[str]:
        """Yield the text of the answer to a message or a conversation. The options are those of `generate`."""
        messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)
        for each in messages:
            if not isinstance(each, Mapping) or not all(isinstance(each.get(key), str) for key in ("role", "content")):
                raise TypeError(f"a message is a dict with the strings 'role' and 'content', not {each!r:.80}")
        tokenizer = self._tokenizer
        prompt = tokenizer.prompt(messages)
        return tokenizer.pieces(self.generate(prompt, **options), () if tokenizer.has_template else prompt)

    def _open(self) -> tuple[Engine, Engine | None]:
        if self._engines is None:
            raise ValueError("the model is closed")
        return self._engines

    def _checked(self, tokens: Iterable[int]) -> list[int]:
        checked = list(map(operator.index, tokens))
        if wrong := [each for each in checked if not 0 <= each < self.vocabulary_size]:
            raise ModelError(self._description.path, f"it has no token {wrong[0]}: there are {self.vocabulary_size:,}")
        return checked

    def _prompt(self, tokens: Iterable[int], room: int) -> list[int]:
        prompt, model = self._checked(tokens), self._description
        if not prompt:
            raise ModelError(model.path, "the prompt is empty")
        if len(prompt) + room > self.context:
            problem = f"the prompt has {len(prompt):,} tokens, and the context holds {self.context:,}"
            longer = f"; the model allows a context of {model.context:,}" * (model.context > self.context)
            raise ModelError(model.path, problem + " with the answer" * room + longer)
        return prompt


def _guarded(tokens: Iterator[int]) -> Iterator[int]:
    with as_model_errors():
        yield from tokens


def _check_draft(model: Description, draft: Description) -> None:
    ours, theirs = model.tokenizer(), draft.tokenizer()
    some = range(0, min(model.vocabulary, draft.vocabulary) * 9 // 10, 7)
    if ours.encode(_PROBE, False) != theirs.encode(_PROBE, False) or ours.decode(some) != theirs.decode(some):
        raise ModelError(draft.path, "a draft must have the same tokens as its model, and this one does not")


def load(
    model: PathLike,
    *,
    vram: int | str | None = None,
    context: int | None = None,
    draft: PathLike | None = None,
    quantize: bool = False,
    device: loomc.Device | str | None = None,
    progress: Progress | None = None,
) -> Model:
    """Load a GGUF or .octozip file, a folder of safetensors, or a model of Hugging Face's by its name.

    `vram` bounds the device memory. `draft` is a smaller model with the same tokens, or "q4_0" for a copy of this one.
    With `quantize`, a model that does not fit has those matrices rounded that lose least by it, which changes answers.
    """
    if context is not None and operator.index(context) < 1:
        raise ValueError(f"context must be at least 1, not {context}")
    budget = math.inf if vram is None else parse_size(vram)
    device = loomc.device(device)
    if (free := device.free_bytes) is not None:
        budget = min(budget, free)
    with as_model_errors():
        main, small = open_model(os.fspath(model), device), None
        main.tiled = has_tensor_cores(device)
        if isinstance(draft, str) and draft.lower() == _COPY:
            small = main.rounded({name: Q4_0 for name, each in main.named_matrices().items() if smaller_formats(each)})
        elif draft is not None:
            small = open_model(os.fspath(draft), device)
            small.tiled = main.tiled
            _check_draft(main, small)
        done, layers, driver = 0, main.layers + (small.layers if small else 0), driver_bytes(device)

        def advance() -> None:
            nonlocal done
            done += 1
            if progress:
                progress(done, layers)

        def measured() -> Errors:
            nonlocal layers
            layers += main.layers
            return measure(main, device, advance)

        if quantize:
            main, context = fitted(main, small, budget, driver, context, partial(remembered, main), measured)
        plan, small_plan = plans_for(main, small, budget, driver, context)
        guesser = Engine(small, device, small_plan, advance) if small and small_plan else None
        return Model(device, Engine(main, device, plan, advance), guesser)
