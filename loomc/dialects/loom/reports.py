"""The ops that tell the host of an invocation's values."""

from __future__ import annotations

from string import Formatter

from loomc.ir import U32, Observable, Op, Property, traits_def, types_of, vector
from loomc.support import logs


def place_of(op: Op) -> tuple[str, int, int]:
    """An op's file, line and column."""
    return (op.span.source.name, *op.span.source.position(op.span.start)) if op.span else ("", 0, 0)


class ReportOp(Op):
    """Has the host print a message at its next wait, or with `fails`, raise it as an `AssertionError`.

    Its operands are the invocation's global id, and then the words of the values that fill in the message. One that
    `fails` counts as a `require` whose operand is false. An invocation that has failed reports nothing more.
    """

    name = "loom.report"
    traits = traits_def(Observable())
    #: As for `str.format`, with a field for each type that it `holds`.
    message: Property[str] = Property(str, positional=True)
    holds: Property[tuple[str, ...]] = Property(tuple, ())
    fails: Property[bool] = Property(bool, False)

    def check(self) -> None:
        is_known = len(self.holds) <= logs.MOST_VALUES and set(self.holds) <= logs.CODES.keys()
        self.expect(is_known, f"needs at most {logs.MOST_VALUES} types, from {', '.join(logs.CODES)}")
        try:
            fields = sum(field is not None for _, field, _, _ in Formatter().parse(self.message))
        except ValueError:
            fields = -1
        self.expect(fields == len(self.holds), "needs a message with one field for each type")
        self.expect_types([vector(U32, 3), *[U32] * logs.words_of(self.holds)], [])

    @property
    def failure(self) -> tuple[str, str, str, int, int, tuple[str, ...]]:
        return "AssertionError" * self.fails, self.message, *place_of(self), self.holds


class SubscriptOp(Op):
    """Says how the source wrote the access at its location: the indices, and then the extents of the array.

    It does nothing, and is only in builds for the reference device, which names a bad index with it.
    """

    name = "loom.subscript"
    traits = traits_def(Observable())
    array: Property[str] = Property(str, positional=True)
    indices: Property[int] = Property(int, positional=True)

    def check(self) -> None:
        is_whole = all(each.kind in "iu" and not each.count for each in types_of(self.args))
        self.expect(
            is_whole and 0 < 2 * self.indices <= len(self.args), "needs integers, with an extent for each index"
        )
        self.expect(not self.outputs, "has no results")
