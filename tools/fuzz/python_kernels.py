"""Random Python kernels with lists, structs and helpers, against the same functions run by Python.

Their numbers stay small, and their floats are multiples of a quarter, so that fixed widths change no result.
"""

from __future__ import annotations

import argparse
import linecache
import multiprocessing
import random
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import loomc

INT, FLOAT, LIST, FLOATS, ROWS, POINT = KINDS = ("n", "x", "list", "floats", "rows", "point")
#: The length of every list, the number of invocations, and the number of results of each.
LENGTH, LANES, RESULTS = 3, 16, 64

_HEADER = """\
import loomc
from typing import NamedTuple

TABLE = np.int32([4, -7, 2])
STEPS = [0.5, -1.25, 2.0]


class Point(NamedTuple):
    n: loomc.i32
    x: loomc.f32
"""
_KERNEL = """
@loomc.jit(workgroup={lanes}, opt={opt}, cache=False)
def kernel(out: loomc.Array[loomc.f32, 2], s: loomc.Array[loomc.i32], u: loomc.Array[loomc.u32]):
    main(out, loomc.global_id().x, s, u)
"""


class _Helper(NamedTuple):
    name: str
    params: list[str]
    results: list[str]


class _Writer:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.lines: list[str] = []
        self.helpers: list[_Helper] = []
        #: The kind of each name that is bound on every path to the present line.
        self.names: dict[str, str] = {}
        self.counters: set[str] = set()
        self.results: list[str] | None = None
        self.made = self.indent = self.loops = 0

    def say(self, line: str) -> None:
        self.lines.append("    " * self.indent + line)

    def fresh(self, kind: str) -> str:
        self.made += 1
        return f"{kind}{self.made}"

    def named(self, kind: str) -> list[str]:
        return [name for name, held in self.names.items() if held == kind]

    def pick(self, *makers: Callable[[], str]) -> str:
        return self.random.choice(makers)()

    # Expressions

    def value(self, kind: str, depth: int = 2) -> str:
        names, chance = self.named(kind), self.random.random()
        if names and chance < (0.45 if depth > 0 else 0.8):
            return self.random.choice(names)
        if depth > 0 and chance < 0.55:
            return f"({self.value(kind, depth - 1)} if {self.condition(depth - 1)} else {self.value(kind, depth - 1)})"
        helpers = [each for each in self.helpers if each.results == [kind]]
        if depth > 0 and helpers and chance < 0.65:
            return self.call(self.random.choice(helpers), depth - 1)
        made: str = getattr(self, f"_{kind}")(depth - 1)
        return made

    def call(self, helper: _Helper, depth: int) -> str:
        return f"{helper.name}({', '.join(self.value(each, depth) for each in helper.params)})"

    def index(self, depth: int = 0) -> str:
        constant = str(self.random.randrange(-LENGTH, LENGTH))
        if depth < 0 or self.random.random() < 0.5:
            return constant
        return f"{self.value(INT, depth)} % {LENGTH}" + self.random.choice(["", f" - {LENGTH}"])

    def condition(self, depth: int) -> str:
        kind = self.random.choice([INT, INT, FLOAT])
        test = f"{self.value(kind, depth)} {self.random.choice(['<', '<=', '!=', '>'])} {self.value(kind, depth)}"
        if depth > 0 and self.random.random() < 0.2:
            return f"({test} {self.random.choice(['and', 'or', 'and not'])} {self.condition(depth - 1)})"
        return test

    def _n(self, depth: int) -> str:
        choose = self.random.choice
        if depth < 0:
            return str(self.random.randrange(-9, 10))

        def n() -> str:
            return self.value(INT, depth)

        return self.pick(
            lambda: f"(({n()} {choose('+-*&|^')} {n()}) % 41 - 20)",
            lambda: f"({n()} {choose(['//', '%'])} {choose([-7, -2, 3, 8])})",
            lambda: f"{choose(['min', 'max'])}({n()}, {n()})",
            lambda: f"({n()} >> {n()} % 5 * 10)",
            lambda: f"{self.value(LIST, depth)}[{self.index(depth)}]",
            lambda: f"{self.value(LIST, depth)}[{self.index(depth)}]",
            lambda: f"{self.value(POINT, depth)}.n",
            lambda: f"(TABLE[{self.index(depth)}] * {n()} % 19)",
        )

    def _x(self, depth: int) -> str:
        if depth < 0:
            return str(self.random.randrange(-20, 20) / 4)
        return self.pick(
            lambda: f"(({self.value(FLOAT, depth)} {self.random.choice('+-')} {self.value(FLOAT, depth)}) % 16 - 8)",
            lambda: f"({self.value(FLOAT, depth)} * {self.value(INT, depth)} % -8)",
            lambda: f"({self.value(INT, depth)} / 4)",
            lambda: f"{self.value(FLOATS, depth)}[{self.index(depth)}]",
            lambda: f"STEPS[{self.index(depth)}]",
            lambda: f"{self.value(POINT, depth)}.x",
        )

    def _listed(self, kind: str, depth: int) -> str:
        if self.random.random() < 0.2:
            return f"([{self.value(kind, depth)}] * {LENGTH})"
        return f"[{', '.join(self.value(kind, depth) for _ in range(LENGTH))}]"

    def _list(self, depth: int) -> str:
        chance = self.random.random()
        if self.named(ROWS) and chance < 0.4:
            return f"{self.random.choice(self.named(ROWS))}[{self.index(depth)}]"
        return f"list({self.value(LIST, depth)})" if depth >= 0 and chance < 0.5 else self._listed(INT, depth)

    def _floats(self, depth: int) -> str:
        return self._listed(FLOAT, depth)

    def _rows(self, depth: int) -> str:
        return self._listed(LIST, depth)

    def _point(self, depth: int) -> str:
        return f"Point({self.value(INT, depth)}, {self.value(FLOAT, depth)})"

    # Statements

    def target(self, kind: str) -> str:
        """A name to bind, or an element of a list."""
        holder = {INT: LIST, FLOAT: FLOATS, LIST: ROWS}.get(kind)
        names, chance = [each for each in self.named(kind) if each not in self.counters], self.random.random()
        if holder and self.named(holder) and chance < 0.45:
            held = self._list(0) if kind == INT and self.named(ROWS) else ""
            return f"{held if held.startswith(ROWS) else self.random.choice(self.named(holder))}[{self.index()}]"
        return self.random.choice(names) if names and chance < 0.85 else self.fresh(kind)

    def assign(self, kinds: list[str], value: str) -> None:
        targets = [self.target(each) for each in kinds]
        self.say(f"{', '.join(targets)} = {value}")
        self.names |= {name: kind for name, kind in zip(targets, kinds, strict=True) if name.isidentifier()}

    def block(self, head: str, budget: int, bound: dict[str, str] | None = None, loop: bool = False) -> None:
        self.say(head)
        saved, self.names = self.names, self.names | (bound or {})
        self.indent, self.loops = self.indent + 1, self.loops + loop
        for _ in range(self.random.randint(1, 4)):
            self.statement(budget - 1)
        if not loop and self.random.random() < 0.15:
            if self.loops:
                self.say(self.random.choice(["break", "continue"]))
            elif self.results is not None:
                self.leave()
        self.names, self.indent, self.loops = saved, self.indent - 1, self.loops - loop

    def leave(self) -> None:
        self.say(f"return {', '.join(self.value(each, 1) for each in self.results or [])}")

    def statement(self, budget: int) -> None:
        choose, chance = self.random.choice, self.random.random() * (1 if budget > 0 else 0.7)
        kind = choose([*KINDS, INT, LIST, LIST])
        if chance < 0.35:
            self.assign([kind], self.value(kind))
        elif chance < 0.5:
            targets = [self.target(kind) for _ in range(choose([2, 2, 3]))]
            known = [each if each in self.names or "[" in each else self.value(kind, 1) for each in targets]
            self.say(f"{', '.join(targets)} = {', '.join(known[1:] + known[:1])}")
            self.names |= {name: kind for name in targets if name.isidentifier()}
        elif chance < 0.56:
            whole, part = choose([(ROWS, LIST), (ROWS, LIST), (LIST, INT), (FLOATS, FLOAT)])
            self.assign([part] * LENGTH, self.value(whole, 1))
        elif chance < 0.7:
            helper = choose(self.helpers) if self.helpers else None
            if helper and helper.results:
                self.assign(helper.results, self.call(helper, 1))
            else:
                self.say(self.call(helper, 1) if helper else "pass")
        elif chance < 0.83:
            self.block(f"if {self.condition(1)}:", budget)
            if self.random.random() < 0.5:
                self.block("else:", budget)
        else:
            self.loop(budget)

    def loop(self, budget: int) -> None:
        choose, counter = self.random.choice, self.fresh(INT)
        whole, part = choose([(ROWS, LIST), (LIST, INT), (FLOATS, FLOAT)])
        item, count = self.fresh(part), f"{self.value(INT, 0)} % 5"
        step = choose(["2", "-3", f"{self.value(INT, 0)} % 3 + 1", f"{self.value(INT, 0)} % 2 * 4 - 2"])
        head, bound = choose(
            [
                (f"for {counter} in range({count}):", {counter: INT}),
                (f"for {counter} in range({count}):", {counter: INT}),
                (f"for {counter} in range({choose([2, 3])}):", {counter: INT}),
                (f"for {counter} in range({count} - 2, {self.value(INT, 0)} % 9 - 4, {step}):", {counter: INT}),
                (f"for {item} in {self.value(whole, 1)}:", {item: part}),
                (f"for {counter}, {item} in enumerate({self.value(whole, 1)}):", {counter: INT, item: part}),
            ]
        )
        self.block(head, budget, bound, loop=True)

    # Functions

    def helper(self) -> None:
        kinds = [*KINDS, LIST, LIST]
        params, results = (self.random.choices(kinds, k=self.random.randint(*span)) for span in ((1, 3), (0, 2)))
        made = _Helper(self.fresh("helper"), params, results)
        self.names, self.results = {self.fresh(each): each for each in params}, results
        self.say(f"\n\ndef {made.name}({', '.join(self.names)}):")
        self.indent = 1
        for _ in range(self.random.randint(1, 3)):
            self.statement(1)
        self.leave()
        self.indent = 0
        self.helpers.append(made)

    def main(self) -> None:
        self.say("\n\ndef main(out, lane, s, u):")
        self.indent, self.results = 1, None
        self.say("a, b, c = s[lane], s[-1 - lane], (u[lane] * s[lane - 1] + lane) % 23 - u[0] % 7 * s[0] % 11")
        self.names = {"a": INT, "b": INT}
        self.say("b = Point((b + c) % 41 - 20, 0.0).n")
        for kind in (LIST, LIST, ROWS, FLOATS):
            self.say(f"{(name := self.fresh(kind))} = {self.value(kind)}")
            self.names[name] = kind
        for _ in range(self.random.randint(3, 7)):
            self.statement(2)
        # A write through each name, so that two names for one list show.
        for at, name in enumerate(self.named(LIST) + self.named(FLOATS)):
            self.say(f"{name}[{at % LENGTH}] += {at + 1}")
        cells = [f"[{k}]" for k in range(LENGTH)]
        parts = {LIST: cells, FLOATS: cells, ROWS: [i + j for i in cells for j in cells], POINT: [".n", ".x"]}
        shown = [name + part for name, kind in self.names.items() for part in parts.get(kind, [""])]
        for at, each in enumerate(shown):
            self.say(f"out[lane, {at % RESULTS}] += {each}")


