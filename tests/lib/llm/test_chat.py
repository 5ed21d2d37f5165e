"""Tokenizers, templates and the command."""

import io
import itertools
import os
import pty
import signal
import subprocess
import sys

import pytest

from loomc.cli import chat
from loomc.cli.main import main
from loomc.lib import llm
from loomc.lib.llm import _tokenizer
from loomc.lib.llm._settings import Settings
from loomc.lib.llm._vocabulary import tokenizer_of
from tests.lib.llm.oracle import TOKENS, Tiny

START, END = len(TOKENS) - 2, len(TOKENS) - 1


def tokenizer(template=None, architecture="llama", **changes):
    settings = Tiny(layers=0).settings() | {f"tokenizer.ggml.{key}": value for key, value in changes.items()}
    settings |= {"tokenizer.chat_template": template, "general.architecture": architecture}
    return tokenizer_of(Settings("m.gguf", settings))


def sentence_pieces(template=None, **changes):
    words = {"▁": -9.0, "a": -9.0, "b": -9.0, "c": -9.0, "ab": -2.0, "bc": -1.0, "▁a": -3.0}
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{each:02X}>" for each in range(256)), *words]
    kinds, scores = [2, 3, 3] + [6] * 256 + [1] * len(words), [0.0] * 259 + list(words.values())
    changes |= {"model": "llama", "tokens": tokens, "token_type": kinds, "scores": scores, "eos_token_id": 2}
    return tokenizer(template, **changes), tokens


@pytest.mark.parametrize(("name", "expected"), [("qwen2", "1 2 1 2"), ("smollm", "1 2 1 2"), ("llama-bpe", "12 1 2")])
def test_digits_are_cut_as_each_family_cuts_them(name, expected):
    tokens = [*TOKENS, "12"]
    words = tokenizer(pre=name, tokens=tokens, merges=["1 2"], token_type=[1] * len(tokens))
    assert [tokens[each] for each in words.encode("1212")] == expected.split()


def test_sentence_pieces_merge_by_score_and_fall_back_on_bytes():
    words, tokens = sentence_pieces()
    found = words.encode("abc abé")
    assert [tokens[each] for each in found] == ["<s>", "▁a", "bc", "▁", "ab", "<0xC3>", "<0xA9>"]
    assert list(words.pieces(found)) == ["a", "bc", " ", "ab", "é"] and 2 in words.stops
    assert list(words.pieces(found[3:5], before=found[:3])) == [" ", "ab"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("smaug-bpe", "12 1 2"), ("falcon3", "12 1 2"), ("megrez", "1 2 1 2"), ("refact", "1 2 1 2"), ("olmo", "12 12")],
)
def test_an_alias_cuts_as_its_family(name, expected):
    test_digits_are_cut_as_each_family_cuts_them(name, expected)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("qwen2", "aB 's 1 2 ! Ċ /"), ("tekken", "a B 's 1 2 ! Ċ/"), ("gpt-4o", "a B's 12 ! Ċ/")],
)
def test_tekken_and_gpt_4o_cut_at_capitals_as_llama_cpp_does(name, expected):
    merges = ["a B", "' s", "B 's", "1 2", "Ċ /"]
    tokens = [*TOKENS, *(each.replace(" ", "") for each in merges)]
    words = tokenizer(pre=name, tokens=tokens, merges=merges, token_type=[1] * len(tokens))
    assert [tokens[each] for each in words.encode("aB's12!\n/")] == expected.split()


@pytest.mark.parametrize(("architecture", "expected"), [("phi3", "</s> ▁a"), ("llama", "</s> ▁ <0x0A> a")])
def test_only_phi_3s_special_tokens_swallow_white_space(architecture, expected):
    words, tokens = sentence_pieces(architecture=architecture)
    assert [tokens[each] for each in words.encode("</s>\na", False)] == expected.split()


def test_a_stray_byte_spoils_only_itself():
    words, _ = sentence_pieces()
    alphabet = [b"\xff", b"\xe7\x8b", b"\xa9", b"x", "é".encode(), "狐".encode()]
    for parts in itertools.product(alphabet, repeat=3):
        raw = b"".join(parts)
        found = [3 + each for each in raw]
        assert words.decode(found) == "".join(words.pieces(found)) == raw.decode(errors="replace")


