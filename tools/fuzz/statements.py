"""Random statements. Every loop has a counter that nothing else can set back, so it ends."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from loomc.ir.types import BOOL, F32, I32, U32, Array, Struct, Type, array, matrix, vector
from tools.fuzz.expressions import Expressions, Variable
from tools.fuzz.interface import ATOMICS, BATCH

_MOST_REPEATS = 24


class Statements(Expressions):
    def __init__(self, seed: int, extended: bool) -> None:
        super().__init__(seed, extended)
        self.seed = seed
        self.lines: list[str] = []
        self.structs: list[Struct] = []
        self.numbers = count()
        #: What must run before a `return`.
        self.farewell: list[str] = []
        #: Which of break, continue and return may stand here.
        self.exits: frozenset[str] = frozenset()
        self.returns: Type | None = None
        #: How many more statements to write.
        self.room = 0

    def name(self, stem: str) -> str:
        return f"{stem}{next(self.numbers)}"

    def type(self, depth: int = 2) -> Type:
        roll = self.random.random()
        if roll < 0.55 or not depth:
            return self.scalar()
        if roll < 0.7:
            return vector(self.scalar(), self.random.randint(2, 4))
        if roll < 0.74:
            return matrix(F32, self.random.randint(2, 3), self.random.randint(2, 3))
        if roll < 0.84 and self.structs:
            return self.random.choice(self.structs)
        return array(self.type(depth - 1), self.random.randint(1, 4))

    @contextmanager
    def scope(self, opening: str, exits: frozenset[str] | None = None, repeats: int = 1) -> Iterator[None]:
        saved = list(self.variables), self.exits, self.repeats
        self.exits = self.exits if exits is None else exits
        self.repeats *= max(repeats, 1)
        self.lines.append(f"{opening} {{".lstrip())
        yield
        self.lines.append("}")
        self.variables, self.exits, self.repeats = saved

    def block(self, most: int = 3, leaving: float = 0.0) -> None:
        for _ in range(self.random.randint(1, most)):
            self.statement()
        if self.exits and self.chance(leaving):
            self.leave()

    def statement(self) -> None:
        self.room -= 1
        self.work += self.repeats
        plain = {self.declare: 3, self.assign: 7, self.observe: 3, self.invoke: 2, self.atomic: 0.4}
        nested = {self.branch: 4, self.switch: 1.5, self.guard: 3 * bool(self.exits)}
        if self.repeats * 4 <= _MOST_REPEATS:
            nested |= {self.loop: 4.5, self.accumulate: 0.7}
        nested[self.edge] = 1.5 * self.extended
        choices = plain | nested if self.room > 0 else plain
        self.random.choices(list(choices), list(choices.values()))[0]()

    def declare(self, held: Type | None = None) -> None:
        held, name = held or self.type(), self.name("v")
        if self.chance(0.3):
            self.lines.append(f"let {name} = {self.operand(held, 2)};")
            self.variables.append(Variable(name, held))
        else:
            self.lines.append(f"var {name}: {held}{'' if self.chance(0.25) else ' = ' + self.operand(held, 1)};")
            self.variables.append(Variable(name, held, "function"))

    def place(self, variable: Variable, deeper: float) -> tuple[str, Type]:
        text, held = variable.text, variable.type
        while held.count and self.chance(deeper):
            text, held = self.step(text, held, None, 1)
        return text, held

    def assign(self) -> None:
        variable = self.recent([each for each in self.variables if each.space])
        if variable.text == "digest":
            self.observe()
            return
        text, held = self.place(variable, 0.75)
        if held.is_aggregate and self.chance(0.3):
            pointer = self.name("p")
            self.lines.append(f"let {pointer} = &{text};")
            self.variables.append(Variable(f"(*{pointer})", held, "alias"))
        elif held in (U32, I32) and self.chance(0.1):
            self.lines.append(f"{text}{self.pick('++', '--')};")
        else:
            operator = self.pick(*"++-*^|&") if held.kind in "iu" and self.chance(0.5) else ""
            self.lines.append(f"{text} {operator}= {self.operand(held, 2)};")

    def word(self, variable: Variable) -> str:
        text, held = self.place(variable, 1)
        return text if held is U32 else f"u32(i32({text}))" if held.kind == "f" else f"u32({text})"

    def observe(self, *variables: Variable) -> None:
        words = [self.word(each) for each in variables] or [self.value(U32, 3)]
        self.lines.append(f"digest = digest * 31u + {' + 3u * '.join(words)};")

    def invoke(self) -> None:
        function = self.random.choice(self.functions) if self.functions else None
        made = function and self.call([function], 1)
        if not function or not made:
            self.observe(self.recent(self.variables))
        elif function.returns and self.chance(0.9):
            self.observe(Variable(made, function.returns))
        else:
            self.lines.append(f"{made};")

    def accumulate(self) -> None:
        """Read a place in memory, then read and write it in a loop, where the first read must not stand in."""
        places = [each for each in self.variables if each.space in ("storage", "workgroup")]
        text, held = self.place(self.random.choice(places or [each for each in self.variables if each.space]), 1)
        self.observe(Variable(text, held))
        self.loop(lambda: self.lines.append(f"{text} {'+' * (held.kind in 'iu')}= {self.value(held, 0)};"))

    def edge(self) -> None:
        """Index under a test that may be one off from proving the index within bounds."""
        arrays = [each for each in self.variables if isinstance(each.type, Array)]
        text, held = self.random.choice(arrays)[:2] if arrays and self.chance(0.8) else ("src", array(U32))
        name, length = self.name("k"), f"{held.count}u" if held.count else "arrayLength(&src)"
        self.lines.append(f"let {name} = {self.pick('lane', f'{length} + 1u - lane')};")
        sides = self.random.sample([name, self.pick(length, f"{length} - 1u")], 2)
        for opening in (f"if ({sides[0]}) {self.pick('<', '<=', '>', '>=', '==', '!=')} ({sides[1]})", "else"):
            with self.scope(opening):
                self.observe(Variable(f"{text}[{name}]", held.part(0)))

    def atomic(self) -> None:
        """Each counter has one operation of its own, so the order of the updates cannot matter."""
        which = self.random.randrange(len(ATOMICS))
        at = self.seed % BATCH * len(ATOMICS) + which
        self.lines.append(f"atomic{ATOMICS[which]}(&counters[{at}], {self.value(U32, 1)});")

    def condition(self) -> str:
        counters = [each for each in self.variables if each.below]
        if counters and self.chance(0.35):
            counter = self.recent(counters)
            return f"({counter.text} {self.pick('<', '<=', '>', '==', '!=')} {self.random.randrange(counter.below)})"
        if self.chance(0.3):
            return f"(({self.value(U32, 1)} & {self.pick('1u', '2u', '3u')}) == 0u)"
        return self.value(BOOL, 2)

    def leave(self) -> None:
        kind = self.pick(*sorted(self.exits), *sorted(self.exits - {"return"}) * 2)
        self.lines += self.farewell * (kind == "return")
        self.lines.append(
            f"return {self.operand(self.returns, 1)};" if kind == "return" and self.returns else f"{kind};"
        )

    def guard(self, exits: frozenset[str] | None = None) -> None:
        with self.scope(f"if {self.condition()}", exits):
            self.leave()

    def branch(self) -> None:
        for arm in range(self.random.choice([1, 1, 1, 2, 3])):
            with self.scope(f"{'else ' * bool(arm)}if {self.condition()}"):
                self.block(2, 0.25)
        if self.chance(0.4):
            with self.scope("else"):
                self.block(2, 0.2)

    def switch(self) -> None:
        held = self.random.choice([U32, I32])
        labels = [self.literal(held, each) for each in self.random.sample(range(-2 * (held is I32), 4), 3)]
        labels.insert(self.random.randint(0, 3), "default")
        with self.scope(f"switch {self.value(held, 1)} % {self.random.randint(3, 5)}"):
            while labels:
                taken = self.random.randint(1, 3)
                with self.scope(f"case {', '.join(labels[:taken])}:", self.exits | {"break"}):
                    self.block(2, 0.3)
                del labels[:taken]

    def counting(self, name: str, runs: int) -> tuple[str, str, str, int]:
        """A counter's start, test and step, and its bound within the body if it can serve as an index."""
        suffix = self.pick("u", "u", "i")
        end = f"{runs}{suffix}" if self.chance(0.65) else f"{suffix}32({self.value(U32, 0)} % {runs + 1}u)"
        forms = [(f"0{suffix}", f"{name} < {end}", f"{name}++", runs)] * 6
        forms += [
            (f"{self.value(U32, 0)} & 1u", f"{name} <= {runs}u", f"{name} += 2u", runs + 1),
            (end, f"{name} > 0", f"{name}--", runs + 1),
            (f"{runs - 1}i", f"{name} >= 0", f"{name} -= 1", runs),
            (f"{1 << runs >> 1}u", f"{name} > 0u", self.pick(f"{name} >>= 1u", f"{name} /= 2u"), 1 << runs),
            (f"{runs - 1}u", f"{name} < {runs}u", f"{name}--", runs),
            ("4294967294u", f"{name} != {max(runs - 2, 0)}u", f"{name}++", self.extended * 9),
            ("2147483646i", f"{name} > 0", f"{name}++", self.extended * 9),
        ]
        return self.random.choice(forms)

    def loop(self, first: Callable[[], None] = lambda: None) -> None:
        """`first` writes what the body starts with."""
        name, runs = self.name("run"), self.random.randint(1, 4)
        start, test, step, below = self.counting(name, runs)
        held = I32 if start.startswith("i32") or start.endswith("i") else U32
        counter, exits = Variable(name, held, "", below), self.exits | {"break", "continue"}
        kind = self.pick("for", "for", "while", "loop")
        if kind == "for":
            with self.scope(f"for (var {name} = {start}; {test}; {step})", exits, runs):
                self.variables.append(counter)
                first()
                self.block(3, 0.05)
            return
        self.lines.append(f"var {name} = {start};")
        # After its step, the counter may be past its bound.
        self.variables.append(counter._replace(below=self.extended * below))
        if kind == "while":
            with self.scope(f"while ({test}){f' && {self.condition()}' if self.chance(0.3) else ''}", exits, runs):
                self.lines.append(f"{step};")
                first()
                self.block(3, 0.05)
            return
        with self.scope("loop", exits, runs):
            outer = len(self.variables)
            for write in self.random.sample([self.declare, self.declare, self.assign], self.random.randint(0, 2)):
                write()
            self.lines.append(f"if !({test}) {{ break; }}")
            # `continuing` may use only what no `continue` skips.
            early = list(self.variables)
            first()
            if self.chance(0.4):
                self.lines.append(f"if {self.condition()} {{ continue; }}")
            self.block(3, 0.05)
            self.variables = list(early)
            with self.scope("continuing", frozenset()):
                if self.chance(0.5):
                    self.block(1)
                if early[outer:]:
                    self.observe(*early[outer:])
                self.lines.append(f"{step};")
                if self.chance(0.6):
                    self.lines.append(f"break if {self.pick(f'!({test})', self.condition())};")
