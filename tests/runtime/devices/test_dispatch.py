"""Loading kernels and running them in order."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from loomc.runtime import DeviceError
from loomc.runtime.device import Binding
from tests.runtime.kernels import (
    ONE,
    STEP,
    STEP_SIGNATURE,
    download,
    glsl,
    load_step,
    random_words,
    signature,
    storage,
    u32,
    upload,
)


def test_every_operation_sees_the_earlier_ones(device):
    rng = np.random.default_rng(2)
    pipelines = [load_step(device), load_step(device)]
    models = [random_words(1000, seed) for seed in range(3)]
    buffers = [upload(device, each) for each in models]
    for step in range(700):
        source, target = rng.permutation(3)[:2]
        if step % 97 == 50:
            models[target][:] = 0
            device.clear(buffers[target])
        elif step % 11 == 0:
            models[target][:100] = models[source][500:600]
            device.copy(buffers[source], 2000, buffers[target], 0, 400)
        elif step % 13 == 0:
            models[target][7:20] = data = random_words(13, step)
            device.write(buffers[target], data, 28)
        else:
            factor = int(rng.choice([3, 5]))
            models[target] = models[target] * factor + models[source]
            device.dispatch(pipelines[rng.integers(2)], [buffers[source], buffers[target]], u32(factor), (16, 1, 1))
    assert_array_equal([download(each) for each in buffers], models)


def test_sparse_bindings_uniforms_and_three_dimensions(device, takes_spirv):
    source = """
    layout(set = 2, binding = 7) buffer Out { uint o[]; };
    layout(set = 0, binding = 3) uniform U { uvec4 scale; };
    layout(set = 2, binding = 1) readonly buffer In { uint x[]; };
    void main() {
        uint at = (gl_WorkGroupID.z * 3 + gl_WorkGroupID.y) * 128 + i;
        o[at] = x[at] * scale.w;
    }"""
    bindings = storage("o", 7, True, group=2), Binding("u", 0, 3, True, False), storage("x", 1, group=2)
    x, scale = random_words(128 * 3 * 4), np.array([1, 2, 3, 4], np.uint32)
    out, uniform = upload(device, x * 0), upload(device, scale)
    # The uniform is written by the dispatch before the one that reads it.
    device.dispatch(load_step(device), [upload(device, scale), uniform], u32(5), ONE)
    device.dispatch(device.load(glsl(source), signature(*bindings)), [out, uniform, upload(device, x)], b"", (2, 3, 4))
    assert_array_equal(download(out), x * 24)


def test_a_kernel_without_bindings_between_two_with(device, takes_spirv):
    x = random_words(64)
    step, buffers = load_step(device), [upload(device, x), upload(device, x)]
    device.dispatch(step, buffers, u32(2), ONE)
    device.dispatch(device.load(glsl("void main() {}"), signature()), [], b"", ONE)
    device.dispatch(step, buffers, u32(2), ONE)
    assert_array_equal(download(buffers[1]), x * 7)


def test_one_buffer_bound_twice(device):
    x = random_words(64)
    buffer = upload(device, x)
    device.dispatch(load_step(device), [buffer, buffer], u32(2), ONE)
    assert_array_equal(download(buffer), x * 3)


def test_a_binding_that_is_declared_writable_but_only_read(device, takes_spirv):
    x = random_words(64)
    y = upload(device, x)
    device.dispatch(
        device.load(glsl(STEP.replace("readonly", "")), STEP_SIGNATURE), [upload(device, x), y], u32(4), ONE
    )
    assert_array_equal(download(y), x * 5)


@pytest.mark.parametrize("size", [0, 1, 2, 4, 6, 12, 260])
def test_array_length(device, takes_spirv, size):
    source = """
    layout(binding = 0) readonly buffer X { uint x[]; };
    layout(binding = 1) buffer N { uint n; };
    void main() { if (i == 0) n = x.length(); }"""
    out = upload(device, np.full(1, 999, np.uint32))
    pipeline = device.load(glsl(source), signature(storage("x", 0), storage("n", 1, True)))
    device.dispatch(pipeline, [device.allocate(size), out], b"", ONE)
    # WebGPU binds whole words, and nothing empty.
    assert download(out)[0] == (size // 4 if device.kind == "vulkan" else -(-size // 4) or 64)


@pytest.mark.parametrize(
    ("element", "dtype", "features"),
    [
        ("double", np.float64, {"f64"}),
        ("int64_t", np.int64, {"int64"}),
        ("float16_t", np.float16, {"f16", "storage16"}),
    ],
)
def test_features_are_enabled(device, takes_spirv, element, dtype, features):
    if not features <= device.features:
        pytest.skip(f"the device lacks {features}")
    source = f"layout(binding = 0) buffer X {{ {element} x[]; }}; void main() {{ x[i] = x[i] + x[i]; }}"
    x = (np.arange(64) * 1.25).astype(dtype)
    buffer = upload(device, x)
    device.dispatch(device.load(glsl(source), signature(storage("x", 0, True), features=features)), [buffer], b"", ONE)
    assert_array_equal(download(buffer, dtype), x + x)


def test_immediates_need_not_fill_a_word(device, takes_spirv):
    x = random_words(64)
    pipeline = device.load(glsl(STEP), STEP_SIGNATURE._replace(immediate_bytes=2))
    buffers = [upload(device, x * 0), upload(device, x)]
    for _ in range(2):
        device.dispatch(pipeline, buffers, np.uint16(3).tobytes(), ONE)
    assert_array_equal(download(buffers[1]), x * 9)


@pytest.mark.parametrize("groups", [(0, 1, 1), (1, 0, 1), (1, 1, 0)])
def test_an_empty_grid_does_nothing(device, groups):
    x = random_words(64)
    step, buffers = load_step(device), [upload(device, x), upload(device, x)]
    device.dispatch(step, buffers, u32(1), ONE)
    device.dispatch(step, buffers, u32(9), groups)
    assert_array_equal(download(buffers[1]), x * 2)


def test_numpy_counts_and_mutable_immediates_also_when_warm(device):
    x, factor = random_words(64), bytearray(u32(2))
    step, buffers = load_step(device), [upload(device, x * 0), upload(device, x)]
    device.dispatch(step, buffers, u32(3), ONE)
    device.dispatch(step, buffers, u32(5), tuple(np.ones(3, np.int64)))
    device.dispatch(step, buffers, factor, ONE)
    factor[0] = 7
    device.dispatch(step, buffers, factor, ONE)
    with pytest.raises(TypeError):
        device.dispatch(step, buffers, u32(3), (1.0, 1, 1))
    assert_array_equal(download(buffers[1]), x * 210)


def test_bad_arguments_are_refused_also_when_warm(device, fresh):
    step, buffers = load_step(device), [upload(device, random_words(64, seed)) for seed in range(2)]
    device.dispatch(step, buffers, u32(1), ONE)
    other = fresh()
    with pytest.raises(ValueError, match="takes 2 buffers, not 1"):
        device.dispatch(step, buffers[:1], u32(1), ONE)
    with pytest.raises(ValueError, match="takes 4 immediate bytes, not 0"):
        device.dispatch(step, buffers, b"", ONE)
    with pytest.raises(ValueError, match="cannot dispatch"):
        device.dispatch(step, buffers, u32(1), (1, -1, 1))
    with pytest.raises(DeviceError, match="max_groups"):
        device.dispatch(step, buffers, u32(1), (1, device.limits.max_groups[1] + 1, 1))
    with pytest.raises(ValueError, match="'y' belongs to another device"):
        device.dispatch(step, [buffers[0], other.allocate(256)], u32(1), ONE)
    with pytest.raises(ValueError, match="pipeline belongs to another device"):
        device.dispatch(load_step(other), buffers, u32(1), ONE)
    assert_array_equal(download(buffers[1]), random_words(64, 0) + random_words(64, 1))


def test_too_large_a_binding_is_named(device, takes_spirv):
    pipeline = device.load(glsl("void main() {}"), signature(Binding("settings", 0, 0, True, False)))
    if device.limits.uniform_bytes > 1 << 26:
        pytest.skip("uniform buffers may be very large here")
    with pytest.raises(DeviceError, match="'settings' needs uniform_bytes"):
        device.dispatch(pipeline, [device.allocate(device.limits.uniform_bytes + 4)], b"", ONE)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": frozenset({"f128"})}, "needs f128"),
        ({"workgroup_size": (1, 1, 1 << 20)}, r"max_workgroup_size\[2\] of 1048576"),
        ({"workgroup_size": (64, 64, 4)}, "max_invocations of 16384"),
        ({"workgroup_bytes": 1 << 30}, "workgroup_bytes"),
        ({"immediate_bytes": 1 << 20}, "immediate_bytes"),
        ({"bindings": (storage("x", 0, group=999),)}, "groups_bound of 1000"),
        ({"entry": "other"}, "no compute entry point 'other'; it has: main"),
    ],
)
def test_load_names_what_is_missing(device, takes_spirv, changes, message):
    with pytest.raises(DeviceError, match=message):
        device.load(glsl(STEP), STEP_SIGNATURE._replace(**changes))


def test_load_refuses_what_is_not_whole_spirv(device, takes_spirv):
    code = glsl(STEP)
    for damaged, message in [
        (b"", "not a SPIR-V"),
        (b"#version 450\nvoid main() {}\n", "not a SPIR-V"),
        (code[:-1], "not a SPIR-V"),
        (code[:-4], "cut short"),
        (code[:60], "cut short"),
        (code[:4] + u32(0x00010900) + code[8:], r"SPIR-V 1\.9"),
    ]:
        with pytest.raises(DeviceError, match=message):
            device.load(damaged, STEP_SIGNATURE)


def test_time_runs_the_work_and_reads_a_clock(device):
    x = random_words(1 << 16)
    step, buffers = load_step(device), [upload(device, x), upload(device, x)]
    assert device.time(lambda: device.dispatch(step, buffers, u32(2), (1 << 10, 1, 1))) > 0
    assert_array_equal(download(buffers[1]), x * 3)
    with pytest.raises(ZeroDivisionError):
        device.time(lambda: 1 / 0)


def test_eight_threads(device):
    shared = load_step(device)

    def work(seed):
        step = shared if seed % 2 else load_step(device)
        expected = random_words(200, seed)
        y = upload(device, expected)
        for round_ in range(40):
            x = random_words(200, 100 * seed + round_)
            buffers = [upload(device, x), y]
            for factor in (3, 5, 7):
                device.dispatch(step, buffers, u32(factor), (4, 1, 1))
                expected = expected * factor + x
            if round_ % 10 == seed:
                device.replay(device.record(lambda pair=buffers: device.dispatch(step, pair, u32(9), (4, 1, 1))))
                expected = expected * 9 + x
                assert_array_equal(download(y), expected)
        device.synchronize()
        assert_array_equal(download(y), expected)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))
