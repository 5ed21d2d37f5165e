"""A masked element is never taken for the number that lies under it."""

import numpy as np
import pytest

import loomc
from loomc.lib import lattice, octozip, ops, precision
from loomc.runtime import Pool

MASKED = np.ma.array(np.arange(4, dtype=np.float32), mask=[0, 1, 0, 0])
SOURCE = """
struct Pair { a: f32, b: f32 }
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage> pairs: array<Pair>;
@group(0) @binding(2) var<storage, read_write> out: f32;
@compute @workgroup_size(1) fn main() { out = x[1] + pairs[0].a; }
"""


def launch(device, x=MASKED.data, pairs=({"a": 1, "b": 2},)):
    loomc.compile(SOURCE)["main"](x, pairs, out := np.zeros(1, np.float32), groups=1, device=device)
    return out[0]


def with_loom(device, action):
    with Pool(device) as pool:
        action(pool.boot(globals_size=4))


CALLS = {
    "array": lambda device: device.array(MASKED),
    "array of a dtype": lambda device: device.array(MASKED, np.float64),
    "array of rows": lambda device: device.array([MASKED, MASKED]),
    "assign": lambda device: device.zeros(4).assign(MASKED),
    "put": lambda device: device.zeros(4).put(MASKED),
    "launch": lambda device: launch(device, MASKED),
    "member": lambda device: launch(device, pairs={"a": MASKED, "b": MASKED.data}),
    "records": lambda device: launch(device, pairs=np.ma.array([(1, 2)], [("a", "f4"), ("b", "f4")], mask=[(1, 0)])),
    "octozip": lambda device: octozip.compress({"x": [MASKED]}, device=device),
    "calibration": lambda device: octozip.Calibration().add_inputs(MASKED),
    "pack": lambda device: precision.pack(MASKED, "f16", device=device),
    "estimate": lambda device: lattice.estimate(MASKED),
    "ops": lambda device: ops.add(device.zeros((1, 4)), [MASKED]),
    "edges": lambda device: ops.histogram(device.zeros(4), MASKED),
    "words": lambda device: with_loom(device, lambda loom: loom.globals.assign(MASKED)),
    "heap": lambda device: with_loom(device, lambda loom: loom.set_heap(MASKED)),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_mask_is_refused(reference, call):
    with pytest.raises(TypeError, match="has a mask, which would be lost"):
        call(reference)


def test_a_mask_that_hides_nothing_is_harmless(reference):
    whole = np.ma.array(MASKED.data, mask=False)
    assert reference.array(whole).numpy().tolist() == [0, 1, 2, 3]
    assert launch(reference, whole) == 2
