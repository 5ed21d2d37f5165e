"""Write the constants and polynomials of the f64 functions, or those of the few for f32.

python -m tools.f64_coefficients > loomc/driver/f64/coefficients.wgsl
python -m tools.f64_coefficients --f32 > loomc/driver/f32/coefficients.wgsl
"""

from __future__ import annotations

import sys
from collections.abc import Callable

import mpmath
from mpmath import mpf

DIGIT_BITS = 24
#: Enough digits of 2 / pi for the largest double, after zeros for the smallest argument that needs them.
LEADING_ZEROS, DIGITS = 3, 50


def literal(value: mpf, scalar: str = "f64") -> str:
    return float(value).hex() + "lf" if scalar == "f64" else f"{float(value):.9e}f"


def pair(value: mpf) -> str:
    return f"Pair({literal(value)}, {literal(value - float(value))})"


def pieces(name: str, value: mpf, widths: list[int]) -> list[str]:
    """A constant as a sum of short numbers, whose products with a small integer are exact."""
    lines = []
    for index, width in enumerate(widths):
        with mpmath.workprec(width):
            piece = +value
        lines.append(f"const {name}_{index} = {literal(piece)};")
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


def polynomial(
    name: str, meaning: str, function: Callable[[mpf], mpf], low: mpf, high: mpf, terms: int, scalar: str = "f64"
) -> list[str]:
    """Interpolation at Chebyshev's nodes, which is within a small factor of the best fit of its degree."""
    nodes = [(low + high) / 2 + (high - low) / 2 * mpmath.cospi(mpf(2 * k + 1) / (2 * terms)) for k in range(terms)]
    powers = mpmath.matrix([[x**n for n in range(terms)] for x in nodes])
    highest, *others = reversed(list(mpmath.lu_solve(powers, mpmath.matrix([function(x) for x in nodes]))))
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
        "// Written by tools/f64_coefficients.py.",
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


@mpmath.workprec(300)
def f32_text() -> str:
    # fmt: off
    fits = [
        ("exp_rest", "(e^x - 1 - x) / x^2", series(lambda n: 1 / mpmath.factorial(n + 2)), mpf(-1), mpf(1), 8),
        ("log_rest", "(2 atanh s - 2 s) / s^3, for x = s^2", series(lambda n: mpf(2) / (2 * n + 3)), 0, mpf(1) / 9, 4),
        ("erf_rest", "erf(z) / z - 1, for x = z^2", erf_rest, 0, mpf(1), 7),
        ("erfc_rest", "(1 + 2 z) e^(z^2) erfc(z) - 1, for x = (z - 4) / (z + 4)",
         erfc_rest, mpf(-7) / 9, mpf(4) / 9, 10),
        ("atan_rest", "(atan u - u) / u^3, for x = u^2",
         lambda x: (mpmath.atan(mpmath.sqrt(x)) / mpmath.sqrt(x) - 1) / x, 0, mpf(1), 9),
    ]
    # fmt: on
    lines = [line for fit in fits for line in polynomial(*fit, "f32")]
    return "\n".join(["// Written by tools/f64_coefficients.py.", *lines]) + "\n"


if __name__ == "__main__":
    print(f32_text() if "--f32" in sys.argv[1:] else text(), end="")
