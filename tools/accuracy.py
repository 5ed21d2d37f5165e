"""Measure the error of each float function against mpmath, in units in the last place.

python -m tools.accuracy [--type f32] [--points 100000] [--device vulkan] [--jobs 2] [FUNCTION...]
"""

from __future__ import annotations

import argparse
import math
import multiprocessing
import sys
from collections.abc import Callable, Sequence
from itertools import product

import mpmath
import numpy as np

import loomc

#: The error that each f64 function must stay within.
BOUNDS = dict.fromkeys(("exp", "exp2", "log", "log2", "pow", "sin", "cos"), 1)
BOUNDS |= dict.fromkeys(("tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"), 2)
BOUNDS |= {"expm1": 2, "log1p": 2, "erf": 2, "erfc": 4}
#: The same for f32. These are from CUDA's programming guide.
F32_BOUNDS = dict.fromkeys(("expm1", "log", "log2", "log1p"), 1)
F32_BOUNDS |= dict.fromkeys(("exp", "exp2", "sin", "cos", "asin", "acos", "atan", "cosh", "tanh", "erf", "rsqrt"), 2)
F32_BOUNDS |= dict.fromkeys(("atan2", "sinh", "asinh", "atanh"), 3) | dict.fromkeys(("tan", "acosh", "pow", "erfc"), 4)
#: The ops whose results must be IEEE's to the bit, as NumPy's are.
ROUNDED: dict[str, Callable[..., np.ndarray]] = {
    "div": np.divide,
    "rem": np.fmod,
    "sqrt": np.sqrt,
    "ldexp": lambda x, k: np.ldexp(x, k.astype(int)),
    "mantissa": lambda x: np.frexp(x)[0],
    "exponent": lambda x: np.frexp(x)[1].astype(x.dtype),
}

_EXACT: dict[str, Callable[..., object]] = {
    "exp2": lambda x: mpmath.power(2, x),
    "log2": lambda x: mpmath.log(x, 2),
    "pow": mpmath.power,
    "rsqrt": lambda x: 1 / mpmath.sqrt(x),
}
_SPELLINGS = {"div": "{} / {}", "rem": "{} % {}", "ldexp": "ldexp({}, i32({}))", "rsqrt": "inverse_sqrt({})"}
_SPELLINGS |= {"mantissa": "frexp({}).fract", "exponent": "T(frexp({}).exp)"}
#: The f64 and the f32 that come closest to a multiple of pi / 2 are the last two.
_EDGES = [math.pi, math.pi / 2, 2.0**17, 2.0**20, 45.553093477052, 252.89820861816406]
_EDGES += [6381956970095103 * 2.0**797, 16367173 * 2.0**72]


def bounds(dtype: str) -> dict[str, int]:
    """An f16 is rounded from an f32, which leaves room for that one's error too."""
    functions = {"f8": BOUNDS, "f4": F32_BOUNDS, "f2": dict.fromkeys(F32_BOUNDS, 1)}[dtype]
    return functions | dict.fromkeys(ROUNDED, 0)


