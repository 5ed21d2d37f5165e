"""Measures `loomc.lib.llm` beside llama.cpp, whose programs must be on the PATH."""

from __future__ import annotations

import argparse
import json
import math
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import gguf
import numpy as np
from environment import Lacking

import loomc
from loomc.lib import llm
from loomc.lib.llm import _errors, _model

#: Layers, width, hidden width, heads and heads of keys: those of Llama 2, and some that suit a CPU.
SHAPES = {"7b": (32, 4096, 11008, 32, 32), "70b": (80, 8192, 28672, 64, 8), "small": (8, 256, 512, 4, 2)}
_PROMPT, _ANSWER = 512, 128
_RUN_BYTES = 18 << 20


def write_random(path: Path, shape: str) -> None:
    """A Q4_0 model of random weights, which repeat every 18 MiB. Its output matrix is Q6_K, as llama.cpp makes it."""
    layers, width, hidden, heads, kv_heads = SHAPES[shape]
    vocabulary, rng = 512 if shape == "small" else 32000, np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(4096)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{each:02X}>" for each in range(256))]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens + [f"\u2581{each}" for each in range(len(tokens), vocabulary)])
    writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * (vocabulary - len(tokens)))
    writer.add_token_scores([0.0] * vocabulary)

    # Codes are distributed as a trained model's are, so that OctoZip gains as little on them.
    codes = np.clip(rng.normal(8.5, 3.4, (_RUN_BYTES // 18, 2, 18)), 0, 15).astype(np.uint8)
    q4, q6 = codes[:, 0] | codes[:, 1] << 4, rng.integers(0, 256, (_RUN_BYTES // 210, 210), np.uint8)
    for records, at, size in ((q4, 0, 0.2), (q6, 208, 2e-3)):
        scales = rng.choice([-size, size], (len(records), 1)) * rng.uniform(0.7, 1.3, (len(records), 1))
        records[:, at : at + 2] = (scales / math.sqrt(width)).astype(np.float16).view(np.uint8)
    runs = {"Q4_0": q4.reshape(-1), "Q6_K": q6.reshape(-1), "F32": np.ones(width, np.float32).view(np.uint8)}
    keys = width // heads * kv_heads
    layer = {"attn_norm": (width,), "attn_q": (width, width), "attn_k": (keys, width), "attn_v": (keys, width)}
    layer |= {"attn_output": (width, width), "ffn_norm": (width,), "ffn_gate": (hidden, width)}
    layer |= {"ffn_up": (hidden, width), "ffn_down": (width, hidden)}
    shapes = {"token_embd": (vocabulary, width), "output_norm": (width,), "output": (vocabulary, width)}
    shapes |= {f"blk.{index}.{name}": each for index in range(layers) for name, each in layer.items()}
    writes, end = [], 0
    for name, extents in shapes.items():
        kind = gguf.GGMLQuantizationType["F32" if len(extents) == 1 else "Q6_K" if name == "output" else "Q4_0"]
        weights, record = gguf.GGML_QUANT_SIZES[kind]
        nbytes = math.prod(extents) // weights * record
        writer.add_tensor_info(f"{name}.weight", extents, np.dtype(np.float32), nbytes, kind)
        # No two tensors start alike.
        run = runs[kind.name][0 if len(extents) == 1 else record * int(rng.integers(1 << 14)) :]
        writes += [(run[: nbytes - done].data, end + done) for done in range(0, nbytes, len(run))]
        end += nbytes
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    start = writer.ggml_pad(path.stat().st_size, writer.data_alignment)
    with path.open("r+b") as file, ThreadPoolExecutor(4) as pool:
        file.truncate(start + end)
        list(pool.map(lambda each: os.pwrite(file.fileno(), each[0], start + each[1]), writes))


def run(program: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    if not shutil.which(program):
        raise Lacking(f"{program} is not on the PATH")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise Lacking(f"{program} fails: {done.stderr[-300:]}")
    return done


def rates(model: llm.Model, prompt: list[int], count: int, **options: Any) -> tuple[list[int], float, float]:
    """A greedy answer, and the tokens a second of its prompt and of itself."""
    answer = list(model.generate(prompt, max_tokens=count + 1, temperature=0, stop=(), **options))
    done = model.statistics
    return answer, done.prompt_tokens / done.prompt_seconds, count / done.seconds


def speed(arguments: argparse.Namespace) -> None:
    """Tokens a second, for a prompt of 512 and for an answer of 128 from an empty context, as llama-bench has them."""
    for device in arguments.devices:
        start = time.perf_counter()
        with llm.load(arguments.model, device=device) as model:
            loaded = time.perf_counter() - start
            prompts = [rates(model, [first] * _PROMPT, 1)[1] for first in range(3)][1:]
            answers = [rates(model, [first], _ANSWER)[2] for first in range(4)][1:]
        figures = f"prompt {statistics.mean(prompts):.0f}, answer {statistics.mean(answers):.1f}"
        print(
            f"loomc, {model.device!r}: {figures} +- {statistics.stdev(answers):.1f}; loaded in {loaded:.1f} s",
            flush=True,
        )
    options = "-ngl", 99, "-fa", "0,1", "-p", _PROMPT, "-n", _ANSWER, "-r", 3, "-o", "json"
    for each in json.loads(run("llama-bench", "-m", arguments.model, *options).stdout):
        figure = f"{'prompt' if each['n_prompt'] else 'answer'} {each['avg_ts']:.1f} +- {each['stddev_ts']:.1f}"
        print(f"llama.cpp, {each['backends']} on {each['gpu_info']}, flash attention {each['flash_attn']}: {figure}")


@contextmanager
def watched_memory() -> Iterator[list[int]]:
    """Gives a list that gains the MiB in use beyond those at the start, by the count of NVIDIA's driver."""
    readings: list[int] = []
    if not shutil.which("nvidia-smi"):
        yield readings
        return
    command = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--loop-ms=50"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher:
        lines: Any = watcher.stdout
        before = int(next(lines))
        reader = threading.Thread(target=lambda: [readings.append(int(line) - before) for line in lines])
        reader.start()
        try:
            yield readings
        finally:
            watcher.terminate()
            reader.join()


def link_speed(device: loomc.Device) -> float:
    """The bytes a second from pinned memory to the device, by the quicker of its two ways to copy."""
    count = 1 << (26 if device.is_gpu else 20)
    source, target = device.empty(count, on_host=True), device.empty(count)
    source.assign(np.arange(count, dtype=np.float32))
    seconds = [device.time(lambda way=way: target.put(source, during=way)) for way in (None, list) * 4]
    return source.nbytes / min(seconds)


def stream(arguments: argparse.Namespace) -> None:
    """Generate under a budget, and compare the rate with the link's and the tokens with a resident run's."""
    device_name, prompt, start = arguments.devices[0], [1, 100, 101, 102], time.perf_counter()
    with watched_memory() as readings:
        model = llm.load(arguments.model, vram=arguments.vram, device=device_name)
        print(f"{model.device!r}: {model.streamed_layers} of {model.layers} layers streamed", end="; ")
        print(f"a context of {model.context}; loaded in {time.perf_counter() - start:.1f} s", flush=True)
        streamed, _, rate = rates(model, prompt, arguments.tokens)
        # A draft's guesses do not take the kernels of a prompt. The first pass compiles theirs.
        checking = 8 / min(timeit.repeat(lambda: model._open()[0].logits(list(range(8)), 8), number=1, repeat=2))
    moved, planned = model.streamed_bytes, model.device_bytes
    link = link_speed(model.device)
    print(f"{rate:.2f} tokens a second, of {moved / 1e9:.2f} GB each: {rate * moved / 1e9:.1f} GB/s", end=", ")
    print(f"{rate * moved / link:.0%} of the link's {link / 1e9:.1f}")
    print(f"a pass over 8 tokens, as for a draft's guesses, takes {8 * rate / checking:.2f} times as long")
    print(
        f"memory: {planned >> 20} MiB planned, and at most {max(readings, default='unknown')} by the driver", flush=True
    )
    if arguments.compare:
        model.close()
        model = llm.load(arguments.model, device=device_name, context=model.context)
        resident, _, rate = rates(model, prompt, arguments.tokens)
        print(f"with {model.streamed_layers} streamed: {rate:.1f} tokens a second; {resident} against {streamed}")
        if resident != streamed:
            sys.exit("the tokens differ")


def logits(arguments: argparse.Namespace) -> None:
    """Compare the tokens of the start of a text, and the logits after them."""
    text = arguments.text.read_text()[:400]
    with tempfile.TemporaryDirectory() as folder:
        options = "-p", text, "--no-escape", "--save-logits", "--logits-output-dir", folder
        run("llama-debug", "-m", arguments.model, *options)
        scores, numbers = sorted(Path(folder).glob("*.bin"), key=lambda each: each.name.endswith("-tokens.bin"))
        theirs, their_tokens = np.fromfile(scores, np.float32), np.fromfile(numbers, np.int32).tolist()
    with llm.load(arguments.model, device=arguments.devices[0]) as model:
        if (tokens := model.encode(text)) != their_tokens:
            sys.exit("the tokens differ")
        errors = model.logits(tokens)[-1] - theirs
    print(
        f"after {len(tokens)} tokens: off by at most {abs(errors).max():.4f} in a range of {np.ptp(theirs):.1f}", end=""
    )
    print(f", and by {np.linalg.norm(errors) / np.linalg.norm(theirs):.1e} of the norm")


def surprises(rows: Any, tokens: list[int]) -> Any:
    """Minus the logarithm of each token's probability."""
    shifted = rows - rows.max(axis=1, keepdims=True)
    return np.log(np.exp(shifted).sum(axis=1, dtype=np.float64)) - shifted[np.arange(len(tokens)), tokens]


def scored(model: llm.Model, arguments: argparse.Namespace) -> tuple[Any, list[int]]:
    """The logits and the tokens that llama-perplexity scores: the second half of each chunk of the text."""
    size, start = arguments.context, model.encode("")
    tokens, rows, targets = model.encode(arguments.text.read_text()), [], []
    if len(tokens) < size * arguments.chunks:
        sys.exit(f"the text has only {len(tokens)} tokens")
    for at in range(0, size * arguments.chunks, size):
        chunk = start + tokens[at + len(start) : at + size]
        rows.append(model.logits(chunk)[size // 2 : -1])
        targets += chunk[size // 2 + 1 :]
    return np.concatenate(rows), targets


def perplexity(arguments: argparse.Namespace) -> None:
    """Perplexity on a text. With a draft, also that of escalating from it at several entropies."""
    with llm.load(arguments.model, device=arguments.devices[0]) as model:
        rows, tokens = scored(model, arguments)
    ours = math.exp(surprises(rows, tokens).mean())
    print(f"loomc: {ours:.4f}", flush=True)
    if arguments.draft:
        with llm.load(arguments.draft, device=arguments.devices[0]) as model:
            guesses = scored(model, arguments)[0]
        chances = np.exp(guesses - guesses.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        entropies = -(chances * np.log(chances + 1e-30)).sum(axis=1)
        for nats in (0, 1, 2, 3, math.inf):
            mixed = np.where(entropies[:, None] >= nats, rows, guesses)
            same = (mixed.argmax(axis=1) == rows.argmax(axis=1)).mean()
            print(f"escalating at {nats}: {(entropies >= nats).mean():.0%} of tokens", end=", ")
            print(f"perplexity {math.exp(surprises(mixed, tokens).mean()):.2f}, the model's first choice {same:.1%}")
    options = "-ngl", 99, "-f", arguments.text, "-c", arguments.context, "--chunks", arguments.chunks
    done = run("llama-perplexity", "-m", arguments.model, *options)
    theirs = float(re.findall(r"Final estimate: PPL = ([\d.]+)", done.stdout + done.stderr)[0])
    print(f"llama.cpp: {theirs:.4f}; loomc's is {ours / theirs - 1:+.2%} from that")


def quantize(arguments: argparse.Namespace) -> None:
    """What `quantize=True` loses under each budget, beside a choice that takes all matrices for equally sensitive."""
    options = {"context": arguments.context, "device": arguments.devices[0]}

    def log_chances(**more: Any) -> tuple[Any, str]:
        with llm.load(arguments.model, **options, **more) as model:
            rows = model.logits(model.encode(arguments.text.read_text())[: arguments.context]).astype(np.float64)
            formats = dict(sorted(Counter(model.rounded.values()).items()))
            rows -= rows.max(axis=1, keepdims=True)
            return rows - np.log(np.exp(rows).sum(axis=1, keepdims=True)), f"{model.device_bytes >> 20} MiB, {formats}"

    def alike(model: Any) -> dict[str, float]:
        return {name: math.prod(each.shape) for name, each in model.named_matrices().items()}

    exact, size = log_chances()
    print(f"as it is: {size}")
    for vram in arguments.vram:
        for name, errors in (("measured", _errors.remembered), ("alike", alike)):
            with mock.patch.object(_model, "remembered", errors):
                found, size = log_chances(vram=vram, quantize=True)
            divergence = (np.exp(exact) * (exact - found)).sum(axis=1).mean()
            print(f"{vram}, {name}: {size}, KL divergence {divergence:.4f}", flush=True)


def speculate(arguments: argparse.Namespace) -> None:
    """Answer a question plainly, with a draft, with its branches, and escalating from the draft, under one budget."""
    question, answers = "Explain how a rainbow forms.", []
    ways: list[dict[str, Any]] = [{}, {"branches": 8}, {"escalate": 2.0}]
    for draft, tried in ((None, ways[:1]), (arguments.draft, ways)):
        with llm.load(arguments.model, vram=arguments.vram, draft=draft, device=arguments.devices[0]) as model:
            for way in tried:
                for count in (10, arguments.tokens):
                    text = "".join(model.chat(question, max_tokens=count, temperature=0, **way))
                done = model.statistics
                print(f"draft {draft}, {way}: {model.streamed_layers} layers streamed", end=", ")
                print(
                    f"{done.tokens} tokens in {done.passes + 1} passes, {(done.tokens - 1) / done.seconds:.1f} a second"
                )
                answers.append(text)
    if len(set(answers[:3])) > 1:
        sys.exit("the draft changed the answer")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    made = commands.add_parser("write", help="write a model of random weights")
    made.add_argument("shape", choices=SHAPES)
    made.add_argument("model", type=Path)
    made.set_defaults(run=lambda arguments: write_random(arguments.model, arguments.shape))
    for each in (speed, stream, logits, perplexity, quantize, speculate):
        made = commands.add_parser(each.__name__, help=each.__doc__)
        made.set_defaults(run=each)
        made.add_argument("model")
        made.add_argument("--devices", nargs="+" if each is speed else 1, default=[None])
        if each in (stream, speculate):
            made.add_argument("--vram", default="6GiB")
            made.add_argument("--tokens", type=int, default=8 if each is stream else 64)
        if each in (perplexity, speculate):
            made.add_argument("--draft", default="q4_0" if each is speculate else None)
        if each is stream:
            made.add_argument("--compare", action="store_true", help="then load it again without a budget")
        if each is quantize:
            made.add_argument("--vram", nargs="+", default=["6GiB"])
            made.add_argument("--context", type=int, default=96)
        if each in (logits, perplexity, quantize):
            made.add_argument("text", type=Path)
        if each is perplexity:
            made.add_argument("--context", type=int, default=256)
            made.add_argument("--chunks", type=int, default=2)
    arguments = parser.parse_args()
    try:
        arguments.run(arguments)
    except Lacking as reason:
        print(f"no llama.cpp: {reason}")


if __name__ == "__main__":
    main()
