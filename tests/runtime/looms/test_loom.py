"""A loom's buffers, dispatches and programs."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import loomc
from loomc.runtime import DeviceError, LoomError, Pool, waiting
from loomc.runtime.looms import loom, program
from tests.runtime.kernels import random_words


def test_buffers_start_as_zeros_with_their_sizes(pool):
    pool.boot(2, 3, 50).globals[:] = 7
    pool.looms[0].close()
    made = pool.boot(2, 3, 50)
    for name, size in zip(loom.BUFFERS, (2 * 32 * 3, 16, 50, 16, 0), strict=True):
        assert_array_equal(getattr(made, name).numpy(), np.zeros(size, np.float32), strict=True)
    assert made.nbytes == 4 * (192 + 16 + 50 + 16)


def test_kernels_get_the_five_buffers_by_binding(pool, kernels):
    made = pool.boot(2, 3, 5)
    made.set_heap([1, 2, 3, 4])
    made.dispatch(kernels["by_number"], groups=1)
    made.build().run()
    assert [getattr(made, name).numpy()[-1] for name in loom.BUFFERS[:4]] == [1, 2, 3, 4]
    assert made.register(1, 31).numpy().tolist() == [0, 0, 1]


def test_a_program_keeps_its_order_and_runs_again(pool, step):
    made, expected = pool.boot(globals_size=100, precision="u32"), random_words(100)
    made.globals[:] = expected
    scalars = random_words(20, 1).reshape(10, 2)
    for a, b in scalars:
        made.dispatch(step, a, b=b, threads=100)
    made.dispatch(step, 0, 0, groups=0)
    chain = made.build()
    assert (len(chain), len(made.build())) == (10, 0)
    chain.run()
    chain.launch()
    chain.launch()
    chain.wait(60)
    assert chain.poll() and made.dispatches == 30
    for a, b in [*scalars] * 3:
        expected = expected * a + b
    assert_array_equal(made.globals, expected)


def test_a_kernel_sizes_a_later_dispatch(pool, kernels, step):
    made = pool.boot(globals_size=200, precision="u32")
    made.dispatch(step, 1, 100, groups=made.control[2:5])
    made.dispatch(kernels["schedule"], 2, groups=1)
    made.dispatch(step, 1, 1, groups=made.control[2:5])
    chain = made.build()
    chain.run()
    assert_array_equal(made.globals, np.arange(200) < 128)
    made.control.bits[2:5] = [1, 1, 1]
    chain.run()
    assert_array_equal(made.globals, 2 * (np.arange(200) < 128) + 100 * (np.arange(200) < 64))
    assert len(chain) == 3


def test_counts_beyond_the_limits_are_reported_and_not_run(pool, step):
    made = pool.boot(globals_size=4, precision="u32")
    made.control[0:3] = [1.0, 1.0, 1.0]
    made.dispatch(step, 1, 1, groups=made.control[0:3])
    chain = made.build()
    if pool._binder.device.limits.max_groups[1] >= 0x3F800000:
        pytest.skip("the device can dispatch such a grid")
    with pytest.raises(LoomError, match="indirect dispatch was skipped"):
        chain.run()
    made.control.bits[0:3] = 1
    chain.run()
    assert made.globals.numpy().tolist() == [1] * 4


def test_a_new_heap_reaches_programs_that_are_built(pool, device, kernels):
    made, shared = pool.boot(globals_size=3), device.array(np.float32([100, 200, 300, 400]))
    with pytest.raises(LoomError, match="heap, which has not been set"):
        made.dispatch(kernels["add_heap"], threads=3)
    made.set_heap([1, 2, 3])
    made.dispatch(kernels["add_heap"], threads=3)
    first = made.build()
    made.dispatch(kernels["add_heap"], threads=3)
    first.run()
    before = made.nbytes
    made.set_heap(shared)
    shared.assign(np.float32([10, 20, 30, 40]))
    first.run()
    made.build().run()
    assert made.globals.numpy().tolist() == [21, 42, 63]
    assert made.nbytes == before - 12
    with pytest.raises(ValueError, match="need a heap of 4 bytes"):
        made.set_heap([])


def test_copies_stay_on_the_device(pool, device, monkeypatch):
    first, second, data = pool.boot(1, 4, 8), pool.boot(1, 4, 8), random_words(8)
    first.globals.bits[:] = data
    array = device.zeros(2, np.uint32)
    with monkeypatch.context() as patch:
        patch.setattr(device._backend, "_read", None)
        patch.setattr(device._backend, "_write", None)
        second.globals[1:5] = first.globals[-4:]
        second.register(0, 2).assign(second.globals[1:5])
        array.assign(second.globals.bits[1:3])
        second.globals[6:] = array
        whole = device.array(second.globals.bits)
    assert whole.numpy().tolist() == [0, *data[4:], 0, *data[4:6]]
    assert_array_equal(second.registers.bits[8:12], data[4:])


@loomc.jit
def _shift(amount: loomc.f32, globals: loomc.Array, TIMES: loomc.Const = 1):
    if loomc.global_id().x < len(globals):
        globals[loomc.global_id().x] += amount * TIMES


def test_a_python_kernel_takes_its_other_arguments(plain):
    made = plain.boot(globals_size=2)
    made.dispatch(_shift, 1.5, TIMES=4, threads=2)
    made.build().run()
    assert made.globals.numpy().tolist() == [6, 6]


def test_a_bare_device_takes_pipelines(native, step):
    with Pool(native._backend) as bare:
        made = bare.boot(globals_size=2, precision="u32")
        made.control.bits[0:3] = 1
        made.dispatch(step._pipeline(native._backend), np.uint32([1, 9]).tobytes(), groups=made.control[0:3])
        made.build().run()
        assert made.globals.numpy().tolist() == [9, 9]
        with pytest.raises(DeviceError, match="needs a compiler"):
            bare.boot(globals_size=2, precision="f16").globals.numpy()


class Clock:
    def __init__(self):
        self.now = 100.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


def test_pacing_spaces_launches(plain, monkeypatch):
    clock = Clock()
    for module in (program, waiting):
        monkeypatch.setattr(module, "time", clock)
    made, times = plain.boot(), []
    made.pace, chain = 0.25, made.build()
    for _ in range(3):
        chain.run()
        times.append(clock.now)
    assert times == pytest.approx([100, 100.25, 100.5])
    with pytest.raises(TimeoutError, match="pace"):
        chain.run(timeout=0.1)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda made, step: made.globals[2:5], IndexError, "not within these 4"),
        (lambda made, step: made.globals[0], TypeError, "slice"),
        (lambda made, step: made.register(0, 32), IndexError, "no register 32"),
        (lambda made, step: made.globals.assign([1, 2]), ValueError, "2 words to 4"),
        (lambda made, step: made.globals.assign(np.uint32(0xFFFFFFF1)), ValueError, r"assign to \.bits"),
        (lambda made, step: made.globals.assign(1e39), ValueError, "f32 cannot hold"),
        (lambda made, step: made.globals.bits.assign(-1), ValueError, "u32 cannot hold"),
        (lambda made, step: made.globals.bits.assign(0.5), ValueError, "u32 cannot hold"),
        (lambda made, step: made.globals[0:2].assign(made.globals[1:3]), ValueError, "overlap"),
        (lambda made, step: made.dispatch(step, 1, groups=1), TypeError, "needs a value for 'b'"),
        (lambda made, step: made.dispatch(step, [], 1, 2, groups=1), TypeError, r"only its scalars \(a, b\)"),
        (lambda made, step: made.dispatch(step, 1, 2), TypeError, "groups= or threads="),
        (lambda made, step: made.dispatch(step, 1, 2, groups=(1, 1 << 20)), DeviceError, "max_groups"),
        (lambda made, step: made.dispatch(step, 1, 2, groups=made.globals[:3]), ValueError, "own control"),
        (lambda made, step: made.dispatch(print, groups=1), TypeError, "a loom takes"),
        (lambda made, step: made.build().poll(), LoomError, "not been launched"),
        (lambda made, step: made.build().run(timeout=-1), ValueError, "timeout"),
        (lambda made, step: setattr(made, "pace", float("nan")), ValueError, "pace"),
        (lambda made, step: loomc.device("reference").record(made.build().launch), LoomError, "recording"),
    ],
)
def test_wrong_calls_are_refused(plain, step, action, error, message):
    made = plain.boot(globals_size=4)
    with pytest.raises(error, match=message):
        action(made, step)
    assert len(made.build()) == 0


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ("@group(1) @binding(0) var<storage, read_write> x: array<u32>;", "bindings 0 to 4 of group 0"),
        ("@group(0) @binding(2) var<storage, read_write> x: array<u32, 9>;", "needs 36 bytes of globals"),
        ("@group(0) @binding(2) var<storage, read_write> x: array<u32>;", "'heap' at the binding of control"),
    ],
)
def test_bindings_that_do_not_suit_a_loom(plain, declaration, message):
    other = "heap" if "heap" in message else "y"
    text = f"{declaration} @group(0) @binding(3) var<storage> {other}: array<u32>;"
    kernel = loomc.compile(f"{text} @compute @workgroup_size(1) fn main() {{ x[0] = {other}[0]; }}")["main"]
    with pytest.raises(ValueError, match=message):
        plain.boot(globals_size=4).dispatch(kernel, groups=1)


def test_stale_objects_are_errors(pool, step):
    made, box = pool.boot(globals_size=4), pool.mailbox(4, 1)
    made.dispatch(step, 1, 1, groups=1)
    view, chain, freed = made.globals, made.build(), made.build()
    freed.close()
    with pytest.raises(LoomError, match="program is closed"):
        freed.run()
    chain.launch()
    made.close()
    made.close()
    uses = [view.numpy, chain.run, chain.poll, chain.wait, made.build, made.park, made.unpark, lambda: made.heap]
    uses += [lambda: view.assign(0), lambda: box.send(view), lambda: box.receive(view), lambda: made.set_heap([1])]
    for use in [*uses, lambda: made.dispatch(step, 1, 1, groups=1)]:
        with pytest.raises(LoomError, match="loom is closed"):
            use()
