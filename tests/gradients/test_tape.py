"""What a tape records, keeps and refuses."""

import threading

import numpy as np
import pytest

import loomc
from loomc import Array, CompileError, f32, i32, u32
from loomc.lib import ops
from loomc.runtime import DeviceError, Pool, watchers
from tests.gradients.support import by_differences, uniform


@loomc.jit
def multiply(a: Array[f32], b: Array[f32], y: Array[f32], scale: f32 = 1.0):
    i = loomc.global_id().x
    y[i] = a[i] * b[i] * scale


def grads(tape, *arrays):
    return [tape.grad(each).numpy().tolist() for each in arrays]


def test_a_seed_is_not_changed_and_is_no_part_of_a_gradient(reference):
    x, seed = reference.array([2, 3], f32), reference.array([1, 10], f32)
    with loomc.Tape() as tape:
        y, z = x.copy(), x.copy()
        multiply(z, z, z, threads=2)
    for outputs, expected in ([y], [1, 10]), ([y, z], [5, 70]), ([z, y, y], [6, 80]):
        tape.backward(outputs, [seed] * len(outputs), keep=True)
        assert grads(tape, x) == [expected] and not tape.grad(x).shares_memory(seed)
    assert seed.tolist() == [1, 10]


def test_arrays_may_be_bound_twice_and_overwritten(device):
    x, w = device.array([2, 3], f32), device.array([5, 7], f32)
    others = len(watchers.watchers)
    # A launch that has been made before has a shortcut.
    for _ in range(2):
        multiply(x, w, device.empty(2), threads=2)
        multiply(w, w, w, 0.0, threads=0)
    with loomc.Tape() as tape:
        multiply(x, x, x, threads=2)
        multiply(x, w, x, threads=2)
        w.assign([10, 100])
        multiply(x, w, x, threads=2)
        y = x.copy()
    x.assign([0, 0])
    multiply(w, w, w, threads=2)
    tape.backward(y, [1, 1])
    assert grads(tape, x, w) == [[2 * 2 * 5 * 10, 2 * 3 * 7 * 100], [4 * 10, 9 * 100]]
    assert len(watchers.watchers) <= others


def test_copies_pass_gradients_on_and_host_writes_stop_them(device):
    x, y = device.array([1, 2, 3, 4], f32), device.empty(4)
    with loomc.Tape() as tape:
        multiply(x, x.copy(), y, threads=4)
        y.put(np.float32([9]), 1)
        x.get(part := device.empty(2), 0)
        y.put(part, 2)
    tape.backward(y, [1, 1, 10, 100])
    assert grads(tape, x) == [[2 + 10, 100, 0, 0]]


def test_scalars_and_uniforms(device):
    source = """
    struct Params { count: u32, gain: f32, offset: vec2f }
    @group(0) @binding(0) var<uniform> params: Params;
    @group(0) @binding(1) var<storage, read_write> y: array<f32>;
    @compute @workgroup_size(6) fn main(@builtin(global_invocation_id) id: vec3u) {
        if id.x < params.count { y[id.x] = y[id.x] * params.gain + params.offset.y; }
    }"""
    kernel, values = loomc.compile(source)["main"], np.arange(14, dtype=np.float32)
    y, record = device.array(values), np.zeros(1, kernel.dtype("params"))
    record[0] = 14, 1, (0, 0)
    with loomc.Tape() as tape:
        gain, offset, resident = tape.scalar(2), tape.scalar(0), device.array(record)
        kernel({"count": 14, "gain": gain, "offset": [0, offset]}, y, groups=3)
        multiply(y, np.ones(14, np.float32), y, gain, threads=14)
        kernel(resident, y, groups=3)
    tape.backward(y, np.ones(14))
    assert (tape.grad(gain), tape.grad(offset)) == (2 * 2 * values.sum(), 2 * 14)
    found = tape.grad(resident).numpy()[0]
    assert (found["gain"], found["offset"].tolist()) == (4 * values.sum(), [0, 14])
    with pytest.raises(TypeError):
        gain * 2


