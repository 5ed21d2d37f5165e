"""Compare the gradients of random WGSL kernels with finite differences, in f64.

    python -m tools.fuzz.gradients --count N --seed S [--device NAME]

Kernel k has the seed S + k. Each disagreement is printed with its kernel.
"""

from __future__ import annotations

import argparse
import random
import sys
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import numpy as np

import loomc
from loomc.jit import backward

GROUPS, LOCALS = 2, 5
_STEP, _TOLERANCE = 1e-6, 1e-5

_HEADER = """
struct Params { scale: f64, shift: vec2<f64>, n: u32 }
struct Body { at: vec3<f64>, tag: u32, mass: f64 }
struct Pair { first: f64, rest: array<f64, 2> }
@group(0) @binding(0) var<storage, read> x: array<f64>;
@group(0) @binding(1) var<storage, read> other: array<f64>;
@group(0) @binding(2) var<storage, read_write> y: array<f64>;
@group(0) @binding(3) var<storage, read_write> bodies: array<Body>;
@group(0) @binding(4) var<uniform> params: Params;
@group(0) @binding(5) var<storage, read_write> z: array<f64>;
var<workgroup> tile: array<f64, LANES>;
var<private> carried: f64;
fn wave_gradient(p: f64, d: f64) -> f64 { return d * cos(p); }
// @gradient wave_gradient
fn wave(p: f64) -> f64 { return sin(p); }
"""
_LOCALS = f"""
var a = p; var b = q; var c = p * q; var v = vec2(p, q); var m = mat2x2(q, f64(1), p, f64(0.5));
var list: array<f64, {LOCALS}>; var pair = Pair(p, array(q, p));
"""
#: Each keeps a moderate argument moderate, so that differences stay accurate. `wave` has a rule of its own.
_FUNCTIONS = (
    *("wave({})", "cos({})", "tanh({})", "atan({})", "asinh({})", "exp(sin({}))", "log(2 + cos({}))", "-({})"),
    *("sqrt(1.5 + sin({}))", "inverseSqrt(2 + sin({}))", "abs({} - 0.137)", "fract({} + 0.137)", "tan(0.5 * sin({}))"),
)
_OPERATORS = (
    *("({} + {})", "({} - {})", "(sin({}) * {})", "({} * tanh({}))", "({} / (2 + sin({})))", "min({}, {} + 0.137)"),
    *("max({}, {} - 0.137)", "atan2({}, 2 + cos({}))", "pow(2 + sin({}), cos({}))", "mix({}, {}, 0.25)"),
)


