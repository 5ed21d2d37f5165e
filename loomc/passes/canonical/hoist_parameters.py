"""Reads what the host passes once, at the top."""

from __future__ import annotations

from loomc.analysis.pressure import reads_parameter
from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir import Array, Value
from loomc.passes.support.base import FunctionPass


class HoistParametersPass(FunctionPass):
    """Replaces the loads of each member of a uniform buffer or the push constants, other than an array's element, by
    one at the top of the function. That costs a GPU nothing, and leaves the conditions and indices that use them
    pure. Results do not change.
    """

    name = "hoist-parameters"

    def run(self, function: loom.FuncOp) -> None:
        b = Builder(function)
        known: dict[tuple[object, ...], Value] = {}
        with b.at_top():
            top = b.anchor
        assert top is not None
        old = []
        for op in filter(reads_parameter, function.body.walk()):
            root, path = loom.root_of(op.args[0]), loom.path_of(op.args[0])
            wholes = [loom.pointee_of(step.args[0]) for step in path]
            indices = [step.args[1].constant for step in path]
            inbounds = all(index < whole.count for index, whole in zip(indices, wholes, strict=True))
            in_array = any(isinstance(each, Array) for each in wholes)
            if not inbounds or in_array or not isinstance(root.op, loom.GlobalOp):
                continue
            key = root, *indices
            if key not in known:
                b.before(top)
                b.span, pointer = op.span, root
                for index in indices:
                    pointer = b.access(pointer, index)
                known[key] = b.load(pointer)
            old.append((op, known[key]))
        for op, value in old:
            op.replace_with(value)
