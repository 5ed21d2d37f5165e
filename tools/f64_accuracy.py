"""Measure the error of each f64 function against mpmath, in units in the last place.

python -m tools.f64_accuracy [--points 100000] [--device vulkan] [--jobs 2] [FUNCTION...]
"""

from __future__ import annotations

import argparse
import math
import multiprocessing
import sys
from collections.abc import Callable
from itertools import product

import mpmath
import numpy as np

import loomc

#: The error that each function must stay within.
BOUNDS = dict.fromkeys(("exp", "exp2", "log", "log2", "pow", "sin", "cos"), 1)
BOUNDS |= dict.fromkeys(("tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"), 2)

BOUNDS |= {"expm1": 2, "log1p": 2, "erf": 2, "erfc": 4}

_EXACT: dict[str, Callable[..., object]] = {
    "exp2": lambda x: mpmath.power(2, x),
    "log2": lambda x: mpmath.log(x, 2),
    "pow": mpmath.power,
}
_MAGNITUDES = [
    0,
    5e-324,
    1e-310,
    2.0**-1022,
    1e-20,
    0.5,
    1 - 2**-53,
    1,
    1 + 2**-52,
    2,
    3,
    1e17,
    1e300,
    sys.float_info.max,
    math.inf,
]
#: The last is the double that comes closest to a multiple of pi / 2.
_EDGES = [
    709.782712893384,
    709.7827128933841,
    710.4758600739439,
    745.1332191019411,
    745.14,
    1023.9999,
    1024,
    1074,
    1075,
]
_EDGES += [math.pi, math.pi / 2, 2.0**20, 45.553093477052, 6381956970095103 * 2.0**797]


def _signed(magnitudes: list[float]) -> list[float]:
    return [math.nan, *(float(each) * sign for each in magnitudes for sign in (1, -1))]


def arguments(name: str, points: int, rng: np.random.Generator) -> np.ndarray:
    """A row for each argument: special values, then random ones from every scale and from the hardest places."""
    share = points // 4

    def scales(low: float, high: float) -> np.ndarray:
        return np.exp2(rng.uniform(low, high, share)) * rng.choice([-1, 1], share)

    def within(limit: float) -> np.ndarray:
        return rng.uniform(-limit, limit, share)

    anywhere, near_one = scales(-1074, 1023.9), 1 + scales(-53, 0)
    if name == "pow":
        bases = np.abs(np.concatenate([anywhere, near_one, within(4)]))
        powers = rng.uniform(-745, 710, bases.size) / np.log(np.where(bases == 1, 2, bases))
        # Exponents below 8 take a shorter way, which errs most for bases near the square root of 2.
        usual = np.abs(np.concatenate([scales(-125, 125), np.sqrt(2) + within(0.05)]))
        found = [np.r_[bases, within(10), usual], np.r_[powers, np.rint(within(60)), within(9), 8 - np.abs(within(1))]]
    elif name == "atan2":
        found = [np.concatenate([scales(-1074, 1023.9), scales(-40, 40), within(2), within(2)]) for _ in range(2)]
    elif name in ("sin", "cos", "tan"):
        found = [np.concatenate([scales(-40, 1023.9), within(4), scales(0, 24), np.rint(scales(0, 40)) * (np.pi / 2)])]
    elif name in ("exp", "exp2", "expm1", "sinh", "cosh", "tanh"):
        found = [np.concatenate([scales(-60, 10), within(2), within(40), within(1080 if name == "exp2" else 750)])]
    elif name in ("erf", "erfc"):
        found = [np.concatenate([scales(-60, 6), within(2), within(7), np.abs(within(28))])]
    elif name == "log1p":
        found = [np.concatenate([np.abs(anywhere), scales(-60, 0), np.abs(within(4)) - 1, np.abs(scales(-53, 0)) - 1])]
    elif name in ("asin", "acos", "atanh"):
        found = [
            np.concatenate([scales(-60, 0), within(1), within(1), (1 - np.abs(scales(-53, 0))) * np.sign(anywhere)])
        ]
    else:
        mixed = np.concatenate([anywhere, near_one, within(4), scales(-34, 34)])
        found = [np.abs(mixed) + (name == "acosh") if name in ("log", "log2", "acosh") else mixed]
    special = (
        product(_signed(_MAGNITUDES), _signed([*_MAGNITUDES, 2**26 + 1, 2**25 + 0.5]))
        if len(found) == 2
        else zip(_signed(_MAGNITUDES + _EDGES))
    )
    return np.concatenate([np.array(list(special)).T, found], 1)


def evaluate(name: str, args: np.ndarray, device: loomc.Device | str | None, opt: int = 2) -> np.ndarray:
    call = f"{name}({', '.join(f'x[{row} * len(y) + i]' for row in range(len(args)))})"
    text = f"kernel fn k(x: [f64], mut y: [f64])\n let i = global_id().x\n if i < len(y)\n  y[i] = {call}\n end\nend"
    results = np.empty(args.shape[1])
    loomc.compile(text, lang="flow", opt=opt)["k"](args, results, threads=results.size, device=device)
    return results


def errors(name: str, args: np.ndarray, results: np.ndarray) -> np.ndarray:
    """Where C gives NaN, an infinity or an exact zero, anything else is an infinite error."""
    with np.errstate(all="ignore"):
        rough = (getattr(np, name, None) or np.vectorize(getattr(math, name)))(*args)
    exact, found = _EXACT.get(name) or getattr(mpmath, name), np.zeros(results.size)
    with mpmath.workprec(120):
        for index, (row, result, expected) in enumerate(
            zip(args.T.tolist(), results.tolist(), rough.tolist(), strict=True)
        ):
            if not (math.isfinite(expected) and expected and all(math.isfinite(each) and each for each in row)):
                same = repr(result) == repr(expected) or (0 < abs(result - expected) <= math.ulp(expected) < math.inf)
                found[index] = 0 if same else math.inf
            elif math.isfinite(result):
                truth = exact(*row)
                found[index] = abs(truth - result) / math.ulp(min(abs(result), abs(float(truth))))
            else:
                found[index] = math.inf
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("functions", nargs="*", default=list(BOUNDS), metavar="FUNCTION")
    parser.add_argument("--points", type=int, default=100_000)
    parser.add_argument("--device")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    device, work = loomc.device(options.device), []
    for name in options.functions:
        args = arguments(name, options.points, np.random.default_rng(0))
        work.append((name, args, evaluate(name, args, device)))
    print(device.name)
    failed = False
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        for (name, args, results), found in zip(work, pool.starmap(errors, work), strict=True):
            worst, beyond = found.argmax(), np.count_nonzero(found > BOUNDS[name])
            failed |= bool(beyond)
            note = f"; {beyond} beyond {BOUNDS[name]}, and this gave {results[worst]}" if beyond else ""
            print(f"{name:6}{found[worst]:6.2f} ULP at {', '.join(map(repr, args[:, worst].tolist()))}{note}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
