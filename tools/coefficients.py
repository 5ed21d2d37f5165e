"""Write the constants and polynomials of the f64 functions, or of those for f32.

python -m tools.coefficients > loomc/driver/f64/coefficients.wgsl
python -m tools.coefficients --f32 > loomc/driver/f32/coefficients.wgsl
"""

from __future__ import annotations

import sys
from collections.abc import Callable

import mpmath
from mpmath import mpf

Function = Callable[[mpf], mpf]

DIGIT_BITS = 24
#: Enough digits of 2 / pi for the largest double, after zeros for the smallest argument that needs them.
LEADING_ZEROS, DIGITS = 3, 50


def literal(value: mpf, scalar: str = "f64") -> str:
    return float(value).hex() + "lf" if scalar == "f64" else f"{float(value):.9e}f"


def pair(value: mpf) -> str:
    return f"Pair({literal(value)}, {literal(value - float(value))})"


def pieces(name: str, value: mpf, widths: list[int], scalar: str = "f64") -> list[str]:
    """A constant as a sum of short numbers, whose products with a small integer are exact."""
    lines = []
    for index, width in enumerate(widths):
        with mpmath.workprec(width):
            piece = +value
        lines.append(f"const {name}_{index} = {literal(piece, scalar)};")
        value -= piece
    return lines


def series(term: Callable[[int], mpf]) -> Callable[[mpf], mpf]:
    taylor = [term(n) for n in range(60)]
    return lambda x: mpmath.fsum(each * x**n for n, each in enumerate(taylor))


def erf_rest(x: mpf) -> mpf:
    return mpmath.erf(mpmath.sqrt(x)) / mpmath.sqrt(x) - 1


def erfc_rest(t: mpf) -> mpf:
    x = 4 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mpmath.exp(x * x) * mpmath.erfc(x) - 1


def polynomial(name: str, meaning: str, function: Function, low: mpf, high: mpf, terms: int) -> list[str]:
    """Interpolation at Chebyshev's nodes, which is within a small factor of the best fit of its degree."""
    nodes = [(low + high) / 2 + (high - low) / 2 * mpmath.cospi(mpf(2 * k + 1) / (2 * terms)) for k in range(terms)]
    powers = mpmath.matrix([[x**n for n in range(terms)] for x in nodes])
    return horner(name, meaning, list(mpmath.lu_solve(powers, mpmath.matrix([function(x) for x in nodes]))), "f64")


def horner(name: str, meaning: str, coefficients: list[mpf], scalar: str) -> list[str]:
    highest, *others = reversed(coefficients)
    steps = [f"  p = fma(p, x, {literal(each, scalar)});" for each in others]
    return [
        "",
        f"// {meaning}",
        f"fn {name}(x: {scalar}) -> {scalar} {{",
        f"  var p = {literal(highest, scalar)};",
        *steps,
        "  return p;",
        "}",
    ]


