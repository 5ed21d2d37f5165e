"""`loomc chat`: talk to a language model."""

from __future__ import annotations

import argparse
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from loomc.cli.console import show
from loomc.cli.numbers import number, real
from loomc.runtime import DeviceError
from loomc.support.diagnostics import CompileError, Diagnostic, plural
from loomc.support.progress import progress_line
from loomc.support.sizes import memory_size, parse_size

if TYPE_CHECKING:
    from loomc.lib.llm import Model

Conversation = list[dict[str, str]]

_PACKAGES = ("huggingface_hub", "jinja2", "tokenizers")
_SAMPLING = ("max_tokens", "temperature", "top_k", "top_p", "seed", "escalate", "branches")


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def parser() -> argparse.ArgumentParser:
    description = "Talk to a language model. Without --prompt, each line of standard input is a message."
    made = argparse.ArgumentParser(prog="loomc chat", description=description, allow_abbrev=False)
    count = number(int, "a whole number from 0 on", lambda value: value >= 0)
    positive = number(int, "a whole number from 1 on", lambda value: value > 0)
    share = number(float, "a number above 0 and at most 1", lambda value: 0 < value <= 1)
    few = number(int, "a whole number from 0 to 8", lambda value: 0 <= value <= 8)
    add = made.add_argument
    add("model", metavar="MODEL", help="a GGUF or .octozip file, a folder, or OWNER/NAME[:TYPE] on Hugging Face")
    add("--prompt", metavar="TEXT", help="answer this, or with - all of standard input, and exit")
    add("--system", metavar="TEXT", help="a message that comes before the conversation")
    add("--max-tokens", metavar="N", type=count, help="the longest answer (default: until it ends)")
    add("--temperature", metavar="T", type=real, help="0 takes the likeliest token (default: 0.7)")
    add("--top-k", metavar="K", type=count, help="choose among so many tokens, or with 0 among all (default: 40)")
    add("--top-p", metavar="P", type=share, help="and among those that make up this share (default: 0.95)")
    add("--seed", metavar="N", type=count, help="make answers repeat")
    add("--vram", metavar="SIZE", type=_size, help="the device memory to use, such as 6GiB (default: what is free)")
    add("--quantize", action="store_true", help="round the least sensitive matrices until the model fits the budget")
    add("--context", metavar="N", type=positive, help="the most tokens in a conversation (default: up to 4096)")
    add("--draft", metavar="MODEL", help="a smaller model that guesses ahead, or q4_0 for a copy in that format")
    add("--escalate", metavar="NATS", type=real, help="let the draft answer, but where its entropy is this or more")
    add("--branches", metavar="N", type=few, help="also check so many of the draft's next best guesses (default: 0)")
    add("--device", metavar="NAME", help="one that `loomc devices` lists")
    add("-q", "--quiet", action="store_true", help="show no progress and no rates")
    return made


def _check_packages() -> None:
    if missing := [each for each in _PACKAGES if not find_spec(each)]:
        note = "run pip install '.[llm]' in a clone of loomc"
        raise CompileError(f"loomc chat needs {', '.join(missing)}", None, note)


@contextmanager
def _reported(path: str) -> Iterator[None]:
    from loomc.lib import llm

    try:
        yield
    except BrokenPipeError:
        raise
    except llm.ModelError as error:
        raise CompileError(error.problem, error.path) from None
    except OSError as error:
        if error.filename is None:
            raise CompileError(str(error.strerror or error)) from None
        raise CompileError(f"cannot read the file: {error.strerror}", str(error.filename)) from None
    except UnicodeDecodeError as error:
        raise CompileError(f"the standard input is not {error.encoding.upper()} text") from None
    except DeviceError as error:
        raise CompileError(str(error), path) from None