def with_tokens(added, template=None, **changes):
    kinds = [1] * len(TOKENS) + [kind for _, kind in added]
    return tokenizer(template, tokens=TOKENS + [text for text, _ in added], token_type=kinds, **changes)


@pytest.mark.parametrize(
    ("texts", "ending"),
    [
        ("<|end|> <end_of_turn> <EOT> <|file_sep|> </s> <|user|>", "<|end|> <end_of_turn> <EOT> <|file_sep|> </s>"),
        ("<|end|> <|return|> <|call|>", "<|return|> <|call|>"),
        ("</s> <|tool_response> <turn|>", "<|tool_response> <turn|>"),
        ("</s> <start_of_turn> <end_of_turn>", "<end_of_turn>"),
    ],
)
def test_the_tokens_that_end_an_answer(texts, ending):
    words = with_tokens([(each, 3) for each in texts.split()])
    assert [each for at, each in enumerate(texts.split(), len(TOKENS)) if at in words.stops] == ending.split()


def test_an_end_of_turn_that_the_template_writes_is_one_token():
    assert with_tokens([], "<|im_end|>").prompt([]) == [END]


def test_a_special_tokens_text_in_a_message_stays_text():
    template, message = "{{ messages[0].content }}{{ eos_token }}", "a<|im_end|></s>"
    assert tokenizer(template).prompt([{"role": "user", "content": message}]) == [*message.encode(), END]
    words, _ = sentence_pieces(template)
    found = words.prompt([{"role": "user", "content": message}])
    assert (words.decode(found), found.count(2)) == (message, 1)


def test_tokens_may_share_a_text():
    first = len(TOKENS)
    words = with_tokens([("a", 1), ("<|x|>", 3), ("<|x|>", 3), ("<|x|>", 1), ("<|im_end|>", 3)], eos_token_id=first + 1)
    assert words.decode([97, first, first + 1, first + 2, first + 3]) == "aa<|x|>"
    assert words.encode("a<|x|>") == [first, first + 2]
    assert {END, first + 1, first + 4} <= words.stops


def test_text_streams_in_whole_characters():
    words = tokenizer()
    assert words.encode("a the<|im_end|>") == [97, 258, END]
    assert list(words.pieces([*"é狐!".encode(), START, 0xE7])) == ["é", "狐", "!", "\ufffd"]


@pytest.mark.parametrize("start", ["", "{{ bos_token }}"])
def test_a_prompt_starts_with_one_first_token(start):
    words, tokens = sentence_pieces(start + "{{ messages[0].content }}{{ eos_token if add_generation_prompt }}")
    assert [tokens[each] for each in words.prompt([{"role": "user", "content": "a"}])] == ["<s>", "▁a", "</s>"]


def test_a_template_has_the_names_and_tags_that_transformers_gives_it():
    template = "{{ tools is none }} {{ documents is none }} {% generation %}{{ messages[0].role }}{% endgeneration %}"
    assert tokenizer(template).prompt([{"role": "user", "content": ""}]) == list(b"True True user")


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages.__class__.__mro__ }}", "is unsafe"),
        ("{{ messages.pop() }}", "is unsafe"),
        ("{% include 'x' %}", "no loader"),
        ("{% if %}", "Expected an expression"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ 'a' * 10**10 }}", "too much memory"),
        ("{{ 'a' * 10**7 }}", "10,000,000 characters"),
        ("{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", "more than 0.5 s"),
    ],
)
def test_a_template_is_confined(template, message, monkeypatch):
    if "99999" in template:
        monkeypatch.setattr(_tokenizer, "_TEMPLATE_SECONDS", 0.5)
    with pytest.raises(llm.ModelError, match=f"m.gguf: the chat template .*{message}"):
        tokenizer(template).prompt([{"role": "user", "content": "a"}])


def turn(role, text):
    return [START, *f"{role}\n{text}".encode(), END]


def test_the_command_answers_on_standard_output_and_gives_rates_on_standard_error(tiny, path, capsys):
    assert main(["chat", str(path), "--prompt", "Hi", "--system", "x", "--max-tokens", "6", "--temperature", "0"]) == 0
    out, err = capsys.readouterr()
    assert out == tokenizer().decode(tiny.greedy([*turn("system", "x"), *turn("user", "Hi"), START], 6)) + "\n"
    assert "4 layers, all resident; a context of 160 tokens" in err
    assert "prompt: 20 tokens, " in err and "answer: 6 tokens, " in err


