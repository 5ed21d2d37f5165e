"""Merges the stores with which both sides of a branch end."""

from __future__ import annotations

from loomc.analysis.affine import AffineAnalysis
from loomc.dialects import loom
from loomc.ir import Op
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.folding import FoldingBuilder, FoldingCloner
from loomc.passes.support.regions import backward_slice


class SinkStoresPass(FunctionPass):
    """If both blocks of an `if` end by storing to one place, the `if` gives the value and one store follows it. `jam`
    then need not predicate that store, and so `vectorize` can join its copies.

        if c: y[i] = a          ->      y[i] = a if c else b
        else: y[i] = b

    Results do not change.
    """

    name = "sink-stores"

    def run(self, function: loom.FuncOp) -> None:
        b = FoldingBuilder(function)
        for branch in reversed(function.body.find(loom.IfOp)):
            while len(ends := loom.yields(branch)) == 2 and len(stores := [*filter(None, map(_last_store, ends))]) == 2:
                pointer, value = stores[0].args
                needed = backward_slice([pointer], ends[0].block.contents())
                inner = {each for op in ends[0].block.contents() if not op.pure for each in op.outputs}
                if not _is_same_place(*stores) or any(not inner.isdisjoint(op.args) for op in needed):
                    break
                remark(stores[0], "merged with the store on the other side of the branch")
                b.after(branch)
                b.span, cloner = stores[0].span, FoldingCloner(b)
                cloner.run(needed)
                b.store(cloner.copies([pointer])[0], branch.add_result(value.type))
                for end, store in zip(ends, stores, strict=True):
                    end.set_args([*end.args, store.args[1]])
                    store.remove()


def _last_store(end: Op) -> Op | None:
    last = next((op for op in end.block.contents()[-2::-1] if not op.pure), None)
    is_plain = isinstance(last, loom.StoreOp) and not last.args[1].type.is_aggregate
    return last if last and is_plain and not any(step.inbounds for step in loom.path_of(last.args[0])) else None


def _is_same_place(one: Op, other: Op) -> bool:
    affine = AffineAnalysis()
    first, second = (
        (loom.root_of(op.args[0]), [affine.of(step.args[1]) for step in loom.path_of(op.args[0])])
        for op in (one, other)
    )
    return first == second
