"""Device arrays where they stand in for NumPy's."""

import copy
import pickle
from typing import NamedTuple

import numpy as np
import pytest

import loomc

PARTICLE = np.dtype({"names": ["position", "id"], "formats": [("f8", 2), "u4"], "offsets": [0, 16], "itemsize": 32})


class Particle(NamedTuple):
    id: int
    position: tuple[float, float]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1, 2**64 - 1], "u8"),
        (np.array([-1, 2**31 - 1]), "i4"),
        (np.array([-0.0, 3.0, 2.0**63]), "u8"),
        (np.array([0.1, np.inf]), "f4"),
        (np.array([1, 0]), "?"),
        ([0.1, 1j], "c8"),
        ([], "u4"),
        (7, "i2"),
        (range(3), "f2"),
        ([((1, 2), 3), ((4, 5), 6)], PARTICLE),
        (((1, 2), 3), PARTICLE),
        ([], PARTICLE),
    ],
)
def test_values_that_fit_convert_as_in_numpy(reference, values, dtype):
    np.testing.assert_array_equal(reference.array(values, dtype).numpy(), np.array(values, dtype), strict=True)


@pytest.mark.parametrize(
    ("values", "dtype", "error", "message"),
    [
        (np.array([2**40, 1]), "u4", ValueError, "does not fit in uint32"),
        (np.array([-1]), "u8", ValueError, "does not fit in uint64"),
        (np.array([2.0**31]), "i4", ValueError, "does not fit in int32"),
        (np.array([2.0**63]), "i8", ValueError, "does not fit in int64"),
        (np.array([1.5]), "i4", TypeError, "needs integers"),
        (np.array([np.nan, np.inf]), "i4", TypeError, "needs integers"),
        ([1e300], "f4", ValueError, "does not fit in float32"),
        ([1e300j], "c8", ValueError, "does not fit in complex64"),
        (np.array([1j]), "f4", TypeError, "needs numbers"),
        ([2], "?", ValueError, "does not fit in bool"),
        ([[1], [1, 2]], "f4", ValueError, "rows of different lengths"),
        (np.ones((2, 3)), ("f4", 4), ValueError, r"ends in \(4,\), not \(2, 3\)"),
        ({"position": (1, 2), "id": -1}, PARTICLE, ValueError, "does not fit in uint32, in member 'id'"),
        ({"position": 1, "id": 1}, PARTICLE, ValueError, r"ends in \(2,\), not \(\), in member 'position'"),
        ({"position": [(1, 2)], "id": [1, 2]}, PARTICLE, ValueError, r"shape \(1,\), not \(2,\), in member 'id'"),
        ({"id": 1}, PARTICLE, TypeError, "lacks the member 'position'"),
        ((1, 2, 3), PARTICLE, ValueError, "not a tuple of 3"),
        (np.ones(4), PARTICLE, TypeError, "needs a dict or a structured array"),
    ],
)
def test_values_that_would_change_are_refused(reference, values, dtype, error, message):
    with pytest.raises(error, match=message):
        reference.array(values, dtype)


@pytest.mark.parametrize("kind", [bytes, bytearray])
@pytest.mark.parametrize("dtype", ["u4", "f8", "2f4", "f4,u4"])
def test_bytes_are_memory(reference, kind, dtype):
    raw = kind(range(16))
    expected = np.frombuffer(raw, dtype)
    assert np.array_equal(reference.array(raw, dtype).numpy(), expected)
    assert reference.array(raw).numpy().tolist() == list(raw)
    array = reference.zeros((1, len(expected)), dtype)
    array.assign(raw)
    assert np.array_equal(array.numpy()[0], expected)
    with pytest.raises(ValueError, match="cannot assign 8 bytes to an array of 16"):
        array.assign(raw[:8])
    with pytest.raises(ValueError, match="has 3 bytes"):
        reference.array(raw[:3], dtype)


def test_members_go_by_name(reference):
    expected = np.array([((1, 2), 3)], PARTICLE)
    swapped = np.array([(3, (1, 2))], [("id", "i8"), ("position", "f4", 2)])
    for values in ([{"id": 3, "position": (1, 2)}], {"id": [3], "position": [(1, 2)]}, [Particle(3, (1, 2))], swapped):
        np.testing.assert_array_equal(reference.array(values, PARTICLE).numpy(), expected, strict=True)