def test_a_conversation_remembers_until_it_is_cleared(path, capsys, monkeypatch):
    seen = []
    monkeypatch.setattr(llm.Model, "chat", lambda _, messages: seen.append([m["content"] for m in messages]) or "ok")
    monkeypatch.setattr(sys, "stdin", io.StringIO("one\n\ntwo\n/clear\nthree\n/exit\nfour\n"))
    assert main(["chat", str(path), "-q", "--system", "s"]) == 0
    assert seen == [["s", "one"], ["s", "one", "ok", "two"], ["s", "three"]]
    assert capsys.readouterr() == ("ok\n" * 3, "")


def test_on_a_terminal_an_error_or_ctrl_c_does_not_end_the_conversation(tmp_path):
    endless = {"tokenizer.ggml.tokens": [*TOKENS[:-1], "<|more|>"], "tokenizer.ggml.eos_token_id": None}
    path = Tiny(context=4096).write(tmp_path / "m.gguf", endless)
    keyboard, terminal = pty.openpty()
    command = [sys.executable, "-m", "loomc", "chat", path, "--context", "3000", "--top-k", "1"]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        os.write(keyboard, b"x" * 3000 + b"\nHi\n")
        assert process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        os.write(keyboard, b"/exit\n")
        err = process.communicate(timeout=60)[1].decode()
    os.close(keyboard)
    os.close(terminal)
    assert process.returncode == 0 and "the context holds 3,000" in err and "Traceback" not in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.gguf"], "absent.gguf: error: cannot read the file: No such file"),
        ([__file__], "test_chat.py: error: this is not a GGUF or .octozip file"),
        (["/dev/null"], "not a regular file"),
        ([os.path.dirname(__file__)], "the folder has no config.json"),
        (["MODEL", "--vram", "1KiB"], "tiny.gguf: error: a budget of 1.00 KiB is too small"),
        (["MODEL", "--prompt", "x" * 200], "tiny.gguf: error: the prompt has 208 tokens, and the context holds 160"),
        (["MODEL", "--prompt", "\udcff"], "not valid Unicode"),
        (["MODEL", "--device", "abacus"], "there is no device 'abacus'"),
    ],
)
def test_the_command_reports_errors(path, arguments, message, capsys):
    assert main(["chat", *(str(path) if each == "MODEL" else each for each in arguments)]) == 1
    out, err = capsys.readouterr()
    assert message in err and not out


def test_a_tokenizer_is_refused_before_the_first_message(tiny, tmp_path, capsys):
    assert main(["chat", str(tiny.write(tmp_path / "m.gguf", {"tokenizer.ggml.pre": "falcon"}))]) == 1
    assert "'falcon' is not supported" in capsys.readouterr().err


@pytest.mark.parametrize(("closed", "expected"), [("stdin", ""), ("stdout", ""), ("stderr", "ok\n")])
def test_a_closed_stream_is_as_an_empty_one(path, closed, expected, capsys, monkeypatch):
    monkeypatch.setattr(llm.Model, "chat", lambda *_: "ok")
    monkeypatch.setattr(sys, "stdin", io.StringIO("Hi\n"))
    monkeypatch.setattr(sys, closed, None)
    assert main(["chat", str(path)]) == 0
    getattr(sys, closed).close()
    assert capsys.readouterr().out == expected


@pytest.mark.parametrize(
    "flags", ["--vram lots", "--temperature -1", "--max-tokens 1.5", "--top-p 0", "--escalate 1", "--branches 2"]
)
def test_wrong_usage(flags, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["chat", "m.gguf", *flags.split()])
    assert flags.split()[0] in capsys.readouterr().err.splitlines()[-1]


def test_the_command_names_the_extra_that_it_needs(monkeypatch, capsys):
    monkeypatch.setattr(chat, "find_spec", lambda name: name != "jinja2")
    assert main(["chat", "m.gguf"]) == 1
    assert "needs jinja2\nnote: run pip install '.[llm]' in a clone" in capsys.readouterr().err
