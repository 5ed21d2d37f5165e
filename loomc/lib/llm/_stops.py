"""The tokens that end an answer in any model that has them, as in llama.cpp. A model's file may name only one."""

from __future__ import annotations

from collections.abc import Container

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
    found = {each for each in (*_TURNS, *_TEXTS, *_FILES) if each in vocabulary}
    if found & {"<|call|>", "<|calls|>"} and found & {"<|return|>", "<|flush|>"}:
        # An answer of such a model has several parts, and this ends each.
        found.discard("<|end|>")
    if any(each in vocabulary for each in ("<|tool_response>", "<|plamo:eos|>", '<rfl:parameter name="')):
        # To these it is HTML.
        found.discard("</s>")
    return found