@mpmath.workprec(1400)
def text() -> str:
    ln2, pi, factorial = mpmath.ln2 + 0, mpmath.pi + 0, mpmath.factorial
    digits = [0] * LEADING_ZEROS + [int(2 / pi * 2 ** (DIGIT_BITS * (n + 1))) % 2**DIGIT_BITS for n in range(DIGITS)]
    rows = [", ".join(f"0x{each:06x}" for each in digits[at : at + 9]) for at in range(0, len(digits), 9)]
    named = {"LN2": ln2, "LOG2_E": 1 / ln2, "HALF_PI": pi / 2, "TWO_THIRDS": mpf(2) / 3, "TWO_FIFTHS": mpf(2) / 5}
    lines = [
        "// Written by tools/coefficients.py.",
        "",
        *(f"const {name} = {pair(value)};" for name, value in named.items()),
        f"const TWO_OVER_PI = {literal(2 / pi)};",
        *pieces("LN2", ln2, [40, 53]),
        *pieces("HALF_PI", pi / 2, [33, 33, 33, 53]),
        *pieces("FUSED_HALF_PI", pi / 2, [53, 33, 53]),
        "",
        "// atan(k / 4)",
        "const ARCTANGENTS = array(",
        *(f"  {pair(mpmath.atan(mpf(k) / 4))}," for k in range(5)),
        ");",
        "",
        f"// 2 / pi in base 2^{DIGIT_BITS}, with {LEADING_ZEROS} zeros before the point.",
        f"const TWO_OVER_PI_DIGITS = array<u32, {len(digits)}>(",
        *(f"  {row}," for row in rows),
        ");",
    ]
    # Each range has a little room for the rounding of the reduction.
    r, angle, s = ln2 / 2 * 1.001, (pi / 4 * 1.001) ** 2, (3 - 2 * mpmath.sqrt(2)) ** 2 * 1.001
    # fmt: off
    fits = [
        ("exp_rest", "(e^x - 1 - x) / x^2", series(lambda n: 1 / factorial(n + 2)), -r, r, 11),
        ("sin_rest", "(sin r - r) / r^3, for x = r^2",
         series(lambda n: (-1) ** (n + 1) / factorial(2 * n + 3)), 0, angle, 7),
        ("cos_rest", "(cos r - 1 + r^2 / 2) / r^4, for x = r^2",
         series(lambda n: (-1) ** n / factorial(2 * n + 4)), 0, angle, 6),
        ("log_rest", "(2 atanh s - 2 s) / s^3, for x = s^2", series(lambda n: mpf(2) / (2 * n + 3)), 0, s, 8),
        ("log_far_rest", "The same series from its term in s^7 on, over s^7",
         series(lambda n: mpf(2) / (2 * n + 7)), 0, s, 8),
        ("atan_rest", "(atan u - u) / u^3, for x = u^2",
         series(lambda n: mpf(-1) ** (n + 1) / (2 * n + 3)), 0, 1.001 / mpf(64), 7),
        ("erf_rest", "erf(z) / z - 1, for x = z^2", erf_rest, 0, mpf(1) / 4, 10),
        ("erfc_rest", "(1 + 2 z) e^(z^2) erfc(z) - 1, for x = (z - 4) / (z + 4)",
         erfc_rest, mpf(-7) / 9, mpf(7) / 9, 24),
    ]
    # fmt: on
    with mpmath.workprec(300):
        lines += [line for fit in fits for line in polynomial(*fit)]
    return "\n".join(lines) + "\n"


def single(value: mpf) -> mpf:
    with mpmath.workprec(24):
        return +value


def fitted(name: str, meaning: str, rest: Function, weight: Function, low: float, high: float, terms: int) -> list[str]:
    """The f32 polynomial whose error times a weight is about the least, by Lawson's reweighted least squares.

    Coefficients are rounded one at a time from the lowest, and the later ones make up for that.
    """
    nodes = [(low + high) / 2 + (high - low) / 2 * mpmath.cospi(mpf(2 * k + 1) / 128) for k in range(64)]
    rows = [[weight(x) * x**n for n in range(terms)] for x in nodes]
    wanted, shares = [weight(x) * rest(x) for x in nodes], [mpf(1)] * len(nodes)
    found: list[mpf] = []
    while len(found) < terms:
        for _ in range(1 if found else 8):
            columns = list(zip(*rows, strict=True))
            weighted = [[share * each for share, each in zip(shares, column, strict=True)] for column in columns]
            normal = mpmath.matrix([[mpmath.fdot(row, column) for column in columns] for row in weighted])
            best = list(mpmath.lu_solve(normal, mpmath.matrix([mpmath.fdot(row, wanted) for row in weighted])))
            errors = [abs(mpmath.fdot(row, best) - each) for row, each in zip(rows, wanted, strict=True)]
            shares = [share * error / max(errors) for share, error in zip(shares, errors, strict=True)]
        found.append(single(best[0]))
        wanted = [each - row[0] * found[-1] for row, each in zip(rows, wanted, strict=True)]
        rows = [row[1:] for row in rows]
    return horner(name, meaning, found, "f32")


def odd_fit(name: str, function: Function, limit: float, terms: int) -> list[str]:
    """For a function that starts as r + r^3, by its relative error."""

    def ratio(x: mpf) -> mpf:
        return function(mpmath.sqrt(x)) / mpmath.sqrt(x)

    meaning = f"({name} r - r) / r^3, for x = r^2"
    return fitted(f"{name}_rest", meaning, lambda x: (ratio(x) - 1) / x, lambda x: x / ratio(x), 0, limit**2, terms)