def program(seed: int) -> str:
    writer = _Writer(seed)
    for _ in range(writer.random.randint(0, 3)):
        writer.helper()
    writer.main()
    return _HEADER + "\n".join(writer.lines) + "\n" + _KERNEL.format(lanes=LANES, opt=2 if seed % 4 else 0)


def disagreement(seed: int, devices: Sequence[loomc.Device | str]) -> str | None:
    """What went wrong with one program, if anything did."""
    text, name = program(seed), f"<program {seed}>"
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    names: dict[str, Any] = {"__name__": __name__, "np": np}
    exec(compile(text, name, "exec", dont_inherit=True), names)
    generator = np.random.default_rng(seed)
    s, u = generator.integers(-20, 21, LANES, np.int32), generator.integers(0, 2**32, LANES, np.uint32)
    expected = np.zeros((LANES, RESULTS), np.float32)
    for lane in range(LANES):
        names["main"](expected, lane, s.tolist(), u.tolist())
    for device in map(loomc.device, devices):
        found = np.zeros_like(expected)
        try:
            names["kernel"](found, s, u, threads=LANES, device=device)
        except (loomc.CompileError, ArithmeticError, IndexError, ValueError) as error:
            return f"on {device.kind}: {error}"
        if wrong := np.argwhere(found != expected).tolist():
            lane, at = wrong[0]
            return f"on {device.kind}: out[{lane}, {at}] is {found[lane, at]}, and Python gives {expected[lane, at]}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz.python_kernels", description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="the first program's")
    parser.add_argument("--jobs", type=int, default=multiprocessing.cpu_count())
    parser.add_argument("--devices", nargs="+", default=["reference", "vulkan"])
    parser.add_argument("--show", action="store_true", help="print the first program, and run none")
    args = parser.parse_args()
    if args.show:
        print(program(args.seed))
        return 0
    seeds, failures = range(args.seed, args.seed + args.count), 0
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        for seed, problem in zip(seeds, pool.map(partial(disagreement, devices=args.devices), seeds), strict=True):
            if problem:
                failures += 1
                print(f"seed {seed} {problem}", flush=True)
    print(f"{failures} of {args.count} programs disagree")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
