"""Turns contests into figures, which are plain data for JSON, and figures into tables."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import roofline
from contest import Contest
from peers import EXPORTS, PEERS, RIVALS, ROUTES
from problems import Kernel

Figures = dict[str, Any]

#: Starts the label of loomc's entry with one pass off.
WITHOUT = "without "
_PROBLEM = "its problem"
_ROUTE_NAMES = {"loomc": "through Vulkan", "ptx": "through PTX", "sass": "as SASS", "aot": "ahead of time"}
_SET_NAMES = {"open": "Open kernels", "held_out": "Held-out kernels"}


def kernel_figures(contest: Contest, rates: Mapping[str, float]) -> Figures:
    problem, rows = contest.problem, contest.rows
    floor, bound = roofline.floor(contest.kernel, problem, rates)
    times = {label: row.median for label, row in rows.items() if row.median}
    best = min((each for each in RIVALS if each in times), key=times.__getitem__, default=None)
    entries = {}
    for label, row in rows.items():
        seconds, first = times.get(label), next(other for other in rows if rows[other] is row)
        entries[label] = {
            "device": row.device,
            "error": row.error if math.isfinite(row.error) else None,
            "seconds": seconds,
            "batches": row.seconds,
            "speed": _ratio(times[best] if best else None, seconds),
            "roofline": _ratio(floor, seconds),
            "registers": row.statistics.get("registers"),
            "local_bytes": row.statistics.get("local_bytes"),
            "same_as": None if first == label else first,
        }
    return {
        "problem": problem.label,
        "held_out": contest.kernel.held_out,
        "bytes": problem.traffic,
        "flops": problem.flops,
        "floor_seconds": floor,
        "bound": bound,
        "best_peer": best,
        "entries": entries,
        "left_out": contest.left_out,
        "failures": contest.failures,
    }


def failed_figures(kernel: Kernel, error: Exception) -> Figures:
    """For a kernel that no entry could run, because its problem could not be made."""
    empty = dict.fromkeys(("bytes", "flops", "floor_seconds", "bound", "best_peer")) | {"entries": {}, "left_out": {}}
    failures = {_PROBLEM: f"{type(error).__name__}: {error}"}
    return empty | {"problem": "not run", "held_out": kernel.held_out, "failures": failures}


def standings(kernels: Mapping[str, Figures]) -> Figures:
    """For the open and the held-out kernels, and each of loomc's routes, its speed over the best peer's."""
    found: Figures = {}
    for title, members in _sets(kernels).items():
        found[title] = {}
        for route in ROUTES:
            if speeds := {name: speed for name, each in members.items() if (speed := _figure(each, route, "speed"))}:
                found[title][route] = _overall(speeds)
    return found


def export_gains(kernels: Mapping[str, Figures]) -> Figures:
    """For the open and the held-out kernels, and each translator, the speed of loomc's WGSL over the source's."""
    found: Figures = {}
    for title, members in _sets(kernels).items():
        for label, peer in EXPORTS.items():
            if gains := {name: gain for name, each in members.items() if (gain := _gain(each, label, peer))}:
                found.setdefault(title, {})[peer] = _overall(gains) | {"each": gains}
    return found


def _gain(figures: Figures, label: str, peer: str) -> float | None:
    return _ratio(_figure(figures, peer, "seconds"), _figure(figures, label, "seconds"))


def _overall(speeds: Mapping[str, float]) -> Figures:
    worst, mean = min(speeds, key=speeds.__getitem__), statistics.geometric_mean(speeds.values())
    return {"kernels": len(speeds), "mean": mean, "worst": speeds[worst], "worst_on": worst}


def _counted(overall: Figures, total: int) -> str:
    mean = f"geometric mean of {overall['kernels']} of {total}: {overall['mean']:.3f}"
    return f"{mean}; worst: {overall['worst']:.3f}, on {overall['worst_on']}"


def _assembler_lines(kernels: Mapping[str, Figures]) -> list[str]:
    gains = {name: gain for name, each in kernels.items() if (gain := _gain(each, "sass", "ptx"))}
    line = "Its speed as SASS over PTX, geometric mean of {kernels}: {mean:.3f}; worst {worst:.2f} on {worst_on}"
    return [line.format(**_overall(gains))] if gains else []


def _export_lines(kernels: Mapping[str, Figures]) -> list[str]:
    gains = (pair for each in export_gains(kernels).values() for pair in each.items())
    return [f"loomc's WGSL over the source, through {peer}, {_counted(each, len(kernels))}" for peer, each in gains]


def _sets(kernels: Mapping[str, Figures]) -> dict[str, dict[str, Figures]]:
    sets: dict[str, dict[str, Figures]] = {}
    for name, each in kernels.items():
        sets.setdefault("held_out" if each["held_out"] else "open", {})[name] = each
    return sets


def mean_speed(kernels: Mapping[str, Figures]) -> float | None:
    """The geometric mean of loomc's speed over the best peer's, in the open kernels that have both."""
    return standings(kernels).get("open", {}).get("loomc", {}).get("mean")


def kernel_table(name: str, figures: Figures) -> str:
    title = f"{name}, {figures['problem']}"
    if figures["bound"]:
        title += f": at least {figures['floor_seconds'] * 1e3:.3f} ms, by {figures['bound']}"
    lines, notes = [["", "ms", "spread", "speed", "roofline", "registers", "local", "error"]], []
    for label, entry in figures["entries"].items():
        batches, error = entry["batches"], _cell(entry["error"], ".1e")
        if not batches:
            lines.append([label, "WRONG", *[""] * 5, error])
        elif not entry["same_as"]:
            spread = (max(batches) - min(batches)) / entry["seconds"]
            lines.append([label, _time(entry), f"{spread:.1%}", *_standing(entry), error])
        elif not label.startswith(WITHOUT):
            notes.append(f"{label} is the same binary as {entry['same_as']}")
    notes += [f"{label} is left out: {reason}" for label, reason in figures["left_out"].items()]
    notes += [f"{label} FAILED: {reason}" for label, reason in figures["failures"].items()]
    return "\n  ".join([title, *(align(lines) if lines[1:] else []), *notes]) + "\n"


def summary(figures: Figures) -> str:
    kernels, rates = figures["kernels"], figures["ceilings"]
    peers = [peer for peer in PEERS if any(peer in each["entries"] for each in kernels.values())]
    text = []
    if {"loomc", "ptx", "sass", *EXPORTS} & set(peers):
        lines = [["ms", *peers, "speed", "roofline", "registers", "local"]]
        for name, each in kernels.items():
            entries = each["entries"]
            lines.append([name, *(_time(entries.get(peer)) for peer in peers), *_standing(entries.get("loomc", {}))])
        text += align(lines)
    if figures["mean_speed"]:
        count = sum(bool(_figure(each, "loomc", "speed")) for each in kernels.values())
        text.append(f"loomc's speed over the best peer's, geometric mean of {count}: {figures['mean_speed']:.3f}")
    pairs = [_gain(each, "ptx", "cuda") for each in kernels.values()]
    if speeds := list(filter(None, pairs)):
        mean = statistics.geometric_mean(speeds)
        text.append(f"Its speed through PTX over CUDA's, geometric mean of {len(speeds)}: {mean:.3f}")
    text += [*_assembler_lines(kernels), *_export_lines(kernels), *_pass_table(kernels)]
    units = {"bytes": "GB/s", "f32": "GFLOP/s in f32", "f64": "GFLOP/s in f64"}
    if rates:
        text.append("Ceilings: " + ", ".join(f"{rate / 1e9:,.0f} {units[name]}" for name, rate in rates.items()))
    return "\n".join([*text, _devices(figures)])


def textbook_summary(figures: Figures) -> str:
    text = []
    for title, kernels in _sets(figures["kernels"]).items():
        text += [f"{_SET_NAMES[title]}: milliseconds, and then each route's speed over the best peer's"]
        text += _route_table(kernels)
        for route, each in figures["standings"][title].items():
            text.append(f"loomc {_ROUTE_NAMES[route]}, {_counted(each, len(kernels))}")
        text += [*_assembler_lines(kernels), *_export_lines(kernels)]
        for name, each in kernels.items():
            if library := _figure(each, "cublas", "seconds"):
                shares = {peer: _ratio(library, _figure(each, peer, "seconds")) for peer in (*ROUTES, "cuda")}
                cells = ", ".join(f"{peer} {share:.0%}" for peer, share in shares.items() if share)
                text.append(f"{name}'s speed over that of cuBLAS, which takes {library * 1e3:.3f} ms: {cells or '-'}")
        text += [*_pass_table(kernels), ""]
    return "\n".join([*text, _devices(figures)])


def _route_table(kernels: Mapping[str, Figures]) -> list[str]:
    tried = {label for each in kernels.values() for label in (*each["entries"], *each["failures"])}
    peers, routes = ([each for each in names if each in tried] for names in ((*ROUTES, *EXPORTS, *RIVALS), ROUTES))
    lines = [["", *peers, "|", *routes]]
    for name, each in kernels.items():
        failed = peers if _PROBLEM in each["failures"] else each["failures"]
        times = ["FAILED" if peer in failed else _time(each["entries"].get(peer)) for peer in peers]
        lines.append([name, *times, "|", *(_cell(_figure(each, route, "speed"), ".2f") for route in routes)])
    return align(lines)


def _devices(figures: Figures) -> str:
    devices = {entry["device"] for each in figures["kernels"].values() for entry in each["entries"].values()}
    return f"On {' and '.join(sorted(devices)) or 'no device'}, for the target {figures['target']}"


def _pass_table(kernels: Mapping[str, Figures]) -> list[str]:
    labels = dict.fromkeys(label for each in kernels.values() for label in each["entries"] if label.startswith(WITHOUT))
    if not labels:
        return []
    lines = [["", *kernels]]
    for label in labels:
        lines.append([label.removeprefix(WITHOUT), *(_effect(each, label) for each in kernels.values())])
    return ["", "Time with a pass off, over time with it on; = where the binary is the same", *align(lines), ""]


def _effect(figures: Figures, label: str) -> str:
    if _figure(figures, label, "same_as") == "loomc":
        return "="
    return _cell(_ratio(_figure(figures, label, "seconds"), _figure(figures, "loomc", "seconds")), ".2f")


def _figure(figures: Figures, label: str, key: str) -> Any:
    return figures["entries"].get(label, {}).get(key)


def _standing(entry: Figures) -> list[str]:
    formats = {"speed": ".2f", "roofline": ".0%", "registers": "d", "local_bytes": "d"}
    return [_cell(entry.get(key), spec) for key, spec in formats.items()]


def _time(entry: Figures | None) -> str:
    return "-" if entry is None else f"{entry['seconds'] * 1e3:.3f}" if entry["seconds"] else "WRONG"


def _ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top and bottom else None


def _cell(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)


def align(lines: Sequence[Sequence[str]]) -> list[str]:
    first, *rest = (max(map(len, column)) for column in zip(*lines, strict=True))
    return ["  ".join([label.ljust(first), *map(str.rjust, cells, rest)]) for label, *cells in lines]
