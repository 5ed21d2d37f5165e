"""Determinants and inverses for Python and .flow, whatever the range of the elements.

Cofactors are quick, and serve unless their products leave the range or cancel. Any other matrix is scaled by powers of
two, and goes through Gaussian elimination. That treats columns as rows, which transposes both a matrix and its inverse.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce

from loomc.dialects import arith
from loomc.dialects.arith import Abs, Add, And, Div, Eq, Exponent, Ldexp, Le, Lt, Mantissa, Max, Mul, Neg, Select, Sub
from loomc.frontends.typed.body import Body
from loomc.frontends.typed.builtins.numeric import minors, square_parts
from loomc.frontends.typed.terms import Const, Term
from loomc.ir import F32, HALVES, scalar_of

Rows = list[list[Term]]

#: Cofactors may lose this many bits by cancelling.
_LOST_BITS = 8
#: By width, the exponents of the largest element that they take, and of the least number that underflow cannot spoil.
_RANGES = {32: (24, -100), 64: (200, -960)}
#: It stands for the exponent of a zero, and is far below any other.
_NO_EXPONENT = -5000


def determinant(b: Body, m: Term) -> Term:
    return _either_way(b, m, "determinant", _determinant_by_cofactors, _determinant_by_elimination)


def inverse(b: Body, m: Term) -> Term:
    return _either_way(b, m, "inverse", _inverse_by_cofactors, _inverse_by_elimination)


def _either_way(
    b: Body, m: Term, name: str, quick: Callable[[Body, Rows], Term], careful: Callable[[Body, Rows], Term]
) -> Term:
    if m.type.scalar in HALVES:
        return b.cast(_either_way(b, b.cast(m, F32), name, quick, careful), scalar_of(m.type))
    rows = square_parts(b, m, name)
    if isinstance(m, Const):
        return careful(b, rows)
    return b.choose(_suits_cofactors(b, rows), partial(quick, b, rows), partial(careful, b, rows))


def _largest(b: Body, terms: Iterable[Term]) -> Term:
    return reduce(partial(b.op, Max), terms)


# Cofactors


def _determinant_by_cofactors(b: Body, rows: Rows) -> Term:
    every = tuple(range(len(rows)))
    return minors(b, rows)(every, every)


def _inverse_by_cofactors(b: Body, rows: Rows) -> Term:
    minor, every = minors(b, rows), tuple(range(len(rows)))

    def cofactor(i: int, j: int) -> Term:
        size = minor(every[:i] + every[i + 1 :], every[:j] + every[j + 1 :])
        return b.op(Neg, size) if (i + j) % 2 else size

    return b.columns([b.op(Div, b.vector([cofactor(j, i) for j in every]), minor(every, every)) for i in every])


def _suits_cofactors(b: Body, rows: Rows) -> Term:
    """The permanent of the elements' sizes is what the determinant would be if nothing cancelled."""
    sizes, every = [[b.op(Abs, x) for x in row] for row in rows], tuple(range(len(rows)))
    high, low = _RANGES[scalar_of(rows[0][0].type).bits]
    found, permanent = b.op(Abs, _determinant_by_cofactors(b, rows)), minors(b, sizes, signed=False)(every, every)
    is_small = b.op(Le, _largest(b, [x for row in sizes for x in row]), 2.0**high)
    # A product of two elements that has underflowed is still multiplied by the others of its term.
    is_normal = b.op(Le, 2.0 ** (low + high * (len(rows) - 2)), found)
    return b.op(And, b.op(And, is_small, is_normal), b.op(Le, permanent, b.op(Mul, found, 2.0**_LOST_BITS)))


# Elimination


def _exponent(b: Body, x: Term) -> Term:
    """It tests the mantissa, since a driver may take a subnormal number for zero."""
    return b.op(Select, b.op(Eq, b.op(Mantissa, x), 0), _NO_EXPONENT, b.op(Exponent, x))