def test_several_outputs_chosen_inputs_and_a_kept_record(reference):
    x, w, y, z = (reference.array([each], f32) for each in (2, 3, 0, 0))
    with loomc.Tape() as tape:
        multiply(x, w, y, threads=1)
        multiply(y, y, z, threads=1)
    tape.backward([y, z], [[100], [1]], keep=True)
    assert grads(tape, x, w) == [[300 + 36], [200 + 24]]
    with pytest.raises(ValueError, match="the tape wrote it before it read it"):
        tape.grad(y)
    tape.backward(z, inputs=[w])
    assert grads(tape, w) == [[24]]
    with pytest.raises(ValueError, match="it was not among the inputs"):
        tape.grad(x)
    with pytest.raises(RuntimeError, match="pass keep=True"):
        tape.backward(z)


def test_what_is_paused_or_on_another_thread_is_constant(reference):
    x, y, frozen, other = reference.array([3], f32), *(reference.empty(1) for _ in range(3))
    with loomc.Tape() as tape:
        with tape.paused():
            multiply(x, x, frozen, threads=1)
            assert float(frozen) == 9
        thread = threading.Thread(target=lambda: multiply(x, frozen, other, threads=1))
        thread.start()
        thread.join()
        multiply(x, other, y, threads=1)
        with tape.paused(), pytest.raises(RuntimeError, match="cannot write an array that is on the tape"):
            multiply(x, x, y, threads=1)
    tape.backward(y)
    assert grads(tape, x) == [[27]]


def test_a_graph_can_hold_a_tape_and_its_backward(device):
    x, gradient = device.array([1, 2], f32), device.empty(2)
    ones = device.array([1, 1], f32)

    def work():
        y = x.copy()
        with loomc.Tape() as tape:
            for _ in range(2):
                multiply(y, y, y, threads=2)
        tape.backward(y, ones)
        gradient.assign(tape.grad(y))

    graph = device.record(work)
    for values in [1, 2], [3, -1]:
        x.assign(values)
        graph.replay()
        assert gradient.numpy().tolist() == [4 * each**3 for each in values]


def test_a_later_replay_does_not_change_a_gradient(reference):
    x, y = reference.array([3], f32), reference.empty(1)
    graph = reference.record(lambda: multiply(x, x, x, threads=1))
    with loomc.Tape() as tape:
        multiply(x, x, y, threads=1)
        with pytest.raises(RuntimeError, match="cannot be replayed under a tape"):
            graph.replay()
        with pytest.raises(RuntimeError, match="cannot be recorded under a tape"):
            reference.record(graph.replay)
    graph.replay()
    tape.backward(y)
    assert grads(tape, x) == [[6]]


def on_a_loom(y):
    with Pool(y.device) as pool:
        pool.boot().set_heap(y)
        pool.looms[0].heap[:1] = 1


@pytest.mark.parametrize(
    "change",
    [
        lambda y: y.__itruediv__(2),
        lambda y: y.assign([1]),
        lambda y: y.fill(0),
        lambda y: y.assign(y.device.zeros(1)),
        lambda y: multiply(y, y, y, threads=1),
        lambda y: y.device.record(lambda: multiply(y, y, y, threads=1)).replay(),
        on_a_loom,
    ],
)
def test_an_output_that_has_changed_is_refused(reference, change):
    x, y, z = reference.array([3], f32), reference.empty(1), reference.empty(1)
    with loomc.Tape() as tape:
        multiply(x, x, y, threads=1)
        multiply(x, y, z, threads=1)
    change(y)
    with pytest.raises(ValueError, match="has been written since the tape ended"):
        tape.backward(y)
    tape.backward(z)
    assert grads(tape, x) == [[27]]


def test_a_failed_check_comes_before_any_adjoint(reference):
    x, y = reference.array([3], f32), reference.empty(1)
    with loomc.Tape() as tape:
        multiply(x, x, y, threads=2)
    with pytest.raises(IndexError):
        tape.backward(y)


