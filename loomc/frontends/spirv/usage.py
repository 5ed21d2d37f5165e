"""Which variables each function may read and write."""

from __future__ import annotations

from collections import defaultdict

from loomc.frontends.spirv.binary import Instruction
from loomc.frontends.spirv.declarations import Declarations
from loomc.support.reachability import reachable

_DERIVED = ("AccessChain", "InBoundsAccessChain", "CopyObject")
_READS = ("Load", "ArrayLength", "AtomicLoad", "ImageTexelPointer")
#: Where a pointer is passed on, assume the worst. `modf` and `frexp` write through theirs.
_PASSES_ON = ("FunctionCall", "Select", "Phi", "GLSL.Modf", "GLSL.Frexp")


class Usage:
    def __init__(self, declared: Declarations) -> None:
        self._declared = declared
        #: For each variable, the ids that it starts as or that are stored in it whole. Any other write adds a 0.
        self.stored: defaultdict[int, set[int]] = defaultdict(set)
        #: The device features that the atomics need. One capability covers buffers and workgroup memory.
        self.features: set[str] = set()
        self._callees: defaultdict[int, list[int]] = defaultdict(list)
        self._touched: defaultdict[int, dict[int, bool]] = defaultdict(dict)
        self._roots: dict[int, int] = {}
        for variable in declared.globals.values():
            self._note(0, variable.declaration)
        for function, instructions in declared.binary.functions.items():
            for each in instructions:
                with each:
                    self._note(function, each)

    def _note(self, function: int, each: Instruction) -> None:
        name, operands, roots = each.name, each.operands, self._roots
        read: tuple[int, ...] = ()
        written: tuple[int, ...] = ()
        if name.startswith("Atomic"):
            self._atomic(operands[0])
        if name == "Variable":
            roots[each.id] = each.id
            self.stored[each.id].update(operands[1:])
        elif name in _DERIVED and operands[0] in roots:
            roots[each.id] = roots[operands[0]]
        elif name in _READS:
            read = operands[:1]
        elif name in ("Store", "CopyMemory") or name.startswith("Atomic"):
            written, read = operands[:1], operands[1:2]
        elif name in _PASSES_ON:
            written = operands
            self._callees[function] += operands[: name == "FunctionCall"]
        touched = self._touched[function]
        for pointer in filter(roots.__contains__, read):
            touched.setdefault(roots[pointer], False)
        for pointer in filter(roots.__contains__, written):
            touched[roots[pointer]] = True
            self.stored[roots[pointer]].add(operands[1] if name == "Store" and roots[pointer] == pointer else 0)

    def _atomic(self, pointer: int) -> None:
        held = self._declared.type(self._declared.binary.definitions[pointer].type)
        if name := {"i64": "int64_atomics", "u64": "int64_atomics", "f32": "f32_atomics"}.get(held.parts[0].name):
            self.features.add("workgroup_" * (held.space == "workgroup") + name)

    def globals_of(self, entry: int) -> dict[int, bool]:
        """Those that a function and its callees use, and whether they may write there."""
        used: dict[int, bool] = {}
        for function in reachable([entry], self._callees.__getitem__):
            for variable, written in self._touched[function].items():
                if variable in self._declared.globals:
                    used[variable] = written or used.get(variable, False)
        return used
