"""A precision per loom, the kernels that it picks, and conversion on the way through a mailbox."""

import warnings

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import loomc


def fields(numbers, bits):
    """Two's complement integers as words, the first in the lowest bits."""
    rows = (np.int64(numbers) & (1 << bits) - 1).reshape(-1, 32 // bits)
    return (rows << bits * np.arange(32 // bits)).sum(1)


def examples(precision):
    rng = np.random.default_rng(5)
    x = rng.standard_normal(64).astype(np.float32)
    if precision == "f16":
        return x, x.astype(np.float16).view(np.uint32), x.astype(np.float16)
    if precision == "bf16":
        bits = x.view(np.uint32)
        upper = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return x, fields(upper, 16), (upper << 16).view(np.float32)
    if precision == "binary":
        return np.sign(x), fields(x < 0, 1), np.sign(x)
    bits, lowest, highest = {"int8": (8, -128, 127), "int4": (4, -8, 7), "ternary": (2, -1, 1)}[precision]
    x = np.array([lowest, highest, *rng.integers(lowest, highest + 1, 62)])
    return x, fields(x, bits), x


@pytest.mark.parametrize("precision", ["f16", "bf16", "int8", "int4", "ternary", "binary"])
def test_numbers_are_packed_and_unpacked(plain, precision):
    numbers, words, stored = examples(precision)
    made = plain.boot(globals_size=len(words) + 2, precision=precision)
    made.globals[1:-1] = numbers
    assert made.globals.bits.numpy().tolist() == [0, *words, 0]
    assert_array_equal(made.globals[1:-1], stored)


@pytest.mark.parametrize(
    ("precision", "number"), [("f16", 65520.0), ("bf16", 3.4e38), ("int8", 128), ("int4", 0.5), ("binary", 0)]
)
def test_a_number_that_does_not_fit_is_refused(plain, precision, number):
    with pytest.raises(ValueError, match=f"element 1 is .*, which {precision} cannot hold"):
        plain.boot(globals_size=1, precision=precision).globals[:] = [1, number]


def test_precision_across_mailbox(pool):
    sender, receiver = pool.boot(globals_size=5, precision="f16"), pool.boot(globals_size=4, precision="int8")
    halves = np.float16([1.5, 2.5, -3.25, 300, -300, np.nan, np.inf, 126.6, -0.0, 7])
    sender.globals.bits[:] = halves.view(np.uint32)
    receiver.globals.bits[:] = 0x01010101
    box = pool.mailbox(5, 1, convert=True)
    box.send(sender.globals)
    assert box.receive(receiver.globals) == 3
    expected = np.clip(np.rint(np.nan_to_num(halves)), -128, 127)
    assert receiver.globals.bits.numpy().view(np.int8).tolist() == [*expected, 0, 0, 1, 1, 1, 1]


def test_a_mismatch_is_refused_and_the_message_kept(plain):
    sender, box = plain.boot(globals_size=2, precision="f16"), plain.mailbox(2, 1)
    wrong, right = (plain.boot(globals_size=2, precision=each) for each in ("int8", "f16"))
    sender.globals.bits[:] = [3, 4]
    box.send(sender.globals)
    with pytest.raises(ValueError, match="is f16, not int8, and the mailbox does not convert"):
        box.receive(wrong.globals)
    with pytest.raises(TypeError, match="hold int8, not f16"):
        wrong.globals[:] = sender.globals
    box.receive(right.globals)
    assert right.globals.bits.numpy().tolist() == [3, 4]


NARROW = ["f16", "bf16", "int8", "int4", "ternary", "binary"]


@loomc.jit(workgroup=64)
def generic(heap: loomc.Array, globals: loomc.Array, metrics: loomc.Array[loomc.f32], scale: float):
    i = loomc.global_id().x
    if i < len(heap):
        globals[i] = heap[len(heap) - 1 - i] * scale
    if i == 0:
        total = 0.0
        for k in range(len(heap)):
            total += heap[k] * heap[k] * 1024
        metrics[0], metrics[1] = total, len(globals)


def stored_as(precision, x):
    if precision in ("f16", "bf16"):
        with np.errstate(over="ignore"):
            return x.astype(np.float16 if precision == "f16" else ml_dtypes.bfloat16).astype(np.float32)
    if precision == "binary":
        return np.where(x < 0, -1, 1)
    return np.clip(np.rint(np.nan_to_num(x)), *{"int8": (-128, 127), "int4": (-8, 7), "ternary": (-1, 1)}[precision])


@pytest.mark.parametrize("precision", NARROW)
def test_one_kernel_is_compiled_for_each_precision(pool, precision):
    _, words, numbers = examples(precision)
    numbers = np.float32(numbers)
    loom = pool.boot(globals_size=len(words) + 1, precision=precision)
    loom.set_heap(numbers)
    loom.globals.bits[:] = 0x5A5A5A5A
    for scale in (1.5, -0.5, 1e5, np.nan):
        loom.dispatch(generic, scale, threads=64)
        loom.build().run()
        assert_array_equal(loom.globals[:-1], stored_as(precision, numbers[::-1] * np.float32(scale)))
    assert loom.globals.bits.numpy()[-1] == 0x5A5A5A5A
    # The sum is beyond every format's range or digits.
    total, count = loom.metrics.numpy()[:2]
    assert total == pytest.approx(1024 * np.sum(np.float64(numbers) ** 2), rel=1e-5)
    assert count == 64 + 64 // len(words)


def test_bounds_count_numbers(pool):
    source = """
        @group(0) @binding(1) var<storage, read_write> metrics: array<f32>;
        @group(0) @binding(2) var<storage, read_write> globals: array<f32>;
        @compute @workgroup_size(2) fn main(@builtin(local_invocation_index) i: u32) {
            metrics[i] = globals[31 + i];
        }
        @compute @workgroup_size(1) fn other() { globals[0] = 2.5; }"""
    module, loom, wide = loomc.compile(source), pool.boot(globals_size=1, precision="binary"), pool.boot(globals_size=1)
    loom.dispatch(module["main"], groups=1)
    wide.dispatch(module["other"], groups=1)
    with warnings.catch_warnings(action="ignore"):
        loom.build().run()
    wide.build().run()
    assert (loom.metrics.numpy()[:2].tolist(), wide.globals.numpy()[0]) == ([1, 0], 2.5)


def test_a_narrow_index_is_checked(plain):
    @loomc.jit(workgroup=1)
    def put(globals: loomc.Array[loomc.f32], at: int):
        globals[at] = -3

    loom = plain.boot(globals_size=1, precision="int4")
    for at in (-1, 2, 8):
        loom.dispatch(put, at, groups=1)
    with pytest.raises(IndexError):
        loom.build().run()
    assert loom.globals.numpy().tolist() == [0, 0, -3, 0, 0, 0, 0, -3]


def test_what_cannot_be_narrowed_is_refused(plain):
    @loomc.jit(workgroup=1)
    def vectors(globals: loomc.Array[loomc.vec4f]):
        globals[0] *= 2

    @loomc.jit(workgroup=1)
    def atomic(globals: loomc.Array[loomc.f32]):
        loomc.atomic_add(globals[0], 1.0)

    @loomc.jit(workgroup=1)
    def count(globals: loomc.Array[loomc.u32], metrics: loomc.Array[loomc.f32]):
        metrics[0] = len(globals)

    loom = plain.boot(globals_size=4, precision="f16")
    with pytest.raises(TypeError, match="takes the globals as f32, but the loom holds f16"):
        loom.dispatch(vectors, groups=1)
    with pytest.raises(loomc.CompileError, match=r"test_precision.py:\d+.*'globals' holds f16"):
        loom.dispatch(atomic, groups=1)
    loom.dispatch(count, groups=1)
    loom.build().run()
    assert loom.metrics.numpy()[0] == 4