def even_fit(name: str, function: Function, limit: float, terms: int) -> list[str]:
    """For one that starts as 1 + r^2."""
    meaning = f"({name} r - 1) / r^2, for x = r^2"
    return fitted(
        f"{name}_rest", meaning, lambda x: (function(mpmath.sqrt(x)) - 1) / x, lambda x: x, 0, limit**2, terms
    )


@mpmath.workprec(300)
def f32_text() -> str:
    ln2, pi, sqrt, erfc = mpmath.ln2 + 0, mpmath.pi + 0, mpmath.sqrt, mpmath.erfc
    words = [f"0x{int(2 / pi * 2 ** (32 * n)) % 2**32:08x}" for n in range(8)]
    cubic = 2 / ln2 / 3
    named = {"LN2": ln2, "LOG2_E": 1 / ln2, "HALF_PI": pi / 2, "CUBIC": cubic}
    lines = [
        "// Written by tools/coefficients.py.",
        "",
        *(
            f"const {name} = Pair({literal(single(value), 'f32')}, {literal(single(value - single(value)), 'f32')});"
            for name, value in named.items()
        ),
        f"const TWO_OVER_PI = {literal(2 / pi, 'f32')};",
        *pieces("LN2", ln2, [15, 24], "f32"),
        *pieces("HALF_PI", pi / 2, [24, 24, 24], "f32"),
        "",
        "// 2 / pi in base 2^32, from each of its first digits on. The very first is the zero before the point.",
        *(f"const TWO_OVER_PI_WORDS_{n} = vec4u({', '.join(words[n : n + 4])});" for n in range(5)),
    ]

    def scaled_erfc(t: mpf) -> mpf:
        z = 2 * (1 + t) / (1 - t)
        return (1 + 2 * z) * mpmath.exp(z * z) * erfc(z)

    # Each range has a little room for the rounding of the reduction.
    # fmt: off
    fits: list[tuple[str, str, Function, Function, float, float, int]] = [
        ("exp_rest", "(e^x - 1 - x) / x^2", lambda x: (mpmath.expm1(x) - x) / x**2, abs, -0.35, 0.35, 6),
        ("exp2_rest", "(2^x - 1) / x", lambda x: (2**x - 1) / x, lambda x: abs(x) / 2**x, -0.501, 0.501, 6),
        ("log_rest", "(log(1 + x) - x) / x^2", lambda x: (mpmath.log1p(x) - x) / x**2, abs, -0.251, 0.501, 9),
        ("log2_rest", "The same over ln 2", lambda x: (mpmath.log1p(x) - x) / x**2 / ln2, abs, -0.293, 0.415, 9),
        ("atanh_rest", "(2 (atanh s - s) / ln 2 - CUBIC s^3) / s^5, for x = s^2",
         lambda x: (2 * (mpmath.atanh(sqrt(x)) / sqrt(x) - 1) / ln2 / x - cubic) / x, lambda x: x * x, 0, 0.0295, 3),
        ("erf_rest", "erf(z) / z - 1, for x = z^2", erf_rest, lambda x: 1 / (1 + erf_rest(x)), 0, 1, 7),
        ("erfc_exponent", "log2(erfc z) / z + 1, for x = z - 1",
         lambda x: mpmath.log(erfc(x + 1), 2) / (x + 1) + 1, lambda x: (x + 1) * erfc(x + 1), 0, 3, 7),
        ("erfc_rest", "(1 + 2 z) e^(z^2) erfc(z) - 1, for x = (z - 2) / (z + 2)",
         lambda t: scaled_erfc(t) - 1, lambda t: 1 / scaled_erfc(t), -1, 0.67, 10),
    ]
    # fmt: on
    lines += [line for fit in fits for line in fitted(*fit)]
    odd = {"sin": (0.8, 3), "tan": (0.8, 6), "asin": (0.5625, 6), "atan": (1, 8), "sinh": (1, 4), "tanh": (0.7, 5)}
    lines += [line for name, fit in odd.items() for line in odd_fit(name, getattr(mpmath, name), *fit)]
    lines += even_fit("cos", mpmath.cos, 0.8, 4) + even_fit("cosh", mpmath.cosh, 1, 4)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(f32_text() if "--f32" in sys.argv[1:] else text(), end="")