class _Writer:
    """Writes one function. Every loop ends, and no two invocations race."""

    def __init__(self, rng: random.Random, helpers: int, is_kernel: bool) -> None:
        self.rng, self.helpers, self.is_kernel = rng, helpers, is_kernel
        self.counters: list[str] = []
        self.may_return = not is_kernel

    def integer(self) -> str:
        rng = self.rng
        return f"({rng.choice(['i', 'params.n', '1u', *self.counters * 2])} + {rng.choice(['i', '0u', '2u'])})"

    def place(self) -> str:
        n = self.integer()
        own = ["a", "b", "c", "v.x", f"v[{n} % 2]", "m[1].x", f"m[{n} % 2].y", f"list[{n} % {LOCALS}]", "list[1]"]
        own += ["pair.first", f"pair.rest[{n} % 2]", "carried"]
        return self.rng.choice(own + ["y[i]", "y[i]", "bodies[i].mass", "bodies[i].at.y"] * self.is_kernel)

    def number(self, depth: int = 2) -> str:
        rng, roll = self.rng, self.rng.random()
        if depth and roll < 0.45:
            return rng.choice(_OPERATORS).format(self.number(depth - 1), self.number(depth - 1))
        if depth and roll < 0.6:
            return rng.choice(_FUNCTIONS).format(self.number(depth - 1))
        if depth and roll < 0.65:
            return f"select({self.number(depth - 1)}, {self.number(depth - 1)}, {self.condition()})"
        if depth and roll < 0.72 and self.helpers:
            return f"helper{rng.randrange(self.helpers)}({self.number(depth - 1)}, {self.number(0)}, i).rest[1]"
        given = [f"x[{self.integer()} % COUNT]", "x[i]", "x[2]", "other[i]", "params.scale", "params.shift.y"]
        given += ["sin(dot(v, params.shift))", "tanh((m * v).y)", "cos(determinant(m))"]
        return self.place() if rng.random() < 0.6 else rng.choice(given)

    def condition(self) -> str:
        rng = self.rng
        whole, real = f"{self.integer()} % {rng.randint(2, 3)} == 0", f"{self.number(0)} > {rng.uniform(-1, 1):.3f}"
        return rng.choice([whole, real, real, f"({whole} && {real})", f"({real} || {whole})"])

    def block(self, depth: int, in_loop: bool, most: int = 3) -> str:
        return "\n".join(self.statement(depth, in_loop) for _ in range(self.rng.randint(1, most)))

    def statement(self, depth: int, in_loop: bool) -> str:
        rng, roll = self.rng, self.rng.random()

        def inner() -> str:
            return self.block(depth - 1, in_loop)

        if depth and roll < 0.15:
            return f"if {self.condition()} {{\n{inner()}\n}} else {{\n{inner()}\n}}"
        if depth and roll < 0.2:
            return f"switch {self.integer()} % 3 {{ case 0u {{\n{inner()}\n}} default {{\n{inner()}\n}} }}"
        if depth and roll < 0.42:
            bound = rng.choice(["params.n", "i % 3", "2u", f"{self.integer()} % 4"])
            return self.loop(bound, lambda: self.block(depth - 1, True))
        exits = ["break", "continue"] * in_loop + ["return" + " pair" * (not self.is_kernel)] * self.may_return
        if exits and roll < 0.55:
            return f"if {self.condition()} {{ {self.place()} += {self.number(1)}; {rng.choice(exits)}; }}"
        wholes = [f"v = sin(m * v) + {self.number(1)};", "m = transpose(m);", "pair.rest = array(pair.rest[1], a);"]
        wholes += [
            f"list = array(a, b, list[0], v.y, {self.number(1)});",
            "{ let old = list; list[2] = a; c = old[i % 5]; }",
        ]
        if self.helpers:
            wholes += [f"pair = helper{rng.randrange(self.helpers)}(b, {self.number(1)}, i);"]
        if self.is_kernel:
            wholes += [f"bodies[i].at = sin(bodies[i].at.zxy) * {self.number(1)};"]
            wholes += [f"z[2 * i + {rng.choice([0, 1, 'params.n % 2'])}] = {self.number(1)};", self.all_pairs()]
        return rng.choice(wholes) if roll < 0.7 else f"{self.place()} {rng.choice(['=', '+=', '-='])} {self.number()};"

    def loop(self, bound: str, body: Callable[[], str], is_uniform: bool = False) -> str:
        k = f"k{len(self.counters)}"
        self.counters.append(k)
        inner = body()
        self.counters.pop()
        forms = [
            f"for (var {k} = 0u; {k} < {bound}; {k}++) {{\n{inner}\n}}",
            f"for (var {k} = {bound}; {k} > 0; {k}--) {{\n{inner}\n}}",
            f"for (var {k} = 1u; {k} <= 2 * ({bound}); {k} += 2) {{\n{inner}\n}}",
            f"for (var {k} = 1u; {k} <= {bound}; {k} *= 2) {{\n{inner}\n}}",
            f"{{ var {k} = 0u; loop {{\n{inner}\ncontinuing {{ a = sin(a); {k}++; break if {k} >= {bound}; }} }} }}",
        ]
        if not is_uniform:
            forms.append(f"for (var {k} = 0u; {k} < 3 && {self.condition()}; {k}++) {{\n{inner}\n}}")
        return self.rng.choice(forms)

    def all_pairs(self) -> str:
        """A loop whose invocations all read the same elements, perhaps under a branch."""
        term = f"{self.place()} += 0.1 * sin(x[j % COUNT] * {self.number(0)} + other[i] * x[(j + 3) % COUNT]);"
        body = self.rng.choice([term, f"if j != i && {self.condition()} {{ {term} }}"])
        return f"for (var j = 0u; j < 3 * params.n + 2; j++) {{ {body} }}"

    def exchange(self) -> str:
        """The invocations of a workgroup write its memory, and then read one another's."""
        rng = self.rng
        own = f"tile[(t + {rng.randint(0, 1)}) % LANES] {rng.choice(['=', '+='])} {self.number()};"
        write = rng.choice([own, own, f"tile[t] = {self.number()};", "tile[1] = sin(params.scale);"])
        read = f"{self.place()} += sin(tile[{self.integer()} % LANES]) * {self.number(1)};"
        repeated = self.loop("params.n", lambda: f"b = sin(b + tile[{self.integer()} % LANES] * tile[t]);")
        return f"{write}\nworkgroupBarrier();\n{rng.choice([read, repeated])}\nworkgroupBarrier();"


def _lanes(seed: int) -> int:
    """Some kernels have whole subgroups."""
    return 32 if seed % 3 == 0 else 4


