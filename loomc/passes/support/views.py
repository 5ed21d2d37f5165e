"""Views of storage buffers as arrays of other types."""

from __future__ import annotations

from loomc.dialects import loom
from loomc.ir import Type, Value, array


class Views:
    def __init__(self, function: loom.FuncOp) -> None:
        made = [op for op in function.block.contents() if isinstance(op, loom.GlobalOp) and op.args]
        self._known: dict[tuple[Value, Type], Value] = {(op.args[0], op.result.type): op.result for op in made}

    def of(self, buffer: Value, element: Type) -> Value:
        held = loom.pointer_type(buffer).to(array(element))
        if (buffer, held) not in self._known:
            assert buffer.op is not None
            view = loom.GlobalOp((buffer,), (held,), buffer.op.props, (), buffer.op.span)
            buffer.op.block.insert(view, buffer.op.following)
            self._known[buffer, held] = view.result
        return self._known[buffer, held]
