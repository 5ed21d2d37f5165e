"""A division by a loop invariant has the bits of NumPy's, for the hardest quotients and at the ends of the range."""

import numpy as np
import pytest

import loomc
from loomc import Array, f32, i32
from loomc.driver import pipeline
from loomc.jit import sites, specialization
from loomc.passes.optimize.hoist_reciprocals import HoistReciprocalsPass


def divide(x: Array[f32], y: Array[f32], out: Array[f32, 2], count: i32):
    i = loomc.global_id().x
    divisor, first, second, third = y[i], 0.0, 0.0, 0.0
    for k in range(count):
        first = x[i + k] / divisor
        second = f32(i % 5 - 2 + k) / divisor
    for k in range(count):
        root = x[i + k]
        third = root * root / divisor
    out[0, i], out[1, i], out[2, i] = first, second, third


def nearly_ties(rng):
    """Pairs of 24-bit integers whose quotient is as near as any can be to the middle between two floats."""
    for y in rng.integers(1 << 22, 1 << 23, 600) * 2 + 1:
        for shift, miss in (24, 1), (24, -1), (25, 1), (25, -1):
            middle = -miss * pow(int(y), -1, 1 << shift) % (1 << shift) | 1 << 24
            yield (int(y) * middle + miss) >> shift, y


def operands():
    rng = np.random.default_rng(0)
    hard = np.float32(list(nearly_ties(rng)))
    hard *= np.float32(rng.choice([-1, 1], hard.shape) * 2.0 ** rng.integers(-110, 70, hard.shape))
    powers = 2.0 ** np.array([-149, -127, -126, -79, -78, -47, -46, 0, 45, 46, 47, 77, 78, 79, 127])
    edges = np.float32([0, np.inf, np.nan, *powers, *powers * 1.3, *powers * (2 - 2**-23)])
    grid = np.stack(np.meshgrid([*edges, *-edges], [*edges, *-edges]), -1).reshape(-1, 2)
    return np.concatenate([hard, grid]).T.copy()


def check(kernel, device, tunes):
    x, y = operands()
    args = device.array(x), device.array(y), device.zeros((3, x.size)), 1
    if tunes:
        kernel.tune(*args, threads=x.size)
    kernel(*args, threads=x.size)
    with np.errstate(all="ignore"):
        expected = np.stack([x, np.float32(np.arange(x.size) % 5 - 2), x * x]) / y
    found, bits = (np.where(np.isnan(each), np.float32("nan"), each).view("u4") for each in (args[2].numpy(), expected))
    np.testing.assert_array_equal(found, bits)


def test_on_the_reference_device(monkeypatch):
    monkeypatch.setitem(pipeline.EXTENSIONS, "after-optimize", [HoistReciprocalsPass()])
    kernel = loomc.jit(cache=False)(divide)
    assert kernel.compile()._builds.job.ir_text(print).count("loom.fma<exact>") == 6
    check(kernel, loomc.device("reference"), tunes=False)


def test_in_a_variant(native, monkeypatch):
    if "NVIDIA" not in native.name:
        pytest.skip("the device's fma is not known to round once")
    monkeypatch.setattr(sites, "_SHORTEST", {True: 0})
    monkeypatch.setattr(specialization, "_WORTHWHILE", 1e9)
    kernel = loomc.jit(cache=False)(divide)
    check(kernel, native, tunes=True)
    said = kernel.explain(native)
    assert "2 divisions use a reciprocal" in said
    assert "other bits" not in said
