"""Draws each compiler's speed on each kernel, from the file that `run.py --json` saves."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

#: Each peer's name and colour, in the order of the bars.
_STYLES = {
    "loomc": ("loomc", "#d9480f"),
    "ptx": ("loomc, PTX", "#f2a477"),
    "cuda": ("CUDA", "#2b6a4d"),
    "glslang": ("glslang", "#4c78a8"),
    "tint": ("Tint", "#9db8d9"),
    "naga": ("naga", "#b5b5b5"),
}


def draw(figures: Mapping[str, Any], output: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    kernels = {name: each["entries"] for name, each in figures["kernels"].items() if each["best_peer"]}
    if not kernels:
        raise ValueError("no kernel was timed through a peer")
    timed = [[peer for peer in _STYLES if entries.get(peer, {}).get("speed")] for entries in kernels.values()]
    figure = Figure(figsize=(max(6, 1.05 * len(kernels)), 3.8), layout="constrained")
    axes, width, legend = figure.subplots(), 0.84 / max(map(len, timed)), dict[str, Any]()
    for place, (entries, peers) in enumerate(zip(kernels.values(), timed, strict=True)):
        for at, peer in enumerate(peers):
            x = place + (at - (len(peers) - 1) / 2) * width
            speed = entries[peer]["speed"]
            legend[peer] = axes.bar(x, speed, width * 0.92, color=_STYLES[peer][1])
            if peer == "loomc":
                # No rival's bar is higher than 1.
                top = max(speed, 1, entries.get("ptx", {}).get("speed") or 0)
                axes.text(x, top, f"{speed:.2f}", color=_STYLES[peer][1], ha="center", va="bottom")
    axes.axhline(1, color="#555555", linewidth=0.8, linestyle="--", zorder=0)
    axes.set_xticks(range(len(kernels)), list(kernels))
    axes.tick_params(axis="x", length=0)
    axes.set_ylabel("Speed over the best peer's")
    axes.margins(x=0.02, y=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    shown = [peer for peer in _STYLES if peer in legend]
    names = [_STYLES[peer][0] for peer in shown]
    figure.legend([legend[peer] for peer in shown], names, loc="outside lower center", ncols=len(shown), frameon=False)
    title = next(iter(kernels.values()))[timed[0][0]]["device"]
    if figures["mean_speed"]:
        title += f": loomc's geometric mean is {figures['mean_speed']:.2f}"
    axes.set_title(title, loc="left")
    # The same figures give the same file.
    with rc_context({"svg.hashsalt": "loomc"}):
        figure.savefig(output, dpi=150, metadata={"Date": None} if output.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path, help="what run.py --json saved")
    parser.add_argument("output", type=Path, help="a .svg or .png file")
    options = parser.parse_args()
    try:
        draw(json.loads(options.figures.read_text()), options.output)
    except ImportError:
        sys.exit("error: the chart needs matplotlib: pip install matplotlib")
    except (KeyError, TypeError, json.JSONDecodeError):
        sys.exit(f"error: {options.figures} is not a file that run.py --json saved")
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
