"""A pool that spans devices."""

import pytest

import loomc
from loomc.runtime import LoomError, OutOfMemory, Pool
from tests.runtime.looms.conftest import poke
from tests.runtime.looms.test_stack import program, stacks


@pytest.fixture
def wide(pair):
    with Pool(pair) as made:
        yield made


def test_copies_and_mail_cross_devices(wide, pair):
    here, there = wide.boot(globals_size=2, precision="f16"), wide.boot(globals_size=4, device=pair[1])
    assert [loomc.device_of(each) for each in (here, there.globals)] == list(pair)
    here.globals[:] = [1.5, -2, 3, 4]
    for device in pair:
        there.globals[:] = 0
        box = wide.mailbox(2, 1, convert=True, device=device)
        box.send(here.globals)
        assert box.receive(there.globals) == 4
        assert there.globals.numpy().tolist() == [1.5, -2, 3, 4]
    here.metrics[:4] = there.globals
    assert here.metrics.numpy()[:4].tolist() == [1.5, -2, 3, 4]


def test_a_device_must_be_the_pools(wide, pair, reference):
    for wrong in ([], [pair[0], pair[0]]):
        with pytest.raises(ValueError, match="at least one device"):
            Pool(wrong)
    for use in (lambda: wide.boot(device=reference), lambda: wide.stack().move(reference)):
        with pytest.raises(ValueError, match="not one of the pool's"):
            use()
    with pytest.raises(ValueError, match="on its own device"):
        wide.stack().boot(device=pair[1])
    with Pool(reference) as other, pytest.raises(ValueError, match="not in the same pool"):
        other.boot().metrics[:] = wide.boot().metrics


def test_a_stack_moves_with_all_that_it_has(wide, pair, kernels, step):
    source, stack = stacks(wide, 2, quota=1)
    loom, inner = stack.main, stack.stack().boot(globals_size=2)
    view, box = loom.globals[:2], source.chain(stack, source.main.globals[:1])
    inner.set_heap([3, 4])
    inner.dispatch(kernels["add_heap"], groups=1)
    add = inner.build()
    add.run()
    loom.dispatch(kernels["schedule"], 1, groups=1)
    loom.dispatch(step, 2, 1, groups=loom.control[2:5])
    loom.dispatch(poke, 0, groups=1)
    each = loom.build()
    source.main.globals[:] = 10
    source.run()
    stack.run(each)
    source.run()
    before = wide.nbytes
    with wide.paused():
        stack.submit(each)
        stack.poll()
        loom.dispatch(step, 1, 100, threads=3)
        stack.move(pair[1])
    assert {loomc.device_of(each) for each in (stack, loom, inner, view, box)} == {pair[1]}
    stack.wait()
    assert (view.numpy().tolist(), wide.nbytes) == ([21, 3], before)
    add.run()
    loom.build().run()
    assert (loom.globals.numpy().tolist(), inner.globals.numpy().tolist()) == ([121, 103, 103, 3], [6, 8])
    loom.dispatch(poke, 9, groups=1)
    with pytest.raises(IndexError):
        loom.build().run()


def test_a_narrow_stack_moves_to_another_kind_of_device(vulkan, reference):
    @loomc.jit(workgroup=4)
    def double(globals: loomc.Array):
        globals[loomc.global_id().x] *= 2

    with Pool([vulkan, reference]) as pool:
        stack = pool.stack()
        stack.boot(globals_size=1, precision="int8").globals[:] = [1, -2, 3, 40]
        stack.main.dispatch(double, groups=1)
        each = stack.main.build()
        for device in (reference, vulkan):
            stack.move(device)
            stack.run(each)
        assert stack.main.globals.numpy().tolist() == [4, -8, 12, 127]


def test_a_refused_move_changes_nothing(wide, pair, step, monkeypatch):
    (stack,) = stacks(wide, 1)
    each, last = program(stack, step, (1, 1)), stack.boot()
    last.set_heap(pair[0].zeros(1))
    with pytest.raises(LoomError, match="heap is a device array"):
        stack.move(pair[1])
    last.set_heap([0] * 99)
    allocate = pair[1]._backend._allocate

    def scarce(nbytes):
        if nbytes > 100:
            raise OutOfMemory("injected")
        return allocate(nbytes)

    monkeypatch.setattr(pair[1]._backend, "_allocate", scarce)
    with pytest.raises(OutOfMemory):
        stack.move(pair[1])
    stack.run(each)
    assert loomc.device_of(stack.main) is pair[0] and stack.main.globals.numpy().tolist() == [1] * 4
