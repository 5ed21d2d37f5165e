"""Random statements that move memory about in the regular ways that the tuning passes look for.

Each invocation writes only its own row of `field`, so nothing races. `mirror` and `lens` may be that same buffer.
"""

from __future__ import annotations

import math

from loomc.ir.types import U32
from tools.fuzz import interface
from tools.fuzz.interface import BATCH, LANES, ROW, ROWS_END
from tools.fuzz.statements import Statements


class Traffic(Statements):
    declarations: list[str]
    #: Loaded values that are used some statements on.
    later: list[str]

    def traffic(self) -> None:
        """Every invocation must reach this."""
        self.row = self.name("row")
        self.lines.append(f"let {self.row} = (lane + {self.seed % BATCH * LANES}u) * {ROW}u;")
        for _ in range(self.random.randint(1, 3)):
            region = self.chance(0.15)
            self.lines += ["// @ilp_region begin"] * region
            self.random.choice([self.run, self.run, self.stream, self.stream, self.edges, self.columns])()
            self.lines += ["// @ilp_region end"] * region

    def read(self, place: str) -> None:
        if self.chance(0.3):
            name = self.name("w")
            self.lines.append(f"let {name} = {place};")
            self.later.append(name)
        else:
            self.lines.append(f"digest = digest * 31u + {place};")

    def touch(self, index: str, writes: float) -> None:
        if self.chance(writes):
            stored = self.pick("digest", f"lane + {self.literal(U32)}", *self.later[-3:] * 2)
            self.lines.append(f"{self.pick('field', 'field', 'mirror')}[{index}] = {stored};")
        else:
            self.read(f"{self.pick('field', 'mirror', 'lens', 'lens')}[{index}]")

    def settle(self) -> None:
        self.lines += [f"digest = digest * 7u + {name};" for name in self.later if self.chance(0.7)]
        self.later = []

    def run(self) -> None:
        """Accesses at constant distances, within a row or across an end of a buffer."""
        self.later = []
        bases = [self.row, f"{self.row} + (noise.x & 1u) * 4u", f"{self.row} + noise.y % 3u"]
        bases += [f"{ROWS_END}u + lane * 4096u", f"{self.row} + 2u * (noise.z & 3u)"]
        for _ in range(self.random.randint(1, 4)):
            base, writes, wild = self.random.choice(bases), self.random.choice([0, 0, 0.3, 0.5, 1]), self.chance(0.2)
            offsets = list(range(start := self.random.choice([0, 0, 0, 1, 2, 4]), start + self.random.randint(2, 9)))
            if self.chance(0.3):
                self.random.shuffle(offsets)
            if self.chance(0.25):
                self.records()
            whole = self.chance(0.6) and self.pick("field", "mirror")
            for offset in offsets:
                if wild:
                    self.read(f"src[lane * {4 << start % 2}u + {offset}u - {start}u * 2u]")
                elif whole and writes in (0, 1):
                    place = f"{whole}[{base} + {offset}u]"
                    self.lines.append(f"{place} = digest + {offset}u;") if writes else self.read(place)
                else:
                    self.touch(f"{base} + {offset}u", writes)
                if self.chance(0.1):
                    self.touch(f"{self.random.choice(bases)} + {self.random.randrange(8)}u", 0.6)
                if self.chance(0.04):
                    self.block(1)
        self.settle()

    def records(self) -> None:
        record = f"quads[{self.row} / 6u + {self.pick('0u', '1u', 'noise.x % 4u')}]"
        for word in self.random.sample([f"{record}.a", f"u32({record}.b)", f"dot({record}.c, vec2(1u, 3u))"], 3):
            if self.chance(0.8):
                self.read(word)
        for member, held in [("a", "u32"), ("b", "i32"), ("c", "vec2u")] * self.chance(0.5):
            self.lines.append(f"{record}.{member} = {held}(digest ^ {self.literal(U32)});")

    def stream(self) -> None:
        """A loop whose length is known only at run time, and whose counter stays below `ROW`."""
        self.later = []
        name, cast = self.name("n"), self.pick("u32", "u32", "i32")
        end = self.pick(f"noise.x % {ROW}u", f"{ROW - 1}u - wid.x", f"{ROW - 1}u", f"{ROW - 1}u - noise.y % 4u")
        start, step = self.pick("0u", "0u", "lane % 3u"), self.pick("1u", "1u", "2u", "noise.z % 3u + 1u", "wid.x + 1u")
        far = self.pick("0", "0", "0", "2147483620", "4294967260" if cast == "u32" else "-40")
        end, start, step = (f"{cast}({each})" for each in (end, start, step))
        header = self.pick(
            *[f"var {name} = {far} + {start}; {name} {self.pick('<', '<', '<=')} {far} + {end}; {name} += {step}"] * 3,
            f"var {name} = {far} + {end}; {name} > {far} + 3; {name} -= {step}",
        )
        if self.chance(0.4):
            header = self.respelled(name, cast, f"{far} + {start}", f"{far} + {end}")
        at, other = f"u32({name} - {far})", self.name("m")
        self.lines.append(f"var {other} = {self.pick('lane', '70u - lane', '0u')};")
        self.lines += [f"// @unroll_hint {self.random.choice([1, 2, 3, 5, 32])}"] * self.chance(0.2)
        with self.scope(f"for ({header})", frozenset(["break", "continue"]), ROW):
            self.lines += [f"if {self.limit(name, cast)} {{ {self.pick('break', 'continue')}; }}"] * self.chance(0.25)
            for _ in range(self.random.randint(1, 4)):
                scale = self.pick("1u", "1u", "2u", "4u", "(noise.x % 4u)", "4294967295u", "noise.y")
                index = f"{self.pick('lane', '0u', '40u', 'noise.z', other)} + {at} * {scale} + {self.literal(U32, 1)}"
                roll = self.random.random()
                if roll < 0.15:
                    self.update(at, index)
                elif roll < 0.45:
                    self.read(f"src[{self.pick(index, index, other, 'wid.x', f'src[{index}] % 70u')}]")
                elif roll < 0.8:
                    self.touch(f"{self.row} + {self.pick(at, at, at, '3u', f'{ROW - 1}u - {at}')}", 0.35)
                elif roll < 0.9:
                    with self.scope(
                        f"if {self.pick(f'{at} > 2u', f'{at} < lane', '(digest & 1u) == 0u', 'wid.x == 1u')}"
                    ):
                        self.lines.append(f"digest += src[{index}];")
                else:
                    self.guard()
            self.settle()
            # Enough work to be worth a prefetch.
            for _ in range(self.chance(0.25) * 20):
                self.lines.append(f"digest = (digest ^ (digest >> 7u)) * {self.random.randrange(3, 99, 2)}u + lane;")
            self.lines.append(f"{other} {self.pick('+= 1u', '+= 3u', '-= 1u', '+= lane', '^= 5u')};")
        self.lines.append(f"digest += {other};")

    def respelled(self, name: str, cast: str, start: str, end: str) -> str:
        """The header of a loop by steps of one, with other tests than a plain `<`."""
        up, more = self.chance(0.7), f" && !({self.limit(name, cast)})" * self.chance(0.6)
        first, last = (start, f"max({start}, {end})")[:: 1 if up else -1]
        test = self.pick("!=", "<" if up else ">")
        return f"var {name} = {first}; {name} {test} {last}{more}; {name}{'++' if up else '--'}"

    def limit(self, name: str, cast: str) -> str:
        """A condition that may become true as an induction variable moves, or that is the same throughout."""
        moving = f"{name} + {cast}({self.pick('0u', 'lane', 'noise.y', '4294967290u')})"
        bound = f"{cast}({self.pick('noise.x % 40u', '20u', 'noise.z', '4294967295u', '2147483647u')})"
        return self.pick(*[f"{moving} {self.pick('>', '>=', '==', '<', '<=')} {bound}"] * 4, "wid.x == 1u")

    def update(self, at: str, index: str) -> None:
        """Adds to one element in every iteration. It may be out of bounds, where it reads as zero."""
        place = f"field[{self.pick(f'{self.row} + 3u', f'{self.row} + 5u', f'{ROWS_END}u + lane * 4096u + 4095u')}]"
        condition = self.pick("true", "true", f"{at} > 2u")
        self.lines.append(f"if {condition} {{ {place} += {self.pick(f'src[{index}]', at, 'digest')}; }}")
        if self.chance(0.4):
            self.read(place)

    def edges(self) -> None:
        """Branches in a row, each of which loads and then uses what it loaded."""
        for offset in range(self.random.randint(2, 4)):
            self.later = []
            with self.scope(f"if {self.pick(f'lane + {offset}u < noise.x % 40u', self.condition())}"):
                self.read(f"src[lane * 3u + {offset}u]")
                for _ in range(self.random.randint(1, 3)):
                    self.touch(f"{self.row} + {self.random.randrange(4)}u", 0.5)
                self.settle()

    def columns(self) -> None:
        """A workgroup array with a row for each invocation, which is written along rows and read along columns."""
        team, name = math.prod(interface.workgroup_size(self.seed)), f"{self.name('tile')}_{self.seed}"
        width, held = self.random.choice([8, 16, 32, 32, 48, 64]), self.pick("u32", "u32", "vec2u", "atomic<u32>")
        width, flat = min(width, 32) if held == "vec2u" else width, self.chance(0.5)
        self.declarations.append(
            f"var<workgroup> {name}: array<{f'{held}, {team * width}' if flat else f'array<{held}, {width}>, {team}'}>;"
        )

        def cell(row: str, column: str) -> str:
            return f"{name}[({row}) * {width}u + {column}]" if flat else f"{name}[{row}][{column}]"

        count, rounds = self.name("t"), self.pick("1u", "wid.x + 2u")
        with self.scope(f"for (var {count} = 0u; {count} < {rounds}; {count}++)"):
            for column in self.random.sample(range(width), 5):
                value, place = f"src[lane + {count} * 9u + {column}u]", cell("lid", f"{column}u")
                self.lines.append(f"atomicAdd(&{place}, {value});" if "<" in held else f"{place} = {held}({value});")
            self.lines.append("workgroupBarrier();")
            row = self.pick("lid", f"(lid + {count}) % {team}u", "noise.x % 20u", count, "lid / 2u")
            first, apart = self.pick("0u", "lid % 2u", "lid", "noise.y % 70u"), self.random.choice([1, 2, 4, 16])
            for step in range(self.random.choice([2, 4, 8])):
                place = cell(row, f"{first} + {step * apart % width}u")
                word = f"atomicLoad(&{place})" if "<" in held else f"vec2u({place}).y"
                self.lines.append(f"digest = (digest ^ (digest >> 9u)) * 31u + {word};")
            self.lines.append("workgroupBarrier();")