def _load(arguments: argparse.Namespace) -> Model:
    from loomc.lib import llm

    if arguments.quiet or not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    chosen = {name: getattr(arguments, name) for name in ("vram", "context", "draft", "quantize", "device")}
    doing = "measuring and loading: step" if arguments.quantize else "loading layer"
    with progress_line(lambda done, total, _: f"{doing} {done} of {total}", arguments.quiet) as progress:
        model = llm.load(arguments.model, progress=progress, **chosen)
    # A tokenizer that is refused must end the command, and not fail each message in turn.
    model.encode("")
    if not arguments.quiet:
        streamed = f"{model.streamed_layers} streamed ({memory_size(model.streamed_bytes)} a pass)"
        layers = f"{plural(model.layers, 'layer')}, {streamed if model.streamed_layers else 'all resident'}"
        memory = f"{memory_size(model.device_bytes)} of {model.device.name}"
        print(f"{layers}; a context of {model.context:,} tokens; {memory}", file=sys.stderr)
        if arguments.quantize:
            counts = sorted(Counter(model.rounded.values()).items(), reverse=True)
            rounded = ", ".join(f"{count} to {name}" for name, count in counts) or "none"
            print(f"matrices rounded to fit: {rounded}", file=sys.stderr)
    return model


def _rates(model: Model) -> str:
    done = model.statistics
    line = f"prompt: {plural(done.prompt_tokens, 'token')}"
    if done.prompt_seconds:
        line += f", {done.prompt_tokens / done.prompt_seconds:.1f} a second"
    line += f"; answer: {plural(done.tokens, 'token')}"
    if done.seconds:
        # The first token came with the prompt, and the one that stops an answer is not among them.
        line += f", {(done.tokens - (done.ending != 'stop')) / done.seconds:.1f} a second"
        if model.streamed_layers:
            line += f", streaming {model.streamed_bytes * done.passes / done.seconds / 1e9:.3g} GB/s"
    return line + f"; {done.accepted} of the draft's {done.drafted} stood" * bool(done.drafted)


def _answer(model: Model, arguments: argparse.Namespace, conversation: Conversation, text: str) -> None:
    """Show the answer to a message, and add the two to the conversation, even if Ctrl-C cuts it short."""
    options = {name: value for name in _SAMPLING if (value := getattr(arguments, name)) is not None}
    asked, answer = {"role": "user", "content": text}, {"role": "assistant", "content": ""}
    pieces = model.chat([*conversation, asked], **options)
    conversation += asked, answer
    try:
        for piece in pieces:
            answer["content"] += piece
            print(piece, end="", flush=True)
    finally:
        print(flush=True)
    if model.statistics.ending == "context":
        show(Diagnostic("warning", f"the answer is cut short, since the context of {model.context:,} tokens is full"))
    if not arguments.quiet:
        print(_rates(model), file=sys.stderr)


def _converse(model: Model, arguments: argparse.Namespace, opening: Conversation) -> None:
    conversation, is_live = list(opening), sys.stdin.isatty()
    if is_live:
        with suppress(ImportError):
            import_module("readline")
        print("/clear starts again, Ctrl-C stops an answer, and /exit or Ctrl-D leaves.", file=sys.stderr)
    while True:
        # Line editing needs to draw the mark itself, but it must not get into a file of answers.
        mark = "> " * is_live
        print("" if sys.stdout.isatty() else mark, end="", file=sys.stderr, flush=True)
        try:
            text = input(mark * sys.stdout.isatty()).strip()
        except EOFError:
            print(end="\n" * is_live, file=sys.stderr)
            return
        if text == "/exit":
            return
        try:
            if text == "/clear":
                conversation = list(opening)
            elif text:
                with _reported(arguments.model):
                    _answer(model, arguments, conversation, text)
        except (KeyboardInterrupt, CompileError) as error:
            if not is_live:
                raise
            if isinstance(error, CompileError):
                show(error.diagnostic)
                if conversation != opening:
                    print("The conversation so far is kept, and /clear starts again.", file=sys.stderr)


def run(arguments: argparse.Namespace) -> int:
    if arguments.escalate is not None and arguments.draft is None:
        parser().error("--escalate needs --draft")
    if arguments.branches and (arguments.draft is None or arguments.escalate is not None):
        parser().error("--branches needs --draft, and cannot go with --escalate")
    _check_packages()
    opening = [] if arguments.system is None else [{"role": "system", "content": arguments.system}]
    with _reported(arguments.model), _load(arguments) as model:
        if arguments.prompt is None:
            _converse(model, arguments, opening)
        else:
            _answer(model, arguments, opening, sys.stdin.read() if arguments.prompt == "-" else arguments.prompt)
    return 0