def source(seed: int) -> str:
    rng = random.Random(seed)
    helpers, lines = rng.randint(0, 2), [f"const LANES = {_lanes(seed)}; const COUNT = LANES * {GROUPS};", _HEADER]
    for number in range(helpers):
        body = _Writer(rng, number, False).block(1, False)
        lines.append(f"fn helper{number}(p: f64, q: f64, i: u32) -> Pair {{{_LOCALS}{body}")
        lines.append("return Pair(a, array(b, sin(c + v.x) * pair.first + list[1])); }")
    writer = _Writer(rng, helpers, True)
    lines.append("@compute @workgroup_size(LANES)")
    lines.append("fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) t: u32) {")
    lines.append(f"let i = id.x; let p = x[i] * params.scale; let q = other[i] + bodies[i].at.x;{_LOCALS}")
    for _ in range(rng.randint(0, 2)):
        lines.append(writer.block(1, False, 2))
        lines.append(rng.choice([writer.exchange(), writer.loop("params.n", writer.exchange, True)]))
    writer.may_return = True
    lines.append(writer.block(3, False))
    lines.append("z[2 * i] = a * c;")
    lines.append("y[i] = sin(y[i]) + a * cos(b) + c + v.y + m[0].y + list[i % 5] + pair.rest[0] + carried; }")
    return "\n".join(lines)


def disagreement(seed: int, device: loomc.Device) -> str:
    """What is wrong with one kernel's gradient, or "". It runs twice, and may have a buffer bound twice."""
    kernel, rng = loomc.compile(source(seed), cache=False, specialize=False)["main"], np.random.default_rng(seed)
    other, n = rng.choice(["x", "y", "other", "other"]), int(rng.integers(4))
    count = _lanes(seed) * GROUPS
    sizes = {"x": count, "other": count, "y": count, "bodies": (count, 8), "params": 3, "z": 2 * count, "w": 2 * count}
    start = {name: rng.uniform(-1, 1, size) for name, size in sizes.items()}
    weights = {name: rng.uniform(-1, 1, sizes[name]) for name in ("y", "bodies", "z", "w")}
    # Beside its floats, a body has a tag and padding.
    is_float = np.isin(np.arange(8), (0, 1, 2, 4))
    weights["bodies"] *= is_float

    def launch(values: dict[str, Any], scalars: list[Any]) -> dict[str, Any]:
        arrays = {name: values[name] for name in sizes if name != "params"}
        arrays["bodies"] = arrays["bodies"].reinterpret(kernel.dtype("bodies"))
        for z in "zw":
            params = {"scale": scalars[0], "shift": scalars[1:], "n": n}
            kernel(arrays["x"], arrays[other], arrays["y"], arrays["bodies"], params, arrays[z], groups=GROUPS)
        return arrays

    def loss(name: str, change: Any) -> float:
        moved = start | {name: start[name] + change}
        arrays = {key: device.array(each) for key, each in moved.items()}
        launch(arrays, moved["params"].tolist())
        return sum(float((arrays[key].numpy() * each)[each != 0].sum()) for key, each in weights.items())

    with loomc.Tape() as tape:
        scalars = [tape.scalar(each) for each in start["params"]]
        arrays = launch({name: device.array(each) for name, each in start.items()}, scalars)
    seeds = [each.view(arrays[name].dtype).reshape(arrays[name].shape) for name, each in weights.items()]
    inputs = {name: arrays[name] for name in ("x", "y", "bodies", other)}
    outputs = [arrays[name] for name in weights]
    # Every other kernel gets the adjoints that large arrays do.
    with patch.object(backward, "LARGE_BYTES", seed % 2 * backward.LARGE_BYTES):
        tape.backward(outputs, [*map(device.array, seeds)], inputs=[*inputs.values(), *scalars])
    found = {name: tape.grad(each).numpy().view(float).reshape(sizes[name]) for name, each in inputs.items()}
    for name, gradient in (found | {"params": np.array([*map(tape.grad, scalars)])}).items():
        direction = rng.uniform(-1, 1, gradient.shape) * (is_float if name == "bodies" else 1)
        slope, differences = float((gradient * direction).sum()), []
        # A long step may cross a kink.
        for step in _STEP, _STEP / 100:
            differences.append((loss(name, step * direction) - loss(name, -step * direction)) / (2 * step))
            if abs(slope - differences[-1]) <= _TOLERANCE * (1 + abs(slope)):
                break
        else:
            return f"along {name} the slope is {slope}, and finite differences give {differences}"
    return ""


def main() -> int:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("python -m tools.fuzz.gradients", description=__doc__, formatter_class=formatter)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="reference")
    arguments = parser.parse_args()
    failures = 0
    for seed in range(arguments.seed, arguments.seed + arguments.count):
        if problem := disagreement(seed, loomc.device(arguments.device)):
            failures += 1
            print(f"seed {seed}: {problem}\n{source(seed)}", flush=True)
    print(f"{arguments.count} kernels, {failures} disagreements")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
