"""Makes the parts of a tokenizer.json from a GGUF file's settings."""

from __future__ import annotations

from typing import Any

from loomc.lib.llm._description import Settings
from loomc.lib.llm._tensors import ModelError
from loomc.lib.llm._tokenizer import Tokenizer

Parts = dict[str, Any]

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4
_SPACE = "\u2581"

_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_LLAMA3 = ("llama3", "llama-v3", "llama-bpe")
_QWEN2 = ("qwen2", "deepseek-r1-qwen")


def _bytes(splits: bool) -> Parts:
    return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": splits}


def _words(digits: str) -> Parts:
    return {"type": "Split", "pattern": {"Regex": _WORDS % digits}, "behavior": "Isolated", "invert": False}


#: How text is cut up before it is merged, by the name in the file.
_CUTS = {
    "gpt-2": [_bytes(True)],
    "smollm": [{"type": "Digits", "individual_digits": True}, _bytes(True)],
    **{name: [_words(r"\p{N}{1,3}"), _bytes(False)] for name in _LLAMA3},
    **{name: [_words(r"\p{N}"), _bytes(False)] for name in _QWEN2},
}


def _list(settings: Settings, name: str, kind: type, count: int | None = None) -> list[Any]:
    """GGUF's arrays have one type."""
    key = f"tokenizer.ggml.{name}"
    items: list[Any] = settings.get(key, list)
    if (items and type(items[0]) is not kind) or count not in (None, len(items)):
        raise ModelError(settings.path, f"the setting {key!r} is damaged")
    return items


def _byte_pairs(settings: Settings, vocabulary: dict[str, int]) -> Parts:
    cut = settings.get("tokenizer.ggml.pre", str, "default")
    if cut not in _CUTS:
        raise ModelError(settings.path, f"the pre-tokenizer {cut!r:.60} is not supported: only {', '.join(_CUTS)} are")
    merges = [each.split(" ") for each in _list(settings, "merges", str)]
    return {
        "normalizer": {"type": "NFC"} if cut in _QWEN2 else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": _CUTS[cut]},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges, "ignore_merges": cut in _LLAMA3},
        "decoder": _bytes(True),
    }


def _sentence_pieces(settings: Settings, vocabulary: dict[str, int], tokens: list[str], kinds: list[int]) -> Parts:
    """SentencePiece joins the two neighbours that make the token of the highest score."""
    scores = _list(settings, "scores", float, len(tokens))
    joined = sorted((i for i, kind in enumerate(kinds) if kind == _NORMAL), key=lambda i: -scores[i])
    halves = ([tokens[i][:cut], tokens[i][cut:]] for i in joined for cut in range(1, min(len(tokens[i]), 256)))
    merges = [pair for pair in halves if pair[0] in vocabulary and pair[1] in vocabulary]
    unknown = tokens[kinds.index(_UNKNOWN)] if _UNKNOWN in kinds else None
    prefixed = settings.get("tokenizer.ggml.add_space_prefix", bool, True)
    normalizers: list[Parts] = [{"type": "Prepend", "prepend": _SPACE}] * prefixed
    normalizers += [{"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}]
    decoders: list[Parts] = [{"type": "Replace", "pattern": {"String": _SPACE}, "content": " "}]
    decoders += [{"type": "ByteFallback"}, {"type": "Fuse"}]
    decoders += [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] * prefixed
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": None,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges, "unk_token": unknown, "byte_fallback": True},
        "decoder": {"type": "Sequence", "decoders": decoders},
    }


def _starting_with(token: str, number: int) -> Parts:
    single = [{"SpecialToken": {"id": token, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    return {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {token: {"id": token, "ids": [number], "tokens": [token]}},
    }


def tokenizer_of(settings: Settings) -> Tokenizer:
    model = settings.get("tokenizer.ggml.model", str)
    if model not in ("gpt2", "llama"):
        raise ModelError(settings.path, f"the tokenizer {model!r:.60} is not supported: only gpt2 and llama are")
    tokens = _list(settings, "tokens", str)
    typed = "tokenizer.ggml.token_type" in settings.values
    kinds = _list(settings, "token_type", int, len(tokens)) if typed else [_NORMAL] * len(tokens)
    vocabulary = {token: number for number, token in enumerate(tokens)}
    if model == "gpt2":
        parts = _byte_pairs(settings, vocabulary)
    else:
        parts = _sentence_pieces(settings, vocabulary, tokens, kinds)
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    parts["added_tokens"] = [
        {"id": number, "content": token, "special": kind != _USER_DEFINED, **plain}
        for number, (token, kind) in enumerate(zip(tokens, kinds, strict=True))
        if kind in (_UNKNOWN, _CONTROL, _USER_DEFINED) and token
    ]

    def named(name: str, default: int = -1) -> str:
        key = f"tokenizer.ggml.{name}_token_id"
        if (number := settings.get(key, int, default)) >= len(tokens):
            raise ModelError(settings.path, f"the setting {key!r} is beyond the vocabulary")
        return str(tokens[number]) if number >= 0 else ""

    first, last = (named("bos", 1), named("eos", 2)) if model == "llama" else (named("bos"), named("eos"))
    usual = model == "llama" or settings.values.get("tokenizer.ggml.pre") in _LLAMA3
    starts = first and settings.get("tokenizer.ggml.add_bos_token", bool, usual)
    parts |= {"version": "1.0", "post_processor": _starting_with(first, vocabulary[first]) if starts else None}
    stops = [vocabulary[token] for token in (named("eot"), named("eom")) if token]
    return Tokenizer(settings.path, parts, settings.get("tokenizer.chat_template", str, None), first, last, stops)
