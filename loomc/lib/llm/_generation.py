"""Chooses tokens: plainly, by checking a draft's guesses, or by asking the model only where the draft is unsure."""

from __future__ import annotations

import math
import operator
import time
from collections.abc import Container, Iterator
from dataclasses import dataclass

import numpy as np

from loomc.lib.llm._engine import Branch, Engine
from loomc.lib.llm._kernels import TILE
from loomc.lib.llm._tensors import Floats


@dataclass
class Statistics:
    """The counts and times of one answer so far. Time that the caller spends between tokens is not counted."""

    #: The tokens of the prompt that were not cached, and the time to the first token of the answer.
    prompt_tokens: int = 0
    prompt_seconds: float = 0.0
    #: The tokens of the answer, and the time since the first.
    tokens: int = 0
    seconds: float = 0.0
    #: The model's passes since the first token.
    passes: int = 0
    #: The draft's guesses, branches included, and those that stood.
    drafted: int = 0
    accepted: int = 0
    #: Why it is over: "stop", "max_tokens" or "context".
    ending: str | None = None


class Sampler:
    """Its random number depends only on the seed and the position, so a draft changes no answer at any temperature."""

    def __init__(self, temperature: float, top_k: int, top_p: float, seed: int | None) -> None:
        if not 0 <= temperature < math.inf:
            raise ValueError(f"temperature must be finite and not negative, not {temperature}")
        if operator.index(top_k) < 0:
            raise ValueError(f"top_k must not be negative, not {top_k}")
        if not 0 < top_p <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, not {top_p}")
        self._temperature, self._top_k, self._top_p = temperature, top_k, top_p
        self._seed = np.random.SeedSequence(seed).entropy

    def __call__(self, logits: Floats, position: int) -> int:
        if not self._temperature:
            return int(logits.argmax())
        count = min(self._top_k or len(logits), len(logits))
        best = np.argpartition(logits, -count)[-count:]
        best = best[np.lexsort((best, -logits[best]))]
        with np.errstate(over="ignore"):
            totals = np.exp((logits[best].astype(np.float64) - logits[best[0]]) / self._temperature).cumsum()
        kept = totals[np.searchsorted(totals, self._top_p * totals[-1])]
        chance = np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=[position])).random()
        return int(best[np.searchsorted(totals, chance * kept)])


def entropy(logits: Floats) -> float:
    """The entropy of the softmax, in nats."""
    shifted = logits - logits.max()
    weights = np.exp(shifted)
    return float(np.log(weights.sum()) - weights @ shifted / weights.sum())


def _likeliest_branches(drafts: list[Floats], guesses: list[int], position: int, count: int) -> list[Branch]:
    """Alternatives to the guesses from a position on, by the draft's chance of each and of the guesses before it."""
    found: list[tuple[float, Branch]] = []
    reached = 1.0
    for at, (logits, guess) in enumerate(zip(drafts, guesses, strict=True) if count else (), position):
        chances = np.exp(logits - logits.max())
        chances /= chances.sum()
        best = np.argpartition(chances, max(len(chances) - count - 1, 0))[-count - 1 :].tolist()
        found += [(reached * float(chances[each]), Branch(at, each)) for each in best if each != guess]
        reached *= float(chances[guess])
    return [branch for _, branch in sorted(found, reverse=True)[:count]]


@dataclass
class Generation:
    engine: Engine
    draft: Engine | None
    sample: Sampler
    escalate: float | None
    branches: int
    statistics: Statistics
    #: The guesses that stood, branches apart, and the passes in which one did not.
    _hits: int = 0
    _misses: int = 0
    #: The length of the prompt.
    _prompt: int = 0

    def run(self, prompt: list[int], most: int | None, stops: Container[int]) -> Iterator[int]:
        tokens, statistics, context = list(prompt), self.statistics, self.engine.plan.context
        end = min(context, len(prompt) + (context if most is None else most))
        first = self.engine if self.draft is None or self.escalate is None else self.draft
        self._prompt = len(prompt)
        statistics.prompt_tokens = max(len(prompt) - first.known(prompt, len(prompt)), 1)
        while len(tokens) < end:
            start, is_first = time.perf_counter(), len(tokens) == len(prompt)
            chosen = self._choose(tokens, 1 if is_first else end - len(tokens))
            if is_first:
                statistics.prompt_seconds, statistics.passes = time.perf_counter() - start, 0
            else:
                statistics.seconds += time.perf_counter() - start
            for token in chosen:
                if token in stops:
                    statistics.ending = "stop"
                    return
                tokens.append(token)
                statistics.tokens += 1
                yield token
        statistics.ending = "max_tokens" if statistics.tokens == most else "context"

    def _choose(self, tokens: list[int], most: int) -> list[int]:
        """From one to `most` further tokens."""
        guesses: list[int] = []
        drafts: list[Floats] = []
        if self.draft and self.escalate is not None:
            logits = self._guess(self.draft, tokens)
            self.statistics.drafted += 1
            if entropy(logits) < self.escalate:
                self.statistics.accepted += 1
                return [self.sample(logits, len(tokens))]
        elif self.draft:
            for _ in range(min(self._worth_guessing(self.draft), most - 1)):
                drafts.append(self._guess(self.draft, tokens + guesses))
                guesses.append(self.sample(drafts[-1], len(tokens) + len(guesses)))
        room = self.engine.plan.context - len(tokens) - len(guesses)
        branches = _likeliest_branches(drafts, guesses, len(tokens), min(self.branches, room))
        rows = self.engine.logits(tokens + guesses, len(guesses) + 1, branches, self._prompt)
        chosen: list[int] = []
        for logits in rows[: len(guesses) + 1]:
            chosen.append(self.sample(logits, len(tokens) + len(chosen)))
            if chosen != guesses[: len(chosen)]:
                break
        self._hits += len(chosen) - 1
        self._misses += len(chosen) <= len(guesses)
        if (last := Branch(len(tokens) + len(chosen) - 1, chosen[-1])) in branches:
            chosen.append(self.sample(rows[len(guesses) + 1 + branches.index(last)], last.position + 1))
        self.statistics.passes += 1
        self.statistics.drafted += len(guesses) + len(branches)
        self.statistics.accepted += len(chosen) - 1
        return chosen

    def _worth_guessing(self, draft: Engine) -> int:
        """A guess saves a pass if it and all before it stand, and is made if that is likely to pay for it."""
        chance = (self._hits + 4) / (self._hits + self._misses + 4)
        return max(sum(chance**count * self.engine.cost >= draft.cost for count in range(1, TILE)), 1)

    def _guess(self, draft: Engine, tokens: list[int]) -> Floats:
        """Models of one family pad their vocabularies to different sizes."""
        known = draft.model.vocabulary
        tokens = [each if each < known else 0 for each in tokens] if known < self.engine.model.vocabulary else tokens
        return draft.logits(tokens, prompt=self._prompt)[0, : self.engine.model.vocabulary]
