"""Measures the size and the perplexity of a language model under `octozip.save_quantized`, beside Q4_0.

It needs torch, transformers and gguf. Calibration takes its text from the first half of a file, and evaluation from the
second. Each model that is evaluated has been read back from its file and decoded on the device.
"""

from __future__ import annotations

import argparse
import copy
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import transformers
from numpy.typing import NDArray

import loomc
from loomc.lib import octozip

Array = NDArray[Any]


def windows(tokens: torch.Tensor, total: int, size: int) -> list[torch.Tensor]:
    """Up to `total` tokens, in runs that are spread evenly and do not overlap."""
    count = min(total, len(tokens)) // size
    if not count:
        raise SystemExit(f"a text is too short for a window of {size} tokens")
    return [tokens[start : start + size] for start in np.linspace(0, len(tokens) - size, count).astype(int)]


def loss(model: Any, window: torch.Tensor) -> torch.Tensor:
    logits = model(inputs_embeds=model.get_input_embeddings()(window[None]).requires_grad_()).logits
    return torch.nn.functional.cross_entropy(logits[0, :-1], window[1:])


def calibrate(model: Any, texts: list[torch.Tensor]) -> dict[str, octozip.Calibration]:
    """An embedding that is not also the last layer multiplies nothing, so its calibration stays empty."""

    def observe(calibration: octozip.Calibration, _: Any, inputs: Any, output: torch.Tensor) -> None:
        calibration.add_inputs(inputs[0].detach().numpy())
        output.register_hook(lambda gradients: calibration.add_gradients(gradients.numpy()))

    names = {id(each): name for name, each in model.named_parameters() if each.ndim == 2}
    found = {name: octozip.Calibration() for name in names.values()}
    layers = [each for each in model.modules() if isinstance(each, torch.nn.Linear)]
    hooks = [each.register_forward_hook(partial(observe, found[names[id(each.weight)]])) for each in layers]
    for window in texts:
        loss(model, window).backward()
    for hook in hooks:
        hook.remove()
    return found


def without_gradients(calibration: octozip.Calibration) -> octozip.Calibration:
    made = copy.copy(calibration)
    made._gradients = None
    return made


def q4_0(weights: dict[str, Array], last: str) -> tuple[dict[str, Array], int]:
    """llama.cpp keeps the last layer in Q6_K, or in Q8_0 where its rows do not suit that. Here it is always Q8_0."""
    rounded, nbytes = {}, 0
    for name, each in weights.items():
        kind = gguf.GGMLQuantizationType["F32" if each.ndim != 2 else "Q8_0" if name == last else "Q4_0"]
        packed = gguf.quantize(each, kind)
        rounded[name], nbytes = gguf.dequantize(packed, kind), nbytes + packed.nbytes
    return rounded, nbytes


def quantized(
    path: Path, weights: dict[str, Array], calibrations: dict[str, octozip.Calibration], bits: float
) -> tuple[dict[str, Array], int]:
    octozip.save_quantized(path, weights, calibrations, bits=bits)
    with octozip.open(path) as archive:
        decoded = {name: octozip.dequantize(archive, name).numpy() for name in calibrations}
        return decoded | {name: archive[name].numpy() for name in weights.keys() - decoded}, archive.stored_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder with a causal language model and its tokenizer")
    parser.add_argument("text", type=Path, help="a text file")
    parser.add_argument("--other", type=Path, help="a text of another kind, for a second perplexity")
    parser.add_argument(
        "--bits", type=float, nargs="+", default=[3.0], help="bits a weight; the first gets comparisons"
    )
    parser.add_argument("--tokens", type=int, default=8192, help="for calibration, and for each evaluation")
    parser.add_argument("--window", type=int, default=256, help="the tokens of one context")
    parser.add_argument("--output", type=Path, help="keep the first quantised model in this file")
    arguments = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    model.requires_grad_(False)
    texts = [path.read_text(encoding="utf-8") for path in (arguments.text, arguments.other) if path]
    tokens, *others = (torch.tensor(tokenizer(each, verbose=False).input_ids) for each in texts)
    half = len(tokens) // 2
    seen, *unseen = (
        windows(each, arguments.tokens, arguments.window) for each in (tokens[:half], tokens[half:], *others)
    )
    weights = {name: each.numpy().copy() for name, each in model.named_parameters()}
    last = next(name for name, each in model.named_parameters() if each is model.get_output_embeddings().weight)

    def losses(given: dict[str, Array]) -> list[Array]:
        with torch.no_grad():
            for name, each in model.named_parameters():
                each.copy_(torch.from_numpy(given[name]))
            return [np.array([loss(model, each).item() for each in text]) for text in unseen]

    def report(label: str, own: list[Array], nbytes: int) -> None:
        """The error is the standard one of the difference from Q4_0, window by window."""
        cells = []
        for mine, theirs in zip(own, baseline, strict=True):
            error = np.exp(mine.mean()) * np.std(mine - theirs) / np.sqrt(max(len(mine) - 1, 1))
            cells.append(f"{np.exp(mine.mean()):.1f}" + f" ± {error:.1f}" * bool(error))
        print(f"| {label} | {nbytes / 2**20:.1f} | {' | '.join(cells)} |", flush=True)

    counts = [len(each) * arguments.window for each in (seen, *unseen)]
    print(f"{loomc.device().name}; {counts[0]} tokens of calibration, {counts[1:]} of evaluation", flush=True)
    calibrations, (rounded, nbytes) = calibrate(model, seen), q4_0(weights, last)
    baseline = losses(rounded)
    print(
        "| Weights | MiB | Perplexity |" + " On the other text |" * len(others) + "\n|---|---|" + "---|" * len(unseen)
    )
    report("The original, at 16 bits", losses(weights), sum(2 * each.size for each in weights.values()))
    report("Q4_0", baseline, nbytes)
    first = arguments.bits[0]
    cases = [(f"`bits={each:g}`", calibrations, each) for each in arguments.bits]
    cases += [
        (
            f"`bits={first:g}`, no gradients",
            {name: without_gradients(each) for name, each in calibrations.items()},
            first,
        ),
        (f"`bits={first:g}`, no inputs either", {name: octozip.Calibration() for name in calibrations}, first),
    ]
    with tempfile.TemporaryDirectory() as folder:
        for at, (label, given, bits) in enumerate(cases):
            path = arguments.output if arguments.output and not at else Path(folder, "model.octozip")
            rounded, nbytes = quantized(path, weights, given, bits)
            report(label, losses(rounded), nbytes)


if __name__ == "__main__":
    main()
