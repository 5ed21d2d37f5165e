"""Random kernels over a grid whose sizes come in a uniform: the shapes that specialising and coarsening work on.

Each invocation writes only its own two elements of `out`, which `mirror` may be again, so nothing races.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random
from typing import NamedTuple

#: The integers of the uniform, in order. A float follows them.
INTEGERS = ("w", "h", "d", "r", "n", "mode")
BINS = 24
_SIZES = ((8, 1, 1), (32, 1, 1), (4, 4, 1), (8, 2, 1), (2, 2, 2), (5, 3, 1), (4, 8, 1))
_HEADER = f"""struct Params {{ {", ".join(f"{name}: i32" for name in INTEGERS)}, scale: f32 }}
@group(0) @binding(0) var<storage> a: array<f32>;
@group(0) @binding(1) var<storage> keys: array<u32>;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;
@group(0) @binding(3) var<storage, read_write> mirror: array<f32>;
@group(0) @binding(4) var<storage, read_write> bins: array<atomic<i32>>;
@group(0) @binding(5) var<uniform> p: Params;
"""


class GridKernel(NamedTuple):
    text: str
    workgroup_size: tuple[int, int, int]


def generate(seed: int, short: bool = False) -> GridKernel:
    """A `short` kernel has one loop, branch or statement, and at most one tile."""
    return _Generator(seed).kernel(short)


class _Generator:
    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.size = self.random.choice(_SIZES)
        self.lines: list[str] = []
        self.declarations: list[str] = []
        #: The i32 values in scope.
        self.integers = ["x", "x", "y", "z"]
        self.names, self.loops, self.owns = 0, 0, False
        self.update = self.pick("Add", "Add", "Sub", "Min", "Max", "Or", "Xor", "And")

    def pick(self, *choices: str) -> str:
        return self.random.choice(choices)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def name(self, stem: str) -> str:
        self.names += 1
        return f"{stem}{self.names}"

    @contextmanager
    def scope(self, header: str, *integers: str) -> Iterator[None]:
        self.lines.append(f"{header} {{")
        outer, self.integers = self.integers, [*self.integers, *integers * 2]
        yield
        self.integers = outer
        self.lines.append("}")

    def kernel(self, short: bool) -> GridKernel:
        self.lines += [self.pick("let at = vec3i(id);", "let at = vec3i(group) * SIZE + vec3i(local);")]
        self.lines += ["let x = at.x; let y = at.y; let z = at.z; let own = ((z * p.h + y) * p.w + x) * 2;"]
        self.lines += [f"var s = {self.pick('0.0', '1.0', '-0.0', 'a[x]')}; var t = {self.pick('0.3', 'p.scale')};"]
        depth, tiles = (1, [0, 0, 0, 1]) if short else (3, [0, 0, 0, 1, 1, 2])
        for _ in range(self.random.choice(tiles)):
            self.teamwork()
        self.owns, store = True, "out[own] = s; mirror[own + 1] += t;"
        if self.chance(0.5):
            self.lines.append("if x >= p.w || y >= p.h || z >= p.d { return; }")
            self.block(depth)
            self.lines.append(store)
        else:
            with self.scope(self.pick("if x < p.w && y < p.h && z < p.d", "if all(at < vec3(p.w, p.h, p.d))")):
                self.block(depth)
                self.lines.append(store)
        if self.chance(0.2):
            self.lines.append(self.atomic())
        builtins = "global_invocation_id) id", "workgroup_id) group", "local_invocation_id) local"
        parameters = [f"@builtin({each}: vec3u" for each in (*builtins, "num_workgroups) groups")]
        lines = [*self.declarations, f"const SIZE = vec3i{self.size};", f"@compute @workgroup_size{self.size}"]
        lines += [f"fn main({', '.join(parameters)}, @builtin(local_invocation_index) lane: u32) {{", *self.lines, "}"]
        return GridKernel(_HEADER + "\n".join(lines) + "\n", self.size)

    # Expressions.

    def integer(self) -> str:
        one, other = (self.pick(*self.integers) for _ in range(2))
        plain = [one, one, f"({one} + {other})", f"({one} - {self.random.randint(1, 3)})", "p.n", "p.r", "p.mode"]
        rare = [
            f"({one} % 4)",
            f"({one} / (p.r + 1))",
            "i32(lane)",
            "i32(group.x)",
            "i32(groups.x)",
            f"({one} * p.mode)",
        ]
        return self.pick(*plain, *plain, *rare, "i32(arrayLength(&a))", f"i32(keys[{one}] % 9u)")

    def index(self) -> str:
        row, column = (f"{axis} + {self.pick(*self.integers[4:], '0', '1', '-1', 'p.r')}" for axis in "yx")
        inner = self.integers[-1]
        return self.pick(
            f"({row}) * p.w + {column}",
            f"clamp({row}, 0, p.h - 1) * p.w + clamp({column}, 0, p.w - 1)",
            f"y * p.n + {inner}",
            f"{inner} * p.w + x",
            f"x * {self.pick('4', 'p.n')} + {inner}",
            self.integer(),
        )

    def number(self, depth: int = 2) -> str:
        if not depth or self.chance(0.3):
            load = f"a[{self.index()}]"
            return self.pick("s", "t", load, load, load, f"f32({self.integer()})", "p.scale", "1.7", "0.0")
        one, other = self.number(depth - 1), self.pick("t", f"a[{self.index()}]", f"f32({self.integer()})")
        function = self.pick("sin", "exp", "exp2", "log", "sqrt", "inverseSqrt", "tanh")
        return self.pick(
            *(f"({other} {operator} {one})" for operator in "+-**"),
            self.pick(f"({one} / {other})", f"({other} / ({one} * t))", f"(t / {function}({other}))"),
            f"{function}({self.pick(other, other, f'{one} / {other}', f'-log({other})')})",
            f"{self.pick('min', 'max')}({one}, {other})",
            f"select({one}, 0.7, {self.condition()})",
        )

    def condition(self) -> str:
        edge = f"x + {self.integers[-1]} >= p.w", "x == 0", "y < p.r", "y >= p.h - p.r", "x > y", "p.mode == 1"
        one = self.pick(*edge, f"{self.integer()} < {self.integer()}", f"a[{self.index()}] > 0.0")
        return f"({one} {self.pick('&&', '||')} {self.condition()})" if self.chance(0.25) else one

    def atomic(self) -> str:
        return f"atomic{self.update}(&bins[keys[{self.index()}] % {BINS + 2}u], {self.integer()});"

    # Statements.

    def block(self, depth: int) -> None:
        for _ in range(self.random.randint(1, depth or 1)):
            choices = [self.loop, self.loop, self.branch, self.branch, self.insertion] * (depth > 0 and self.loops < 2)
            choices += [self.ragged, self.quotients] * (depth > 0 and self.loops < 2)
            self.random.choice([*choices, *[lambda _: self.plain()] * 4])(depth - 1)

    def plain(self) -> None:
        target = self.pick("s", "s", "t")
        choices = [f"{target} {self.pick('=', '+=', '+=')} {self.number()};"] * 6 + [f"{target} = sin({target});"]
        if self.owns:
            place = f"{self.pick('out', 'mirror')}[own + {self.pick('0', '1')}]"
            choices += [f"{place} {self.pick('=', '+=')} {self.number()};", f"t += {place};"]
            choices += [self.pick(f"if {self.condition()} {{ {place} = s; return; }}", self.atomic())]
        self.lines.append(self.pick(*choices))

    def branch(self, depth: int) -> None:
        last = [f"out[own] = {each};" for each in "st"] if self.owns and self.chance(0.3) else ["", ""]
        for header, end in zip([f"if {self.condition()}", "else"][: self.random.randint(1, 2)], last, strict=False):
            with self.scope(header):
                self.block(depth)
                self.lines.append(end)

    def loop(self, depth: int) -> None:
        k = self.name("k")
        first, test = self.random.choice(
            [
                ("0", "< p.n"),
                ("0", "!= p.n"),
                ("-p.r", "<= p.r"),
                ("x - p.r", "<= x + p.r"),
                ("0", "< i32(keys[x] % 4u)"),
            ]
        )
        self.loops += 1
        with self.scope(f"for (var {k} = {first}; {k} {test}; {k}++)", k):
            self.lines += [f"if {self.condition()} {{ {self.pick('break', 'continue', 'continue')}; }}"] * self.chance(
                0.3
            )
            self.block(depth)
        self.loops -= 1

    def ragged(self, depth: int) -> None:
        """A loop whose length differs among invocations, and whose stores may reach its later loads."""
        k, own = self.name("k"), ("i32(lane)", math.prod(self.size))
        first, step = self.random.choice([("i32(keys[y] % 3u)", 1), ("i32(keys[y] % 3u)", 3), ("x % 2", 2), own])
        end = self.pick("i32(keys[x] % 11u)", "p.n", "p.n", "x % 7")
        with self.scope(f"for (var {k} = {first}; {k} < {end}; {k} += {step})", k):
            self.lines.append(f"s += a[{self.index()}] * a[keys[x + {k}] % 16u];")
            for _ in range(self.random.randint(0, 2) * self.owns):
                picked = self.pick("0", "1", f"({k} & 1)", f"(({k} / 4) & 1)", f"i32(keys[{k}] & 1u)")
                place = f"{self.pick('out', 'mirror')}[own + {picked}]"
                self.lines.append(self.pick(f"t += {place};", f"{place} = s;", f"if s > t {{ {place} = t; }}"))

    def quotients(self, depth: int) -> None:
        """A loop that divides by invariants, with some dividends that are zero, tiny or huge."""
        k, divisor = (
            self.name("k"),
            self.pick("p.scale", "-p.scale", "(p.scale * f32(x - 2))", "3.0", "(p.scale * 1e-14)"),
        )
        with self.scope(f"for (var {k} = 0; {k} < {self.pick('p.n', 'p.r + 1', 'x % 3')}; {k}++)", k):
            dividend = self.pick(f"f32({k} - 1)", f"a[{self.index()}] * {self.pick('1.0', '-1.0', '1e-23', '2e23')}")
            self.lines.append(f"{self.pick('s =', 's +=', 't *=')} ({dividend}) / {divisor};")

    def insertion(self, depth: int) -> None:
        """Sorts a few values in a local array, which may be too short."""
        kept, k, j = (self.name(each) for each in ("kept", "k", "j"))
        self.lines.append(f"var {kept}: array<f32, 4>;")
        with self.scope(f"for (var {k} = 0; {k} < p.r + 3; {k}++)", k):
            self.lines.append(f"let value = a[{self.index()}]; var {j} = {k};")
            self.lines.append(f"while {j} > 0 && {kept}[{j} - 1] > value {{ {kept}[{j}] = {kept}[{j} - 1]; {j}--; }}")
            self.lines.append(f"{kept}[{j}] = value;")
        self.lines.append(f"s += exp2({kept}[{self.pick('1', 'p.r', 'x % 5')}]);")

    def teamwork(self) -> None:
        """Rounds in which each invocation fills its element of a tile, and after a barrier reads any."""
        tile, k, team = self.name("tile"), self.name("k"), math.prod(self.size)
        self.declarations.append(f"var<workgroup> {tile}: array<f32, {team}>;")
        header = self.pick(
            f"for (var {k} = 0; {k} < {self.pick('p.n', 'p.r', '2', 'i32(group.x % 3u)')}; {k}++)",
            f"{{ let {k} = 1; if {self.pick('true', 'true', 'p.mode == 1', 'group.x > 0u', 'group.y == 1u')}",
        )
        with self.scope(header, k):
            value = self.pick(f"a[y * p.n + {k} + i32(local.x)]", f"a[{k} * p.w + x]", self.number())
            store = f"{tile}[lane] {self.pick('=', '=', '+=')} {value};"
            self.lines += [self.pick(store, store, f"if {self.condition()} {{ {store} }}"), "workgroupBarrier();"]
            for step in (4, 2, 1) if self.chance(0.3) else ():
                self.lines.append(
                    f"if lane < {step}u {{ {tile}[lane] += {tile}[lane + {step}u]; }} workgroupBarrier();"
                )
            for _ in range(self.random.randint(1, 2)):
                place = self.pick("0", "local.x", f"(lane + 1u) % {team}u", "lane - 1u", f"local.y * {self.size[0]}u")
                self.lines.append(f"s += {tile}[{place}] * {self.number(0)};")
            self.lines += ["workgroupBarrier();"] * self.random.choice([1, 1, 2])
        self.lines += ["}"] * header.startswith("{")
