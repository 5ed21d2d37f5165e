"""Comparisons with a reference, and their policies."""

from typing import NamedTuple

import numpy as np
import pytest

import loomc
from loomc.runtime import Policy
from loomc.runtime.sessions.comparison import compare
from tests.runtime.sessions.test_session_backends import refused, simulated, words

INF, NAN = float("inf"), float("nan")
EXACT = Policy.exact()
POLICIES = [EXACT, Policy.epsilon(1e30), Policy.tolerance(1e30), Policy.ulps(1 << 70)]


def passes(policy, actual, expected):
    return compare("k", policy, {"y": actual}, {"y": expected}).passed


def run(session, **options):
    return session.compare("add", words(1, 2), words(10, 20), 100, groups=1, **options)


def test_there_is_no_default_policy():
    with simulated() as (session, simulator):
        with pytest.raises(TypeError, match="policy"):
            run(session)
        with refused("type", "must be a Policy"):
            run(session, policy=None)
        assert not simulator.launches


def in_place(x, y, n):
    y += x + n


@pytest.mark.parametrize("reference", [None, in_place, lambda x, y, n: x + y + n, lambda x, y, n: {"y": [111, 122]}])
def test_a_reference_gets_the_same_inputs_and_may_answer_in_three_ways(reference):
    with simulated() as (session, _):
        comparison = run(session, policy=EXACT, reference=reference)
    assert comparison and str(comparison) == "PASS add under exact(): 0 of 2 differ"
    assert session.report().endswith("\nPASS: 1 of 1 comparisons passed, 0 invocations failed")


def test_a_backend_that_is_wrong_fails_against_the_reference_device():
    with simulated() as (session, simulator):
        assert session.report().endswith("UNCHECKED: 0 of 0 comparisons passed, 0 invocations failed")
        simulator.run = lambda launch: None
        comparison = run(session, policy=EXACT, id=6)
        assert (bool(comparison), comparison.mismatches, session.state) == (False, 2, "configured")
    assert session.report().splitlines()[2:] == [
        "epoch 1 id 6: FAIL add under exact(): 2 of 2 differ",
        "  y[0] is 10, expected 111; y[1] is 20, expected 122",
        "FAIL: 0 of 1 comparisons passed, 0 invocations failed",
    ]


@pytest.mark.parametrize(
    ("answer", "text"),
    [(111, "the shape"), ({"z": [111, 122]}, r"gave \['y.z'\]"), (["a", "b"], "needs numbers"), ([1j, 2j], "y.imag")],
)
def test_a_malformed_answer_is_an_error_and_no_pass(answer, text):
    with simulated() as (session, _), refused("type", text):
        run(session, policy=EXACT, reference=lambda *_: answer)
    assert "FAIL: 0 of 1" in session.report()


def test_an_error_in_the_reference_reaches_the_caller_as_it_is():
    with simulated() as (session, _), pytest.raises(ZeroDivisionError):
        run(session, policy=EXACT, reference=lambda *_: 1 / 0)
    assert "there is no verdict, after a ZeroDivisionError" in session.report()


def test_a_kernel_that_writes_nothing_cannot_pass():
    with simulated() as (session, _), refused("type", "nothing to compare"):
        session.load(loomc.compile("@compute @workgroup_size(1) fn idle() {}"))
        session.compare("idle", groups=1, policy=EXACT)


def test_every_output_must_be_answered():
    with pytest.raises(TypeError, match=r"gave \['a'\], and k writes \['a', 'b'\]"):
        compare("k", EXACT, {"a": 1, "b": 2}, {"a": 1})


@pytest.mark.parametrize("policy", POLICIES, ids=str)
def test_no_policy_forgives_integers_nans_or_infinities(policy):
    assert passes(policy, np.float32([NAN, INF, -INF, 1]), [-NAN, INF, -INF, 1])
    largest = float(np.finfo(np.float32).max)
    for actual, expected in [(NAN, 1), (1, NAN), (INF, -INF), (INF, largest), (largest, INF), (NAN, INF)]:
        assert not passes(policy, np.float32(actual), expected)
    assert passes(policy, np.uint32([3]), [3.0]) and passes(policy, [1, 2**63 + 1], np.uint64([1, 2**63 + 1]))
    for actual, expected in [(3, 4), (3, 3.5), (np.int64(2**53 + 1), 2.0**53), (np.uint32(2**32 - 1), np.int32(-1))]:
        assert not passes(policy, actual, expected)
    assert not passes(policy, [1, 2**63 + 1], [1, 2**63])


def test_exact_rounds_the_expected_value_and_tells_the_zeros_apart():
    assert passes(EXACT, np.float32(0.1), 0.1)
    assert not passes(EXACT, np.float32(0.0), -0.0)
    assert not passes(EXACT, np.nextafter(np.float32(1), np.float32(2)), 1.0)


@pytest.mark.parametrize(
    ("policy", "bound"), [(Policy.epsilon(0.5), 0.5), (Policy.tolerance(0.25), 2), (Policy.tolerance(0.25, 1), 3)]
)
def test_a_bound_includes_its_edge_and_scales_with_the_expected_value(policy, bound):
    assert passes(policy, np.float64([-8 - bound, -8 + bound]), [-8, -8])
    assert not passes(policy, -8 - bound - 1e-9, -8) and not passes(policy, -8 + bound + 1e-9, -8)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_ulps_count_floats_across_zero_and_exponents(dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    start = moved = np.array([-2, -tiny, -0.0, 0, np.nextafter(dtype(1), dtype(0)), 1000], dtype)
    for _ in range(3):
        moved = np.nextafter(moved, dtype(INF))
    assert passes(Policy.ulps(3), moved, start) and passes(Policy.ulps(3), start, moved)
    assert compare("k", Policy.ulps(2), {"y": moved}, {"y": start}).mismatches == len(start)


@pytest.mark.parametrize("make", [Policy.epsilon, Policy.tolerance, Policy.ulps])
def test_a_senseless_policy_is_refused(make):
    for value in (-1, NAN, INF):
        with pytest.raises((ValueError, TypeError)):
            make(value)


def test_mismatches_are_named_by_member_and_index():
    class Pair(NamedTuple):
        wave: object
        grid: object

    actual = [Pair(np.complex64([1 + 2j]), np.zeros((2, 3), np.float32))]
    expected = [{"wave": [1 + 3j], "grid": np.arange(6).reshape(2, 3)}]
    assert str(compare("k", Policy.epsilon(0.5), {"y": actual}, {"y": expected})).splitlines() == [
        "FAIL k under epsilon(0.5): 6 of 8 differ",
        "  y[0].grid[0, 1] is 0.0, expected 1; y[0].grid[0, 2] is 0.0, expected 2; y[0].grid[1, 0] is 0.0, expected 3; "
        "and 2 more",
        "  y[0].wave.imag[0] is 2.0, expected 3.0",
    ]
