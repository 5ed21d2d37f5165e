"""What a library asks of devices and looms."""

import json

import pytest

import loomc
from loomc.runtime import Pool


def test_a_device_tells_its_sizes(vulkan, reference):
    assert vulkan.memory_bytes > 0 and vulkan.max_binding_bytes >= 128 << 20
    assert vulkan.unified_memory or vulkan.is_gpu
    assert reference.memory_bytes is None


def test_whatever_is_on_a_device_leads_back_to_it(reference):
    with Pool(reference) as pool:
        loom = pool.boot(globals_size=2)
        things = reference.empty(1), pool, loom, loom.globals[:0], pool.mailbox(1, 1), pool.stack()
        assert {loomc.device_of(each) for each in things} == {reference}
    with pytest.raises(TypeError, match="a list is not on a device"):
        loomc.device_of([])
    with Pool(reference._backend) as bare, pytest.raises(TypeError, match=r"from loomc\.device"):
        loomc.device_of(bare)


def test_a_checkpointer_restores_nothing_until_it_is_told_to(reference):
    saved = {}

    def store(name, words):
        saved[name] = words.bits.numpy()
        return name

    with Pool(reference) as pool:
        loom, other = pool.boot(globals_size=2), pool.boot(globals_size=3)
        loom.globals.assign([1, 2])
        with loomc.Checkpointer([loom]) as checkpointer:
            form = json.loads(json.dumps(checkpointer.describe(loom, "a", store)))
        loom.globals.assign([3, 4])
        with loomc.Checkpointer([loom, other]) as checkpointer:
            with pytest.raises(ValueError, match="globals_size of 'b' is 3"):
                checkpointer.prepare_restore([(loom, "a", form), (other, "b", form)], saved.get)
            restore = checkpointer.prepare_restore([(loom, "a", form)], saved.get)
            assert loom.globals.numpy().tolist() == [3, 4]
            restore()
        assert loom.globals.numpy().tolist() == [1, 2]
