"""Turns text and conversations into tokens, and tokens into text."""

from __future__ import annotations

import itertools
import json
import subprocess
import sys
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from loomc.lib.llm._tensors import ModelError

Messages = Sequence[Mapping[str, str]]

_TEMPLATE_SECONDS = 10
#: Noncharacters, which keep the text that they are put into from being taken for a special token.
_BREAK = "\ufdd0\ufdef"

_TURNS = (
    *("<|im_end|>", "<|ifm|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|end|>", "<turn|>", "[e~["),
    *("<end_of_turn>", "<end_of_utterance>", "<EOT>", "_<EOT>", "[EOT]"),
    *("<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<|tool_response>"),
)
_TEXTS = ("</s>", "<eos>", "[EOS]", "<|endoftext|>", "<|end_of_text|>", "<\uff5cend\u2581of\u2581sentence\uff5c>")
#: A model of code writes these for padding, or before another repository or file.
_FILES = (
    *("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"),
    *("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"),
    *("<|file_sep|>", "<|plamo:file_separator|>"),
)


def stop_texts(vocabulary: Container[str]) -> set[str]:
    """The tokens that end an answer in any model that has them, as in llama.cpp. A model's file may name only one."""
    found = {each for each in (*_TURNS, *_TEXTS, *_FILES) if each in vocabulary}
    if found & {"<|call|>", "<|calls|>"} and found & {"<|return|>", "<|flush|>"}:
        # An answer of such a model has several parts, and this ends each.
        found.discard("<|end|>")
    if any(
        each in vocabulary for each in ("<|tool_response>", "<start_of_turn>", "<|plamo:eos|>", '<rfl:parameter name="')
    ):
        # To these it is HTML.
        found.discard("</s>")
    return found


class Tokenizer:
    def __init__(
        self,
        path: str,
        parts: Mapping[str, Any],
        template: str | None,
        first: str,
        last: str,
        stops: Iterable[int],
        twins: Mapping[int, int | None] | None = None,
    ) -> None:
        """`parts` are those of a tokenizer.json. `first` and `last` are the texts of the tokens around a document.

        Those parts give a text one token. `twins` has for each other the token whose text it shows, if it shows any.
        """
        import tokenizers

        try:
            # Special tokens are found before text is normalised.
            steps = [{"type": "Replace", "pattern": {"String": _BREAK}, "content": ""}, parts.get("normalizer")]
            normalizer = {"type": "Sequence", "normalizers": list(filter(None, steps))}
            whole = {**parts, "normalizer": normalizer, "truncation": None, "padding": None}
            loaded: Any = tokenizers.Tokenizer.from_str(json.dumps(whole))
            # Releases before 1.0, which transformers may ask for, have no such step.
            self._compiled = loaded.compile() if hasattr(loaded, "compile") else loaded
        except Exception as error:
            raise ModelError(path, f"the tokenizer is damaged: {error}") from None
        self._path, self._template, self._first, self._last = path, template, first, last
        self._special = {each["id"]: each["content"] for each in parts.get("added_tokens") or () if each["special"]}
        self._twins = {**dict.fromkeys(self._special), **(twins or {})}
        named = map(self._compiled.token_to_id, stop_texts(self) | ({last} - {""}))
        self.stops = {*stops, *(each for each in named if each is not None)}
        self._byte_tokens = [self._compiled.token_to_id(f"<0x{each:02X}>") for each in range(256)]
        self._bytes = {token: byte for byte, token in enumerate(self._byte_tokens) if token is not None}
        # A tokenizer that was saved for training also ends each text, and a prompt must stay open.
        bare, wrapped = (list(self._compiled.encode("a", add_special_tokens=each).ids) for each in (False, True))
        self._start = wrapped[: wrapped.index(bare[0])] if bare else []

    def __contains__(self, text: object) -> bool:
        return self._compiled.token_to_id(text) is not None

    def encode(self, text: str, whole: bool = True) -> list[int]:
        """A whole text starts with the token for that, if the model has one."""
        try:
            text.encode()
        except UnicodeError:
            raise ModelError(self._path, "the text is not valid Unicode") from None
        return self._start * whole + list(self._compiled.encode(text, add_special_tokens=False).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        shown = [twin for each in tokens if (twin := self._twins.get(each, each)) is not None]
        runs = itertools.groupby(shown, self._bytes.__contains__)
        mended = [each for are_bytes, run in runs for each in (self._as_characters(run) if are_bytes else run)]
        return str(self._compiled.decode(mended, skip_special_tokens=False))

    def _as_characters(self, run: Iterable[int]) -> list[int]:
        """Tokens of single bytes, with U+FFFD for each stray one. The library would give up on the whole run."""
        given = list(run)
        text = bytes(self._bytes[each] for each in given).decode(errors="replace")
        mended = [self._byte_tokens[each] for each in text.encode()]
        return given if None in mended else mended

    def pieces(self, tokens: Iterable[int], before: Sequence[int] = ()) -> Iterator[str]:
        """The text of tokens as they come, in whole characters."""
        window = list(before[-1:])
        known, shown = len(window), self.decode(window)
        for token in tokens:
            window.append(token)
            text = self.decode(window)
            if len(text) > len(shown) and not text.endswith("\ufffd"):
                yield text[len(shown) :]
                # The last piece stays, since the space before a word is dropped at the start of a text.
                window = window[known:]
                known, shown = len(window), self.decode(window)
        if rest := self.decode(window)[len(shown) :]:
            yield rest

    @property
    def has_template(self) -> bool:
        return bool(self._template)

    def _as_text(self, content: str) -> str:
        """A message that mentions a special token must not end its own turn, or begin another's."""
        for token in self._special.values():
            content = content.replace(token, token[:1] + _BREAK + token[1:]) if len(token) > 1 else content
        return content

    def prompt(self, messages: Messages) -> list[int]:
        """A conversation up to the start of the next answer. Without a template, its texts are simply joined."""
        if not self._template:
            return self.encode("".join(each["content"] for each in messages))
        plain = [{**each, "content": self._as_text(each["content"])} for each in messages]
        names = {"messages": plain, "bos_token": self._first, "eos_token": self._last}
        command = [sys.executable, "-P", str(Path(__file__).with_name("_template.py"))]
        request = json.dumps([self._template, names]).encode()
        try:
            done = subprocess.run(command, input=request, capture_output=True, timeout=_TEMPLATE_SECONDS)
        except subprocess.TimeoutExpired:
            raise ModelError(self._path, f"the chat template takes more than {_TEMPLATE_SECONDS} s") from None
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise ModelError(self._path, f"the chat template fails: {reason or 'it was stopped'}")
        tokens = self.encode(json.loads(done.stdout), whole=False)
        # Some templates write the first token, and some leave that to the tokenizer.
        return tokens if tokens[: len(self._start)] == self._start else self._start + tokens
