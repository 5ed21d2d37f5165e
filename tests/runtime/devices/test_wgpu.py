"""What only the wgpu device does."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from loomc.runtime import DeviceError
from tests.runtime.kernels import ONE, STEP, STEP_SIGNATURE, download, glsl, random_words, signature, storage, upload

SCALE = """
override factor: u32 = 2u;
@group(0) @binding(0) var<storage, read_write> x: array<vec4u>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) { x[id.x] *= factor; }
"""
SCALE_SIGNATURE = signature(storage("x", 0, True))


def test_exact_kernels_are_refused(fresh):
    with pytest.raises(DeviceError, match="exact arithmetic"):
        fresh("wgpu").load(glsl(STEP), STEP_SIGNATURE._replace(exact=True))


def test_wgsl_with_overrides(fresh):
    device, x = fresh("wgpu"), random_words(256)
    buffer = upload(device, x)
    device.dispatch(device.load_wgsl(SCALE, SCALE_SIGNATURE), [buffer], b"", ONE)
    device.dispatch(device.load_wgsl(SCALE, SCALE_SIGNATURE, {"factor": 7}), [buffer], b"", ONE)
    assert_array_equal(download(buffer), x * 14)


def test_what_wgpu_rejects_is_a_device_error(fresh):
    device = fresh("wgpu")
    with pytest.raises(DeviceError, match="cannot compile kernel 'main'"):
        device.load_wgsl(SCALE.replace("*= factor", "*= missing"), SCALE_SIGNATURE)
    with pytest.raises(DeviceError, match="cannot compile kernel 'main'"):
        device.load_wgsl(SCALE, signature())
    small = upload(device, np.ones(1, np.uint32))
    with pytest.raises(DeviceError, match="cannot dispatch kernel 'main'"):
        device.dispatch(device.load_wgsl(SCALE, SCALE_SIGNATURE), [small], b"", ONE)
    assert download(small)[0] == 1
