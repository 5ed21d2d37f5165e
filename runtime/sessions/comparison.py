"""Compares what a backend wrote with what a reference expects."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from loomc.runtime.sessions.configuration import Array

#: How many of an array's mismatches a comparison spells out.
_SHOWN = 3


@dataclass(frozen=True)
class Policy:
    """How close a float must be to its reference. Integers must be equal under every policy.

    Make one with `exact`, `epsilon`, `tolerance` or `ulps`. A NaN matches any NaN, and an infinity only itself.
    """

    _text: str
    #: Says for each float whether it is near enough to the expected one.
    _near: Callable[[Array, Array], Any] = field(compare=False)

    def __repr__(self) -> str:
        return self._text

    @classmethod
    def exact(cls) -> Policy:
        """Require the same bits as the expected value, once that is rounded to the output's type. 0 and -0 differ."""
        return cls("exact()", lambda actual, expected: _bits(actual) == _bits(expected.astype(actual.dtype)))

    @classmethod
    def epsilon(cls, absolute: float) -> Policy:
        """Require `abs(actual - expected) <= absolute`."""
        return cls(f"epsilon({float(absolute)!r})", cls.tolerance(0, absolute)._near)

    @classmethod
    def tolerance(cls, relative: float, absolute: float = 0) -> Policy:
        """Require `abs(actual - expected) <= absolute + relative * abs(expected)`."""
        if not (0 <= relative < math.inf and 0 <= absolute < math.inf):
            raise ValueError("a tolerance must be finite and not negative")

        def near(actual: Array, expected: Array) -> Any:
            got, wanted = actual.astype(np.float64), expected.astype(np.float64)
            within = abs(got - wanted) <= absolute + relative * abs(wanted)
            return (got == wanted) | (within & np.isfinite(got) & np.isfinite(wanted))

        return cls(f"tolerance({float(relative)!r}, {float(absolute)!r})", near)

    @classmethod
    def ulps(cls, count: int) -> Policy:
        """Allow `count` units in the last place, once the expected value is rounded to the output's type."""
        if (steps := operator.index(count)) < 0:
            raise ValueError("a count of ulps must not be negative")

        def near(actual: Array, expected: Array) -> Any:
            wanted = expected.astype(actual.dtype)
            ranks = _rank(actual), _rank(wanted)
            within = np.maximum(*ranks) - np.minimum(*ranks) <= steps
            return (actual == wanted) | (within & np.isfinite(actual) & np.isfinite(wanted))

        return cls(f"ulps({steps})", near)

    def _accepts(self, actual: Array, expected: Array) -> Any:
        if actual.dtype.kind == "f":
            with np.errstate(all="ignore"):
                return self._near(actual, expected) | (np.isnan(actual) & np.isnan(expected))
        # NumPy would round large integers to compare them with floats.
        return actual.astype(object) == expected.astype(object) if expected.dtype.kind == "f" else actual == expected


def _bits(floats: Array) -> Array:
    return floats.view(f"u{floats.itemsize}")


def _rank(floats: Array) -> Array:
    """Unsigned integers in the order of the floats, in which neighbours differ by one and the zeros are equal."""
    sign, bits = 1 << 8 * floats.itemsize - 1, _bits(floats)
    return np.where(bits >= sign, sign - (bits - sign), bits + sign)


@dataclass(frozen=True)
class Comparison:
    """The verdict on one invocation. It is true if it passed, and its text is the same whenever the numbers are."""

    #: The kernel's name.
    kernel: str
    #: The policy under which the outputs were compared.
    policy: Policy
    #: How many numbers were compared.
    count: int
    #: How many of them differ by more than the policy allows.
    mismatches: int
    #: A line for each array that has mismatches, or for what kept the reference from giving an answer.
    problems: tuple[str, ...]

    @property
    def passed(self) -> bool:
        """Whether every output matched the reference."""
        return not self.problems

    def __bool__(self) -> bool:
        """The same as `passed`."""
        return self.passed

    def __str__(self) -> str:
        verdict = "PASS" if self.passed else "FAIL"
        head = f"{verdict} {self.kernel} under {self.policy}: {self.mismatches} of {self.count} differ"
        return "\n  ".join((head, *self.problems))


def compare(kernel: str, policy: Policy, outputs: Mapping[str, Any], reference: Mapping[str, Any]) -> Comparison:
    if outputs.keys() != reference.keys():
        raise TypeError(f"the reference gave {sorted(reference)}, and {kernel} writes {sorted(outputs)}")
    count, mismatches, problems = 0, 0, []
    for name, value in outputs.items():
        if isinstance(value, bytearray) and isinstance(typed := reference[name], np.ndarray):
            # Bytes have no type but the one that the reference gives them.
            if len(value) != typed.nbytes:
                raise ValueError(f"the reference gave {typed.nbytes} bytes for '{name}', which has {len(value)}")
            value = np.frombuffer(value, typed.dtype).reshape(typed.shape)
        found, wanted = dict(leaves(name, value)), dict(leaves(name, reference[name]))
        if found.keys() != wanted.keys():
            raise TypeError(f"the reference gave {list(wanted)}, and {kernel} writes {list(found)}")
        for path, actual in found.items():
            expected = wanted[path]
            if actual.shape != expected.shape:
                raise ValueError(f"the reference gave the shape {expected.shape} for '{path}', not {actual.shape}")
            wrong = np.flatnonzero(~policy._accepts(actual.ravel(), expected.ravel()))
            count, mismatches = count + actual.size, mismatches + wrong.size
            if wrong.size:
                shown = "; ".join(_describe(path, actual, expected, int(at)) for at in wrong[:_SHOWN])
                problems.append(shown + f"; and {wrong.size - _SHOWN} more" * (wrong.size > _SHOWN))
    return Comparison(kernel, policy, count, mismatches, tuple(problems))


def _describe(path: str, actual: Array, expected: Array, at: int) -> str:
    index = str([int(each) for each in np.unravel_index(at, actual.shape)]) if actual.ndim else ""
    return f"{path}{index} is {actual.flat[at]!s}, expected {expected.flat[at]!s}"


def leaves(path: str, value: Any) -> Iterator[tuple[str, Array]]:
    """The arrays of real numbers in a value, without padding, each with a name such as `particles.mass`."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        for name in sorted(value):
            yield from leaves(f"{path}.{name}", value[name])
    elif isinstance(value, (list, tuple)) and any(isinstance(v, Mapping) or hasattr(v, "_asdict") for v in value):
        for index, each in enumerate(value):
            yield from leaves(f"{path}[{index}]", each)
    elif (array := _as_array(value)).dtype.names:
        yield from leaves(path, {name: array[name] for name in array.dtype.names})
    elif array.dtype.kind == "c":
        yield from leaves(path, {"real": array.real, "imag": array.imag})
    elif array.dtype.kind in "biuf":
        yield path, array
    else:
        raise TypeError(f"'{path}' needs numbers, not {array.dtype}")


def _as_array(value: Any) -> Array:
    if isinstance(value, (bytes, bytearray)):
        return np.frombuffer(value, np.uint8)
    array = np.asarray(value)
    if isinstance(value, (list, tuple)) and array.dtype.kind == "f" and array.size:
        # NumPy makes floats of a list that mixes large and small integers.
        whole = np.asarray(value, object)
        if all(isinstance(each, int) and each >= 0 for each in whole.flat):
            return whole.astype(np.uint64)
    return array
