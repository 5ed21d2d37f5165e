"""Makes the parts of a tokenizer.json from a GGUF file's settings."""

from __future__ import annotations

from typing import Any, NamedTuple

from loomc.lib.llm._settings import Settings
from loomc.lib.llm._tensors import ModelError
from loomc.lib.llm._tokenizer import Tokenizer, stop_texts

Parts = dict[str, Any]

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4
_ADDED = (_UNKNOWN, _CONTROL, _USER_DEFINED)
_SPACE = "\u2581"

_LEAD, _CONTRACTION = r"[^\r\n\p{L}\p{N}]?", "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WORD = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+"
#: Such a word ends where a capital follows a small letter.
_CASED_WORD = f"{_LEAD}(?:{_UPPER}*{_LOWER}+)|{_LEAD}(?:{_UPPER}+{_LOWER}*)"


def _bytes(splits: bool) -> Parts:
    return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": splits}


def _words(word: str, digits: str, after_marks: str = r"\r\n") -> Parts:
    pattern = rf"{word}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[{after_marks}]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


class _Cut(NamedTuple):
    """How text is cut up before it is merged."""

    steps: list[Parts]
    #: Whether a word that is a token is taken whole, whatever the merges would make of it.
    whole_words: bool = False
    #: What holds unless the file says otherwise: that a text gets a first token, and that it is normalised to NFC.
    starts: bool = False
    composes: bool = False


_GPT2 = [_bytes(True)]
_SMOLLM = [{"type": "Digits", "individual_digits": True}, _bytes(True)]
_LLAMA3 = [_words(_WORD, r"\p{N}{1,3}"), _bytes(False)]
_QWEN2 = [_words(_WORD, r"\p{N}"), _bytes(False)]
_TEKKEN = [_words(_CASED_WORD, r"\p{N}", r"\r\n/"), _bytes(False)]
_GPT4O = [_words(f"(?:{_CASED_WORD}){_CONTRACTION}?", r"\p{N}{1,3}", r"\r\n/"), _bytes(False)]
_FAMILIES = {
    "gpt-2 phi-2 mpt olmo jais trillion granite-docling gigachat a.x-4.0 mellum exaone4": _Cut(_GPT2),
    "modern-bert roberta-bpe jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code": _Cut(_GPT2),
    "smollm starcoder refact command-r codeshell exaone minerva-7b mellum2": _Cut(_SMOLLM),
    "llama3 llama-v3 llama-bpe falcon3 falcon-h1 midm-2.0 lfm2 jina-v5-nano": _Cut(_LLAMA3, True, starts=True),
    "smaug-bpe dbrx chatglm-bpe": _Cut(_LLAMA3),
    "glm4 glm5": _Cut(_LLAMA3, True),
    "qwen2 deepseek-r1-qwen": _Cut(_QWEN2, composes=True),
    "stablelm2 megrez kormo f2llmv2 domyn-edge hunyuan solar-open grok-2": _Cut(_QWEN2),
    "tekken pixtral": _Cut(_TEKKEN, True, starts=True),
    "gpt-4o llama4 kanana2 talkie": _Cut(_GPT4O),
}
#: By the name in the file. llama.cpp names a cut after each model that brought it.
_CUTS = {name: cut for names, cut in _FAMILIES.items() for name in names.split()}


def _list(settings: Settings, name: str, kind: type, count: int | None = None) -> list[Any]:
    """GGUF's arrays have one type."""
    key = f"tokenizer.ggml.{name}"
    items: list[Any] = settings.get(key, list)
    if (items and type(items[0]) is not kind) or count not in (None, len(items)):
        raise ModelError(settings.path, f"the setting {key!r} is damaged")
    return items


def _cut(settings: Settings) -> _Cut:
    if (name := settings.get("tokenizer.ggml.pre", str, "default")) not in _CUTS:
        known = "only those that cut text as GPT-2, SmolLM, Llama 3, Qwen2, Tekken or GPT-4o does are"
        raise ModelError(settings.path, f"the pre-tokenizer {name!r:.60} is not supported: {known}")
    return _CUTS[name]


