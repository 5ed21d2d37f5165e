"""Turns basic blocks into structured IR, by following their merge annotations rather than their order."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import ClassVar, Generic

from loomc.dialects import arith
from loomc.frontends.graphs.blocks import B, Dominators
from loomc.frontends.typed.body import Body
from loomc.frontends.typed.terms import Term
from loomc.ir import BOOL, Type, Value
from loomc.support.diagnostics import CompileError, Note
from loomc.support.stack import recursive


@dataclass
class _Switch(Generic[B]):
    merge: B
    #: Whether a case has left the loop around it, once there is one that may.
    flag: Value | None = None


@dataclass(frozen=True)
class _Exits(Generic[B]):
    """The blocks that the code being built may branch to without going on there."""

    #: Where reaching the end of the region leads.
    end: B | None
    #: The header of the innermost loop, if its body is being built.
    loop: B | None = None
    #: The innermost switch, unless a loop is nearer.
    switch: _Switch[B] | None = None
    #: The header of the loop whose continue construct is being built, outside any selection.
    repeating: B | None = None

    def jumps_to(self, block: B) -> bool:
        """Whether it takes a `break` or a `continue` to get there."""
        leaves_loop = self.loop is not None and block in (self.loop.merge, self.loop.continuing)
        return block is not self.end and (leaves_loop or (self.switch is not None and block is self.switch.merge))


class Structurizer(ABC, Generic[B]):
    """Phis, and values that are used outside their region, go through variables, which `build-ssa` removes."""

    #: What the source calls its merge annotations.
    MERGES: ClassVar[str]

    def __init__(self, body: Body, dominators: Dominators[B]) -> None:
        self.b, self.dominators = body, dominators
        self._slots: dict[object, Value] = {}
        self._visited: set[B] = set()

    @abstractmethod
    def instructions(self, block: B) -> Value | None:
        """Build them. Returns the operand of the block's terminator, if that has one."""

    @abstractmethod
    def incoming(self, source: B, target: B) -> Iterable[tuple[object, Value]]:
        """The key of each phi of a block, and its value when control comes from another."""

    def build(self) -> None:
        self._run(self.dominators.order[0], _Exits(None))
        self.b.finish()

    def phi(self, key: object, type_: Type) -> Value:
        return self.b.ir.load(self._slot(key, type_))

    def visible(self, value: Value) -> Value:
        """The same value, where the code is being built."""
        ir = self.b.ir
        if value.op is None or value.op.block.is_ancestor(ir.block):
            return value
        if value not in self._slots:
            slot = self._slot(value, value.type)
            with ir.inside(value.op.block, value.op.following):
                ir.store(slot, value)
        return ir.load(self._slots[value])

    def _slot(self, key: object, type_: Type) -> Value:
        if key not in self._slots:
            ir = self.b.ir
            with ir.at_top():
                self._slots[key] = ir.var(ir.zero(type_))
        return self._slots[key]

    def _edge(self, source: B, target: B, condition: Value | None = None, truth: bool = True) -> None:
        """Set the phis of a target, which does no harm if control then goes elsewhere.

        A phi that takes the `condition` which leads there gets a constant, as `&&` and `||` have in the IR.
        """
        for key, value in self.incoming(source, target):
            ir = self.b.ir
            ir.store(self._slot(key, value.type), ir.constant(BOOL, truth) if value is condition else value)

    def _unstructured(self, block: B) -> CompileError:
        problem = f"the block '{block.label}' is reached in a way that is not structured"
        return CompileError(problem, block.span, f"paths may meet only at a block that {self.MERGES} names")

    @recursive
    def _run(self, block: B | None, exits: _Exits[B], entering: bool = False) -> Term | None:
        """Build from a block up to an exit. In a continue construct, gives the condition to leave the loop on."""
        b = self.b
        while block is not None and b.reachable:
            if not entering:
                if block is exits.end:
                    break
                if exits.jumps_to(block):
                    self._jump(block, exits)
                    break
                if block.continuing and block not in self._visited:
                    self._loop(block)
                    block = block.merge
                    continue
            if block in self._visited:
                raise self._unstructured(block)
            self._visited.add(block)
            entering, targets = False, list(dict.fromkeys(block.targets or ()))
            operand = self.instructions(block)
            b.span = block.end_span
            if not targets:
                if exits.repeating:
                    raise CompileError("a loop's continue target cannot return", block.end_span)
                b.return_([operand] if operand else [])
            elif operand and block.cases is not None:
                block = self._switch(block, operand, exits)
            elif not operand or len(targets) == 1:
                self._edge(block, targets[0])
                block = targets[0]
            elif exits.repeating and set(targets) == {exits.repeating, exits.repeating.merge}:
                for target in targets:
                    self._edge(block, target)
                return b.unary("!", operand) if targets[0] is exits.repeating else operand
            else:
                block = self._branch(block, operand, targets, exits)
        return None

    def _jump(self, target: B, exits: _Exits[B]) -> None:
        b, switch = self.b, exits.switch
        if exits.loop and target is exits.loop.continuing:
            b.continue_()
            return
        if switch and target is not switch.merge:
            switch.flag = self._slot(("leaves", switch.merge), BOOL)
            b.ir.store(switch.flag, b.ir.constant(BOOL, True))
        b.break_()

    def _branch(self, block: B, condition: Value, targets: list[B], exits: _Exits[B]) -> B | None:
        """Build a conditional branch, and return the block at which its paths go on together."""
        if isinstance(condition.op, arith.Not):
            condition, targets = condition.op.args[0], targets[::-1]

        def follow(target: B, within: _Exits[B]) -> None:
            self._edge(block, target, condition, target is targets[0])
            self._run(target, within)

        merge = None if block.continuing else block.merge
        staying = [each for each in targets if not exits.jumps_to(each)]
        if merge is None and len(staying) == 1:
            self.b.branch(condition, *(None if each in staying else partial(follow, each, exits) for each in targets))
            self._edge(block, staying[0])
            return staying[0]
        inner = replace(exits, end=merge or exits.end, repeating=None)
        self.b.branch(condition, *(partial(follow, each, inner) for each in targets))
        return merge

    def _loop(self, header: B) -> None:
        if header.merge in (header, header.continuing):
            problem = "a loop's merge must differ from its header and its continue target"
            raise CompileError(problem, header.span, Note("the loop", header.end_span))

        def body() -> None:
            self._run(header, _Exits(header.continuing, header), entering=True)

        self.b.span = header.span
        repeat = partial(self._run, header.continuing, _Exits(header, repeating=header))
        self.b.loop(body, None if header.continuing is header else repeat, 1 if header.nounroll else None)

    def _switch(self, header: B, selector: Value, exits: _Exits[B]) -> B:
        """Cases that fall through become one case, in which each runs if it or an earlier one was chosen."""
        assert header.targets and header.merge and header.cases is not None
        b, default, switch = self.b, header.targets[0], _Switch(header.merge)
        inner = _Exits(header.merge, exits.loop, switch)
        values: dict[B, list[int]] = {target: [] for target in header.targets}
        for value, target in zip(header.cases, header.targets[1:], strict=True):
            values[target].append(value)
        for target in values:
            self._edge(header, target)

        def is_among(cases: Iterable[B]) -> Value:
            tests = [b.ir.op(arith.Eq, selector, value) for case in cases for value in values[case]]
            return b.ir.reduce(arith.Or, tests or [b.ir.zero(BOOL)])

        def build(chain: Sequence[B]) -> None:
            entered = b.ir.zero(BOOL)
            for case, following in pairwise(chain):
                others = (each for each in chain if each is not default)
                chosen = b.ir.op(arith.Not, is_among(others)) if case is default else is_among([case])
                entered = b.ir.op(arith.Or, entered, chosen)
                b.branch(entered, partial(self._run, case, replace(inner, end=following)))
            self._run(chain[-1], inner)

        cases = [
            (None if default in chain else [value for case in chain for value in values[case]], partial(build, chain))
            for chain in self._chains(header, list(values), inner)
        ]
        b.switch(selector, cases)
        if (flag := switch.flag) and exits.loop and (merge := exits.loop.merge):

            def leave() -> None:
                b.ir.store(flag, b.ir.zero(BOOL))
                self._jump(merge, exits)

            b.branch(b.ir.load(flag), leave)
        return header.merge

    def _chains(self, header: B, targets: list[B], exits: _Exits[B]) -> list[list[B]]:
        """The targets of a switch, in runs of which each falls through to the next."""
        cases = {each: None for each in targets if each is not exits.end and not exits.jumps_to(each)}
        dominators, following = self.dominators, dict[B, B]()
        for case in cases:
            for source in dominators.predecessors[case]:
                if source is not header and dominators.dominates(header, source):
                    while dominators.parents[source] is not header:
                        source = dominators.parents[source]
                    if source is not case and source in cases:
                        following[source] = case
        entered = set(following.values())
        chains = [[each] for each in targets if each not in entered]
        for chain in chains:
            while chain[-1] in following:
                chain.append(following.pop(chain[-1]))
        if following:
            raise self._unstructured(next(iter(following)))
        return chains
