"""WGSL's alias analysis: a function may not reach memory that it writes by two names."""

from __future__ import annotations

from collections.abc import Iterable

from loomc.dialects import loom
from loomc.ir import Op, Pointer, Value
from loomc.support.diagnostics import Report

#: Each global and parameter that a function reaches, and whether it writes there.
_Reach = dict[Value, bool]


def check_aliasing(callees_first: Iterable[loom.FuncOp], report: Report) -> None:
    functions = {function.symbol: function for function in callees_first}
    if not any(isinstance(param.type, Pointer) for each in functions.values() for param in each.body.params):
        return
    reaches: dict[str, _Reach] = {}
    for symbol, function in functions.items():
        reach = reaches[symbol] = {}
        for op in function.body.walk():
            if isinstance(op, loom.CallOp) and op.callee in reaches:
                touched = _through_call(op, functions[op.callee], reaches[op.callee], report)
            else:
                touched = [(loom.root_of(each), each in op.pointers_written()) for each in op.pointers()]
            for root, written in touched:
                if not isinstance(root.op, loom.VarOp) and not loom.is_handle(root):
                    reach[root] = reach.get(root, False) or written


def _through_call(call: Op, callee: loom.FuncOp, reach: _Reach, report: Report) -> list[tuple[Value, bool]]:
    arguments = dict(zip(callee.body.params, call.args, strict=True))
    touched: _Reach = {}
    for name, written in reach.items():
        root = loom.root_of(arguments.get(name, name))
        if root in touched and (written or touched[root]):
            label = root.op.symbol if isinstance(root.op, loom.GlobalOp) else root.label
            what = f"'{label}'" if label else "one variable"
            report.violation(f"'{callee.symbol}' would reach {what} by two names, and it writes to one", call.span)
        touched[root] = touched.get(root, False) or written
    return list(touched.items())
