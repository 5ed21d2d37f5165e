"""Allocation, and moving bytes to, from and between buffers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from loomc.runtime import OutOfMemory
from tests.runtime.kernels import download, random_words, upload


def random_bytes(count, seed=0):
    return random_words(count // 4 + 1, seed).view(np.uint8)[:count]


@pytest.mark.parametrize("size", [0, 1, 2, 3, 4, 255, 257, 70_001, (75 << 20) + 3])
def test_round_trip(device, size):
    data = random_bytes(size)
    buffer = upload(device, data)
    assert (buffer.nbytes, buffer.device) == (size, device)
    assert np.array_equal(download(buffer, np.uint8), data)


@pytest.mark.parametrize(
    "data",
    [
        np.arange(24, dtype=np.float16).reshape(2, 3, 4),
        np.array(2.5),
        np.arange(3) * 1j,
        np.array([(1, 2.0), (3, 4.0)], [("a", "u2"), ("b", "f8")]),
        np.zeros((0, 3)),
    ],
    ids=["3d", "0d", "complex", "structured", "empty"],
)
def test_any_contiguous_array(device, data):
    out = np.zeros_like(data)
    device.read(upload(device, data), out)
    assert_array_equal(out, data)


def test_bytes_and_bytearray(device):
    buffer, out = device.allocate(5), bytearray(5)
    device.write(buffer, b"hello")
    device.read(buffer, out)
    assert out == b"hello"


def test_ranges_at_any_alignment_leave_their_neighbours(device):
    rng = np.random.default_rng(1)
    models = [random_bytes(45, seed) for seed in range(2)]
    buffers = [upload(device, each) for each in models]
    for step in range(100):
        unit = 4 if step % 3 == 0 else 1
        size = rng.integers(0, 20) // unit * unit
        start, other = rng.integers(0, 46 - size, 2) // unit * unit
        target, source = rng.integers(0, 2, 2)
        if step % 2:
            models[target][start : start + size] = data = random_bytes(size, step)
            device.write(buffers[target], data, start)
        elif target != source or abs(start - other) >= size:
            models[target][start : start + size] = models[source][other : other + size]
            device.copy(buffers[source], other, buffers[target], start, size)
        part = np.zeros(size, np.uint8)
        device.read(buffers[target], part, other)
        assert_array_equal(part, models[target][other : other + size])
        assert_array_equal(download(buffers[target], np.uint8), models[target])


def test_a_write_takes_the_data_as_it_was(device):
    data = np.zeros(1 << 16, np.uint32)
    buffer = device.allocate(200 * data.nbytes)
    for step in range(200):
        data[:] = step
        device.write(buffer, data, step * data.nbytes)
    assert np.array_equal(download(buffer), np.arange(200, dtype=np.uint32).repeat(len(data)))


@pytest.mark.parametrize("size", [0, 1, 6, 256, 1000])
def test_clear_zeroes_one_buffer(device, size):
    data = np.full(size, 7, np.uint8)
    buffers = [upload(device, data) for _ in range(3)]
    device.clear(buffers[1])
    assert_array_equal([download(each, np.uint8) for each in buffers], [data, data * 0, data])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda device, buffer: device.allocate(-1), "cannot allocate -1"),
        (lambda device, buffer: device.write(buffer, bytes(17)), "17 bytes at offset 0 do not fit"),
        (lambda device, buffer: device.write(buffer, bytes(4), -4), "offset -4"),
        (lambda device, buffer: device.write(buffer, np.zeros(4, "u4")[::2]), "C-contiguous"),
        (lambda device, buffer: device.read(buffer, bytearray(4), 13), "offset 13"),
        (lambda device, buffer: device.read(buffer, bytes(4)), "read-only"),
        (lambda device, buffer: device.copy(buffer, 0, buffer, 4, 8), "overlap"),
        (lambda device, buffer: device.copy(buffer, 0, buffer, 12, 8), "do not fit"),
        (lambda device, buffer: device.copy(buffer, 0, buffer, 8, -4), "-4 bytes"),
    ],
)
def test_misuse(device, call, message):
    with pytest.raises(ValueError, match=message):
        call(device, device.allocate(16))


def test_too_large_an_allocation_leaves_the_device_usable(device):
    with pytest.raises(OutOfMemory, match=str(1 << 60)):
        device.allocate(1 << 60)
    assert_array_equal(download(upload(device, random_words(9))), random_words(9))


@pytest.mark.parametrize("size", [4, 65_536, 65_540, (1 << 20) + 4])
def test_writes_of_any_size_keep_their_order(device, size):
    buffer, model = device.allocate(size + 8), np.zeros(size + 8, np.uint8)
    device.clear(buffer)
    for step, (offset, count) in enumerate([(0, size), (4, size), (1, size), (8, size - 4), (4, size - 1)]):
        model[offset : offset + count] = data = random_bytes(count, step)
        device.write(buffer, data, offset)
    assert np.array_equal(download(buffer, np.uint8), model)