def test_a_stack_cannot_be_in_a_graph(reference):
    @loomc.jit
    def power(x: Array[f32], n: i32):
        for _ in range(n):
            x[0] *= x[0]

    def work():
        with loomc.Tape() as tape:
            power(x, 2, threads=1)
        tape.backward(x)

    x = reference.array([3], f32)
    with pytest.raises(DeviceError, match="saves values in a loop"):
        reference.record(work)


def test_what_a_tape_cannot_follow_is_refused(reference):
    x, y, host = reference.array([3], f32), reference.empty(1), np.ones(1, np.float32)
    with loomc.Tape() as tape:
        multiply(x, host, y, threads=1)
        for work, error, message in (
            (lambda: multiply(x, x, host, threads=1), TypeError, "'y' of multiply is written under a tape"),
            (lambda: float(y), RuntimeError, "would lose their gradient"),
            (lambda: ops.sum(y), RuntimeError, "would lose their gradient"),
            (loomc.Tape().__enter__, RuntimeError, "already recording"),
            (lambda: tape.backward(y), RuntimeError, "after the with block"),
            (lambda: tape.grad(x), RuntimeError, "only after its backward"),
        ):
            with pytest.raises(error, match=message):
                work()
    host[0] = 100
    for arguments, error, message in (
        ((reference.zeros(1),), ValueError, "it is not on the tape"),
        ((host,), TypeError, "must be device arrays"),
        ((y, [1, 2]), ValueError, r"cannot have a seed of the shape \(2,\)"),
    ):
        with pytest.raises(error, match=message):
            tape.backward(*arguments)
    tape.backward(y)
    assert grads(tape, x) == [[1]]
    with pytest.raises(TypeError, match=r"use device.array\(values\)"):
        tape.grad(host)


def test_looms_are_refused(vulkan):
    @loomc.jit
    def double(words: Array[f32]):
        words[0] *= 2

    x, y, loom = vulkan.array([3], f32), vulkan.empty(1), Pool(vulkan).boot(globals_size=1)
    loom.dispatch(double, threads=1)
    with loomc.Tape():
        multiply(x, x, y, threads=1)
        with pytest.raises(RuntimeError, match="cannot be shared with a loom"):
            loom.globals.assign(y)
        with pytest.raises(RuntimeError, match="cannot follow double on a loom"):
            loom.dispatch(double, threads=1)


def test_floats_cannot_hide_in_integers(reference):
    source = """
    kernel fn encode(x: [f32], mut words: [u32])
      words[0] = bitcast(x[0], u32)
    end
    kernel fn move(given: [u32], mut words: [u32])
      words[0] = given[0]
    end
    kernel fn decode(words: [u32], mut y: [f32])
      y[0] = bitcast(words[0], f32)
    end"""
    module, x, y = loomc.compile(source, "flow"), reference.array([3], f32), reference.empty(1)
    with loomc.Tape() as tape:
        module["encode"](x, first := reference.empty(1, u32), threads=1)
        module["move"](first, second := reference.empty(1, u32), threads=1)
        module["decode"](second, y, threads=1)
    with pytest.raises(CompileError, match=rf"(?s)<flow>:9:.*bits of another.*decode was launched at {__file__}"):
        tape.backward(y)
    with loomc.Tape() as tape:
        module["move"](x.reinterpret(u32), y.reinterpret(u32), threads=1)
    with pytest.raises(TypeError, match="two different types"):
        tape.backward(y, inputs=[x])


def test_the_library_of_operations(reference):
    a, b = uniform(3, 5), uniform(5)
    held, loss = [reference.array(a), reference.array(b)], reference.empty(())
    with loomc.Tape() as tape:
        ops.sum(ops.abs(ops.subtract(ops.negative(held[0]), held[1])), out=loss)
    tape.backward(loss)
    for ours, theirs in zip(held, by_differences(lambda a, b: abs(-a - b).sum(), [a, b], 1), strict=True):
        np.testing.assert_allclose(tape.grad(ours).numpy(), theirs, atol=1e-5)
