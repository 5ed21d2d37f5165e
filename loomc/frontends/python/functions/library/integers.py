"""Functions of integers, signed or unsigned, of either width."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from loomc.frontends.python.surface import intrinsic

_u64: Callable[[int], int] = intrinsic("u64")


def sign(n: int) -> int:
    return n - n - 1 if n < 0 else min(n, 1)


def gcd(a: int, b: int) -> int:
    while b != 0:
        a, b = b, a % b
    return abs(a)


def lcm(a: int, b: int) -> int:
    return a if a == 0 else abs(a) // gcd(a, b) * abs(b)


def isqrt(n: int, estimate: int) -> int:
    """`estimate` has the digits of an f32. Newton's step doubles them, and never ends below the root."""
    root = (estimate + 1 + n // (estimate + 1)) // 2
    while root > 0 and root > n // root:
        root -= 1
    return root


def power(base: int, exponent: int, one: int) -> int:
    """Only 1 and -1 come with a negative exponent, and for them its parity is all that counts."""
    product = one
    rest = exponent & 1 if exponent < 0 else exponent
    while rest != 0:
        if rest & 1:
            product *= base
        base *= base
        rest >>= 1
    return product


def falling_factorial(n: int, k: int) -> int:
    """The product of `k` factors from `n` downwards, or 0 if that does not fit."""
    product = n - n + 1
    while k > 0 and product > 0:
        product = _checked_product(product, n)
        n, k = n - 1, k - 1
    return product


def binomial(n: int, k: int) -> int:
    """For `k` up to `n`, or 0 if it does not fit."""
    k = min(k, n - k)
    product, done = n - n + 1, n - n
    while done < k and product > 0:
        done += 1
        common = gcd(product, done)
        product = _checked_product(product // common, (n - k + done) // (done // common))
    return product


def _checked_product(a: int, b: int) -> int:
    return a * b if b <= np.iinfo(a).max // a else 0


def round_decimal(n: int, places: int) -> int:
    step = n - n + 1
    while places < 0:
        if step > np.iinfo(n).max // 10:
            return n - n
        step, places = step * 10, places + 1
    whole, rest = divmod(n, step)
    rises = rest > step - rest or (rest == step - rest and whole & 1 == 1)
    return (whole + 1 if rises else whole) * step


def modular_power(base: int, exponent: int, modulus: int) -> int:
    """`base` is a remainder of `modulus` already. The result has the bits of one too, as a u64."""
    size, times = _magnitude(modulus), _magnitude(exponent)
    square = _u64(base) + size if base < 0 else _u64(base)
    if exponent < 0:
        square = _modular_inverse(square, size)
    product = 1 % size
    while times != 0:
        if times & 1:
            product = _modular_product(product, square, size)
        square = _modular_product(square, square, size)
        times >>= 1
    return product - size if modulus < 0 and product != 0 else product


def _magnitude(n: int) -> int:
    return 0 - _u64(n) if n < 0 else _u64(n)


def _modular_product(a: int, b: int, modulus: int) -> int:
    if modulus <= 1 << 32:
        return a * b % modulus
    product = _u64(0)
    while b != 0:
        if b & 1:
            product = _modular_sum(product, a, modulus)
        a = _modular_sum(a, a, modulus)
        b >>= 1
    return product


def _modular_sum(a: int, b: int, modulus: int) -> int:
    return a + b if a < modulus - b else a - (modulus - b)


def _modular_inverse(a: int, modulus: int) -> int:
    """The extended Euclidean algorithm. Its coefficients alternate in sign, so only their sizes are kept."""
    b, coefficient, following, negative = modulus, _u64(1), _u64(0), False
    while b != 0:
        coefficient, following, negative = following, coefficient + a // b * following, not negative
        a, b = b, a % b
    return (modulus - coefficient if negative else coefficient) % modulus
