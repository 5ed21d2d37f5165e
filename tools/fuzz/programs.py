"""Whole random programs: types, variables, functions, and race-free use of workgroup memory."""

from __future__ import annotations

import math

from loomc.ir.types import U32, Pointer, Type, array, pointer
from tools.fuzz import interface
from tools.fuzz.expressions import Function, Variable
from tools.fuzz.interface import ATOMICS, BATCH, CELL, LANES, OWN_WORDS, PARAMS, Program
from tools.fuzz.traffic import Traffic


def generate(seed: int, extended: bool = False) -> Program:
    """With `extended`, it also has what WGSL leaves open or lacks: indices out of bounds, 64-bit
    types, one buffer bound twice, and the regular traffic that is tuned.
    """
    return Generator(seed, extended).program()


class Generator(Traffic):
    def program(self) -> Program:
        random, seed = self.random, self.seed
        self.size = interface.workgroup_size(seed)
        self.team = math.prod(self.size)
        self.declarations = []
        self.module_scope()
        for _ in range(random.choice([0, 1, 1, 2])):
            self.function()
        self.declarations += self.lines
        self.lines, self.returns = ["digest = 0u;"], None
        if seed % BATCH == BATCH - 1:
            self.farewell = [self.report]
        self.variables += [Variable("lid", U32, "", self.team), Variable("xyz.x", U32, "", self.size[0])]
        if self.chance(0.2):
            # Only the entry's body sees it, so a pointer to it has no alias in the callee.
            self.private(self.type(), "private")
        first = len(self.variables)
        for held in [each.pointee for f in self.functions for each in f.params if isinstance(each, Pointer)]:
            name = self.name("v")
            self.lines.append(f"var {name} = {self.literal(held)};")
            self.variables.append(Variable(name, held, "function"))
        self.declare()
        self.room = random.randint(3, 9)
        if self.chance(0.25):
            self.teamwork()
        if self.extended and self.chance(0.5):
            self.traffic()
        self.exits = frozenset(["return"])
        while self.room > 0:
            self.statement()
        if self.functions:
            self.invoke()
        self.observe(*[each for each in self.variables if each.space == "global"], *self.variables[first:][-4:])
        return Program(seed, self.declarations, self.lines, self.report)

    def unique(self, stem: str) -> str:
        return f"{self.name(stem)}_{self.seed}"

    def private(self, held: Type, space: str) -> None:
        name = self.unique("g")
        initial = f" = {self.literal(held)}" if self.chance(0.5) else ""
        self.declarations.append(f"var<private> {name}: {held}{initial};")
        self.variables.append(Variable(name, held, space))

    def module_scope(self) -> None:
        for _ in range(self.random.choice([0, 1, 1, 2])):
            members = [self.type(1) for _ in range(self.random.randint(1, 3))]
            self.structs.append(interface.record(self.unique("S"), *members))
            self.declarations.append(interface.declare(self.structs[-1]))
        own = f"lane + {self.seed % BATCH * LANES}u"
        words = [f"[({own}) * {OWN_WORDS}u + {index}u]" for index in range(OWN_WORDS)]
        self.report = f"dst{words[0]} = digest;"
        self.variables.append(Variable("digest", U32, "global"))
        for word in self.random.sample(words[1:], self.random.choice([0, 0, 1, 1, 2])):
            self.variables.append(Variable("dst" + word, U32, "storage"))
            if self.extended and self.chance(0.5):
                self.variables.append(Variable("twin" + word, U32, "storage"))
        if self.extended and self.chance(0.2):
            self.variables.append(Variable(f"dst[arrayLength(&dst) + lane * {self.literal(U32, 1)}]", U32, "storage"))
        if self.chance(0.15):
            self.variables.append(Variable(f"cells[{own}]", CELL, "storage"))
        if self.chance(0.25):
            self.variables.append(Variable("params", PARAMS))
        if self.chance(0.2):
            name, held = self.unique("table"), array(self.type(1), self.random.randint(2, 4))
            self.declarations.append(f"const {name} = {self.literal(held)};")
            self.variables.append(Variable(f"{name}[lane % {held.count}u]", held.element))
        if self.chance(0.5):
            self.private(self.type(), "global")

    def function(self) -> None:
        name, self.returns = self.unique("f"), self.random.choice([None, U32, self.scalar(), self.type()])
        params: list[Type] = []
        texts, variables = [], []
        for _ in range(self.random.randint(0, 3)):
            param, held = self.name("a"), self.type()
            if self.chance(0.35):
                params.append(pointer("function", held))
                variables.append(Variable(f"(*{param})", held, "function"))
            else:
                params.append(held)
                variables.append(Variable(param, held))
            texts.append(f"{param}: {params[-1]}")
        self.work, self.room = 0, self.random.randint(1, 4)
        result = f" -> {self.returns}" if self.returns else ""
        with self.scope(f"fn {name}({', '.join(texts)}){result}", frozenset(["return"])):
            self.variables += variables
            if self.chance(0.25):
                self.loop(lambda: self.guard(frozenset(["return"])))
            while self.room > 0:
                self.statement()
            if self.returns:
                self.lines.append(f"return {self.value(self.returns, 1)};")
        self.functions.append(Function(name, params, self.returns, self.work))

    def teamwork(self) -> None:
        """Rounds in which each invocation writes elements of its own, and after a barrier reads any."""
        self.shared, self.total = self.unique("shared"), self.unique("total")
        self.element, self.share = self.type(1), self.random.randint(1, 2)
        self.operation = self.random.choice(ATOMICS)
        self.tile = array(self.element, self.team * self.share + self.chance(0.15))
        self.declarations += [
            f"var<workgroup> {self.shared}: {self.tile};",
            f"var<workgroup> {self.total}: atomic<u32>;",
        ]
        roll = self.random.random()
        if roll < 0.2:
            name = self.name("r")
            with self.scope(f"for (var {name} = 0u; {name} < {self.pick('2u', 'wid.x + 1u')}; {name}++)", repeats=2):
                if self.chance(0.3):
                    self.lines.append(f"if {name} == wid.x {{ {self.pick('break', 'continue')}; }}")
                self.round()
        elif roll < 0.35:
            with self.scope(f"if {self.uniform_condition()}"):
                self.round()
        if roll > 0.35 or self.chance(0.6):
            self.round()

    def uniform_condition(self) -> str:
        return self.pick("wid.x == 0u", "wid.x != 0u", "params.m0 % 2u == 0u")

    def round(self) -> None:
        team, (x, y, _) = self.team, self.size
        owner = self.pick("lid", "lid", f"({team - 1}u - lid)", f"((lid + 3u) % {team}u)")
        owner = self.pick(owner, owner, f"((xyz.z * {y}u + xyz.y) * {x}u + xyz.x)")
        index = self.pick(f"{owner} + {team}u * {{}}", f"{owner} * {self.share}u + {{}}")
        element = f"{self.shared}[{index}]"
        for _ in range(self.random.choice([1, 1, 2])):
            self.fill(element)
        if self.chance(0.3):
            with self.scope(""):
                self.variables.append(Variable(element.format("0u"), self.element, "workgroup"))
                self.block(2)
        counts = self.chance(0.3)
        if counts:
            self.lines.append(f"atomic{self.operation}(&{self.total}, {self.value(U32, 1)});")
        self.lines.append("workgroupBarrier();")
        anywhere = f"{self.shared}[(lid + {self.random.randrange(self.tile.count)}u) % {self.tile.count}u]"
        self.observe(self.random.choice([Variable(self.shared, self.tile), Variable(anywhere, self.element)]))
        if counts:
            self.observe(Variable(f"atomicLoad(&{self.total})", U32))
        if self.chance(0.15):
            self.observe(Variable(f"workgroupUniformLoad(&{self.shared}[{self.tile.count - 1}])", self.element))
        self.lines.append("workgroupBarrier();")

    def fill(self, element: str) -> None:
        """Write all of an invocation's elements, or only some, or in only some invocations."""

        def store(which: str) -> None:
            text, held = self.place(Variable(element.format(which), self.element), 0.15)
            self.lines.append(f"{text} = {self.operand(held, 1)};")

        def stores() -> None:
            if self.chance(0.25):
                name = self.name("k")
                with self.scope(f"for (var {name} = 0u; {name} < {self.share}u; {name}++)"):
                    if self.chance(0.3):
                        self.lines.append(f"if {self.condition()} {{ {self.pick('break', 'continue')}; }}")
                    store(name)
            else:
                for which in range(self.chance(0.1), self.share):
                    store(f"{which}u")

        if self.chance(0.5):
            stores()
            return
        limit = self.random.randint(1, self.team)
        with self.scope(f"if {self.pick(f'lid < {limit}u', self.uniform_condition(), self.condition())}"):
            stores()
        if self.chance(0.5):
            with self.scope("else"):
                stores()