def _byte_pairs(settings: Settings, vocabulary: dict[str, int]) -> Parts:
    cut = _cut(settings)
    composes = settings.get("tokenizer.ggml.normalizer.nfc", bool, cut.composes)
    merges = [each.split(" ") for each in _list(settings, "merges", str)]
    return {
        "normalizer": {"type": "NFC"} if composes else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": cut.steps},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges, "ignore_merges": cut.whole_words},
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


def _numbered(tokens: list[str], kinds: list[int]) -> tuple[dict[str, int], dict[int, int | None]]:
    """The token that each text encodes to, and a `Tokenizer`'s twins.

    Of the tokens that share a text, the last added one stands for it, or else the last.
    """
    order = sorted(range(len(tokens)), key=lambda number: kinds[number] in _ADDED)
    vocabulary = {tokens[number]: number for number in order}
    others = [number for number, token in enumerate(tokens) if vocabulary[token] != number]
    twins = {number: None if kinds[number] in (_UNKNOWN, _CONTROL) else vocabulary[tokens[number]] for number in others}
    # The library wants a text for every number. No merge leads to these, and no text has a noncharacter.
    return vocabulary | {f"\uffff{number}": number for number in twins}, twins


def tokens_of(settings: Settings) -> list[str]:
    return _list(settings, "tokens", str)


def tokenizer_of(settings: Settings) -> Tokenizer:
    model = settings.get("tokenizer.ggml.model", str)
    if model not in ("gpt2", "llama"):
        raise ModelError(settings.path, f"the tokenizer {model!r:.60} is not supported: only gpt2 and llama are")
    tokens = tokens_of(settings)
    typed = "tokenizer.ggml.token_type" in settings.values
    kinds = _list(settings, "token_type", int, len(tokens)) if typed else [_NORMAL] * len(tokens)
    template = settings.get("tokenizer.chat_template", str, None)
    ends = stop_texts(set(tokens))
    # Some files call these ordinary tokens, and a prompt would then have them in pieces.
    used = {token for token in ends if token in (template or "")}
    kinds = [_CONTROL if kind == _NORMAL and token in used else kind for token, kind in zip(tokens, kinds, strict=True)]
    vocabulary, twins = _numbered(tokens, kinds)
    if model == "gpt2":
        parts = _byte_pairs(settings, vocabulary)
    else:
        parts = _sentence_pieces(settings, vocabulary, tokens, kinds)
    plain = dict.fromkeys(("single_word", "lstrip", "normalized"), False)
    # Phi-3's own tokens swallow the white space after them, which GGUF does not record.
    strips = model == "llama" and settings.values.get("general.architecture") == "phi3"
    parts["added_tokens"] = [
        {"id": number, "content": token, "special": kind != _USER_DEFINED, **plain}
        | {"rstrip": strips and token not in ("<unk>", "<s>", "<|endoftext|>")}
        for number, (token, kind) in enumerate(zip(tokens, kinds, strict=True))
        if kind in _ADDED and token and vocabulary[token] == number
    ]

    def numbered(name: str, default: int = -1) -> int:
        key = f"tokenizer.ggml.{name}_token_id"
        if (number := settings.get(key, int, default)) >= len(tokens):
            raise ModelError(settings.path, f"the setting {key!r} is beyond the vocabulary")
        return int(number)

    bos, eos = (numbered("bos", 1), numbered("eos", 2)) if model == "llama" else (numbered("bos"), numbered("eos"))
    first, last = (tokens[each] if each >= 0 else "" for each in (bos, eos))
    starts = first and settings.get("tokenizer.ggml.add_bos_token", bool, model == "llama" or _cut(settings).starts)
    parts |= {"version": "1.0", "post_processor": _starting_with(first, bos) if starts else None}
    stops = [eos, *map(numbered, ("eot", "eom", "fim_pad", "fim_rep", "fim_sep"))]
    stops += [number for number in twins if tokens[number] in ends]
    return Tokenizer(settings.path, parts, template, first, last, [each for each in stops if each >= 0], twins)