def test_a_vectors_lanes_are_the_last_axis(reference):
    rows = np.arange(6).reshape(3, 2)
    np.testing.assert_array_equal(reference.array(rows, ("f4", 2)).numpy(), rows.astype("f4"), strict=True)


def test_truth_and_numbers_are_the_only_elements(reference):
    for value in (0.0, 2.5):
        for shape in ((), (1,), (1, 1)):
            array = reference.array(np.full(shape, value))
            assert (bool(array), int(array), float(array)) == (bool(value), int(value), value)
    for count in (0, 2):
        with pytest.raises(ValueError, match="only an array of one element has a truth value"):
            bool(reference.zeros(count))


def test_copies_are_apart_and_reshaped_arrays_are_not(device):
    values = np.arange(6, dtype="f4")
    array = device.array(values)
    copies, view = [array.copy(), copy.copy(array), *copy.deepcopy([array])], array.reshape(-1, 3)
    assert (view.shape, view.ndim, view.reshape((3, 2)).shape) == ((2, 3), 2, (3, 2))
    view.assign(-values.reshape(2, 3))
    array.assign(view.reshape(6))
    assert array.numpy().tolist() == (-values).tolist()
    assert [each.numpy().tolist() for each in copies] == [values.tolist()] * 3
    with pytest.raises(ValueError, match="cannot reshape array of size 6"):
        array.reshape(4)


def test_a_kernel_sees_an_array_and_its_view_as_one(native):
    @loomc.jit(workgroup=1)
    def twice(flat: loomc.Array[loomc.f32], grid: loomc.Array[loomc.f32, 2]):
        flat[3] = grid[1, 1] + 1
        flat[0] = grid[1, 1] + 1

    array = native.zeros(4)
    twice(array, array.reshape(2, 2), threads=1)
    assert array.numpy().tolist() == [2, 0, 0, 1]


def test_what_is_missing_names_what_to_use(reference):
    x = reference.zeros(3)
    with pytest.raises(ValueError, match="use its fill"):
        x.assign(0)
    with pytest.raises(TypeError, match="pickle its numpy"):
        pickle.dumps(x)


def test_a_device_array_is_no_const(reference):
    @loomc.jit
    def fill(x: loomc.Array, value: loomc.Const):
        x[0] = value

    with pytest.raises(TypeError, match="'value' of fill is a Const, so it cannot be a DeviceArray"):
        fill(reference.zeros(1), reference.zeros(()), threads=1)


def test_reinterpreted_arrays_share_their_memory(device):
    array = device.array(np.float32([[1, 2], [3, 4]]))
    bits = array.reinterpret(loomc.u32)
    assert bits.numpy().tolist() == np.float32([1, 2, 3, 4]).view(np.uint32).tolist()
    bits.put(np.uint32([0]), 3)
    assert array.numpy().tolist() == [[1, 2], [3, 0]]
    assert bits.shares_memory(array) and not array.copy().shares_memory(array)
    with pytest.raises(ValueError, match="6 bytes is not a whole number of uint32"):
        device.empty(6, np.uint8).reinterpret(np.uint32)


@pytest.mark.parametrize("on_host", [False, True])
def test_get_reads_a_range_to_the_host_or_to_the_device(device, on_host):
    array, here, there = device.empty(9, np.uint8, on_host=on_host), np.empty(3, np.uint8), device.empty(2, np.uint8)
    array.put(np.arange(9, dtype=np.uint8))
    array.get(here, 5)
    array.get(there, 7)
    assert (here.tolist(), there.numpy().tolist()) == ([5, 6, 7], [7, 8])
    with pytest.raises(ValueError, match="3 elements from 7 on do not fit"):
        array.get(here, 7)
    with pytest.raises(TypeError, match="of uint8 into one of int8"):
        array.get(here.view(np.int8))
    with pytest.raises(TypeError, match="C-contiguous"):
        array.get(here[::2])


def test_scalar_types_have_dtypes():
    assert [loomc.as_dtype(each) for each in (loomc.f16, loomc.i64, "u1")] == [np.float16, np.int64, np.uint8]