def _balanced(b: Body, rows: Rows) -> tuple[Rows, list[Term], list[Term]]:
    """The matrix with the largest element of each row and column near 1, and the powers of two that they have lost."""
    exponents = [[_exponent(b, x) for x in row] for row in rows]
    of_columns = [_largest(b, column) for column in zip(*exponents, strict=True)]
    of_rows = [_largest(b, map(partial(b.op, Sub), row, of_columns)) for row in exponents]
    return _scaled(b, rows, of_rows, of_columns), of_rows, of_columns


def _scaled(b: Body, rows: Rows, of_rows: Sequence[Term], of_columns: Sequence[Term]) -> Rows:
    """Each element over 2 to the power of its row's exponent and its column's."""
    return [
        [b.op(Ldexp, x, b.op(Neg, b.op(Add, i, j))) for x, j in zip(row, of_columns, strict=True)]
        for row, i in zip(rows, of_rows, strict=True)
    ]


def _eliminate(b: Body, rows: Rows) -> tuple[Term, list[Term]]:
    """Makes the rows triangular in place, by Bareiss's method with partial pivoting, which is exact on small integers.

    Each step leaves out its pivot's exponent, so that nothing grows. It returns whether the number of swaps is odd, and
    those exponents.
    """
    swaps, exponents, previous = [], [], None
    for k in range(len(rows) - 1):
        below = range(k + 1, len(rows))
        for i in below:
            swaps.append(b.op(Lt, b.op(Abs, rows[k][k]), b.op(Abs, rows[i][k])))
            for j in range(k, len(rows[k])):
                x, y = rows[k][j], rows[i][j]
                rows[k][j], rows[i][j] = b.op(Select, swaps[-1], y, x), b.op(Select, swaps[-1], x, y)
        pivot, exponent = b.op(Mantissa, rows[k][k]), b.op(Exponent, rows[k][k])
        for i in below:
            factor = b.op(Ldexp, rows[i][k], b.op(Neg, exponent))
            for j in range(k + 1, len(rows[k])):
                x = b.op(Sub, b.op(Mul, pivot, rows[i][j]), b.op(Mul, factor, rows[k][j]))
                rows[i][j] = x if previous is None else b.op(Div, x, previous)
        previous = b.op(Select, b.op(Eq, pivot, 0), 1, pivot)
        exponents.append(exponent)
    return reduce(partial(b.op, arith.Xor), swaps), exponents


def _determinant_by_elimination(b: Body, given: Rows) -> Term:
    rows, of_rows, of_columns = _balanced(b, given)
    is_odd, exponents = _eliminate(b, rows)
    signed = b.op(Select, is_odd, b.op(Sub, 0, rows[-1][-1]), rows[-1][-1])
    found = b.op(Ldexp, signed, b.total([*of_rows, *of_columns, *exponents]))
    if b.program.differentiates:
        # The elimination loses the gradient where a pivot is zero.
        plain = _determinant_by_cofactors(b, given)
        return b.op(Select, b.op(And, b.op(Eq, found, 0), b.op(Eq, plain, 0)), plain, found)
    return found


def _inverse_by_elimination(b: Body, given: Rows) -> Term:
    rows, of_rows, of_columns = _balanced(b, given)
    scalar, every = scalar_of(given[0][0].type), range(len(rows))
    rows = [[*row, b.vector([Const(scalar, float(i == j)) for j in every])] for i, row in enumerate(rows)]
    _eliminate(b, rows)
    solved: dict[int, Term] = {}
    for i in reversed(every):
        rest = reduce(partial(b.op, Sub), [b.op(Mul, rows[i][j], x) for j, x in solved.items()], rows[i][-1])
        solved[i] = b.op(Div, rest, rows[i][i])
    return b.columns([b.vector(row) for row in _scaled(b, [b.parts(solved[i]) for i in every], of_columns, of_rows)])