def _specials(dtype: str, pairs: bool) -> list[tuple[float, ...]]:
    def signed(magnitudes: Sequence[float]) -> list[float]:
        return [math.nan, *(float(each) * sign for each in magnitudes for sign in (1, -1))]

    limits = np.finfo(dtype)
    least, normal, most, step = map(float, (limits.smallest_subnormal, limits.tiny, limits.max, limits.eps))
    sizes = [0, least, normal / 200, normal, step**1.25, 0.5, 1 - step / 2, 1, 1 + step, 2, 3, 20 / step]
    sizes += [most**0.97, most, math.inf]
    if pairs:
        return list(
            product(signed(sizes), signed([*sizes, 2 ** (limits.nmant // 2) + 1, 2 ** (limits.nmant // 2) + 0.5]))
        )
    ends = [math.log(most), math.log(most) + math.log(2), math.log(2) - math.log(least), -math.log(normal)]
    ends += [limits.maxexp, -math.log2(least), 1 - math.log2(least)]
    return list(zip(signed(sizes + [end * (1 + k * step) for end in ends for k in (-1, 0, 1)] + _EDGES)))


@np.errstate(all="ignore")
def arguments(name: str, points: int, rng: np.random.Generator, dtype: str = "f8") -> np.ndarray:
    """A row for each argument: special values, then random ones from every scale and from the hardest places."""
    share, limits = points // 4, np.finfo(dtype)
    digits, lowest, highest = limits.nmant + 1, limits.minexp - limits.nmant, limits.maxexp - 0.1

    def scales(low: float, high: float) -> np.ndarray:
        return np.exp2(rng.uniform(low, high, share)) * rng.choice([-1, 1], share)

    def within(limit: float) -> np.ndarray:
        return rng.uniform(-limit, limit, share)

    anywhere, near_one, small = scales(lowest, highest), 1 + scales(-digits, 0), scales(-digits - 7, 0)
    if name == "pow":
        bases = np.abs(np.concatenate([anywhere, near_one, within(4), np.sqrt(2) + within(0.05)])).astype(dtype)
        powers = rng.uniform(lowest - 1, highest + 1, bases.size) / np.log2(np.where(bases == 1, 2, bases))
        # In f64, exponents below 8 take a shorter way, which errs most for bases near the square root of 2.
        usual = np.abs(np.concatenate([scales(-125, 125), np.sqrt(2) + within(0.05)]))
        found = [np.r_[bases, within(10), usual], np.r_[powers, np.rint(within(60)), within(9), 8 - np.abs(within(1))]]
    elif name in ("atan2", "div", "rem"):
        found = [np.concatenate([scales(lowest, highest), scales(-40, 40), within(2), within(2)]) for _ in range(2)]
        # Quotients that are nearly ties, whole numbers, and subnormal.
        whole, steps = np.rint(within(99)), limits.eps * rng.integers(-4, 5, (2, share))
        tiny = whole * float(limits.smallest_subnormal)
        found[0] = np.r_[found[0], 1 + steps[0], whole * np.rint(within(99)), tiny]
        found[1] = np.r_[found[1], 1 + steps[1] / 2, whole, np.rint(within(8))]
    elif name == "ldexp":
        sizes = np.r_[anywhere, within(4), np.ravel(_specials(dtype, False))]
        return np.array([sizes, np.rint(rng.uniform(lowest, -lowest, sizes.size) * 1.2)], dtype)
    elif name in ("sin", "cos", "tan"):
        found = [np.concatenate([anywhere, within(4), scales(-24, 24), np.rint(scales(0, 40)) * (np.pi / 2)])]
    elif name in ("exp", "exp2", "expm1", "sinh", "cosh", "tanh"):
        found = [np.concatenate([small, within(2), within(40), within((6 - lowest) * (1 if name == "exp2" else 0.7))])]
    elif name in ("erf", "erfc"):
        found = [np.concatenate([scales(lowest, 6), within(2), within(7), np.abs(within(math.sqrt(-0.73 * lowest)))])]
    elif name == "log1p":
        found = [np.concatenate([np.abs(anywhere), small, np.abs(within(4)) - 1, np.abs(scales(-digits, 0)) - 1])]
    elif name in ("asin", "acos", "atanh"):
        found = [np.concatenate([small, within(1), within(1), (1 - np.abs(scales(-digits, 0))) * np.sign(anywhere)])]
    else:
        mixed = np.concatenate([anywhere, near_one, within(4), scales(-34, 34)])
        found = [np.abs(mixed) + (name == "acosh") if name in ("log", "log2", "acosh", "sqrt", "rsqrt") else mixed]
    return np.concatenate([np.array(_specials(dtype, len(found) == 2)).T, found], 1).astype(dtype)


def source(name: str, args: np.ndarray) -> str:
    """A .flow kernel that applies the function to each column of `x`."""
    operands = [f"x[{row} * len(y) + i]" for row in range(len(args))]
    call = _SPELLINGS[name].format(*operands) if name in _SPELLINGS else f"{name}({', '.join(operands)})"
    body = f" let i = global_id().x\n if i < len(y)\n  y[i] = {call}\n end\n"
    return f"let T = f{8 * args.itemsize}\nkernel fn k(x: [T], mut y: [T])\n{body}end"


def evaluate(name: str, args: np.ndarray, device: loomc.Device | str | None, opt: int = 2) -> np.ndarray:
    results = np.empty_like(args[0])
    loomc.compile(source(name, args), lang="flow", opt=opt)["k"](args, results, threads=results.size, device=device)
    return results


@np.errstate(all="ignore")
def errors(name: str, args: np.ndarray, results: np.ndarray) -> np.ndarray:
    """Where C gives NaN, an infinity or an exact zero, anything else is an infinite error."""
    if name in ROUNDED:
        wanted = ROUNDED[name](*args)
        same = (results == wanted) & (np.signbit(results) == np.signbit(wanted)) | np.isnan(results) & np.isnan(wanted)
        return np.where(same, 0, math.inf)
    function = getattr(np, name, None) or (np.vectorize(getattr(math, name)) if name != "rsqrt" else None)
    rough = (function(*args.astype(float)) if function else 1 / np.sqrt(args[0].astype(float))).astype(args.dtype)
    exact, found = _EXACT.get(name) or getattr(mpmath, name), np.zeros(results.size)
    # The spacing above the greatest number is taken for that below it.
    lesser = np.minimum(np.minimum(abs(results), abs(rough)), np.finfo(args.dtype).max * 0.75)
    with mpmath.workprec(120):
        for index, (row, result, expected, ulp) in enumerate(
            zip(args.T.tolist(), results.tolist(), rough.tolist(), np.spacing(lesser).tolist(), strict=True)
        ):
            if not (math.isfinite(expected) and expected and all(math.isfinite(each) and each for each in row)):
                found[index] = 0 if repr(result) == repr(expected) or 0 < abs(result - expected) <= ulp else math.inf
            else:
                found[index] = abs(exact(*row) - result) / ulp if math.isfinite(result) else math.inf
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("functions", nargs="*", metavar="FUNCTION")
    parser.add_argument("--type", choices=["f16", "f32", "f64"], default="f32")
    parser.add_argument("--points", type=int, default=100_000)
    parser.add_argument("--device")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    device, dtype, work = loomc.device(options.device), f"f{int(options.type[1:]) // 8}", []
    allowed = bounds(dtype)
    for name in options.functions or allowed:
        args = arguments(name, options.points, np.random.default_rng(0), dtype)
        work.append((name, args, evaluate(name, args, device)))
    print(device.name)
    failed = False
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        for (name, args, results), found in zip(work, pool.starmap(errors, work), strict=True):
            worst, beyond = found.argmax(), np.count_nonzero(found > allowed[name])
            failed |= bool(beyond)
            note = f"; {beyond} beyond {allowed[name]}, and this gave {results[worst]}" if beyond else ""
            print(f"{name:9}{found[worst]:6.2f} ULP at {', '.join(map(repr, args[:, worst].tolist()))}{note}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
