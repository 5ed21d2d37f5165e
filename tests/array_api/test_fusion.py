"""What is fused, and that no later write changes an earlier result."""

import threading
import weakref

import numpy as np
import pytest

import loomc
import loomc.array_api as xp
from loomc.jit import pending
from loomc.jit.fusion import kernels
from loomc.lib import ops
from loomc.runtime import DeviceError, Pool
from tests.array_api.conftest import same

HOST = np.arange(8, dtype="f4")


@loomc.jit
def overwrite(x: loomc.Array[loomc.f32]):
    x[loomc.global_id().x] = -1


def test_a_reduction_computes_its_operand(native, launches, monkeypatch):
    hosts = np.random.default_rng(0).random((2, 10_000), "f4")
    a, b = map(native.array, hosts)
    sizes, allocate = [], native._backend.allocate
    monkeypatch.setattr(native._backend, "allocate", lambda nbytes: sizes.append(nbytes) or allocate(nbytes))
    same(abs(a - b).max(), abs(hosts[0] - hosts[1]).max())
    reading = [args for _, args in launches if any(getattr(each, "size", 0) == a.size for each in args)]
    assert len(reading) == 1 and max(sizes) < 100


def test_an_assignment_computes_its_source(reference, launches):
    x, y = reference.array(HOST), reference.zeros(8)
    y[1:-1] = (x[2:] + x[:-2]) / 2
    x[...] = kept = x * x + 1
    x += 1
    assert len(launches) == 4  # `kept` is copied out of `x` before that changes again.
    same(y[1:-1], HOST[1:-1])
    same(kept, HOST * HOST + 1)


def test_fusing_rounds_each_operation(native):
    a, b, c = np.random.default_rng(1).random((3, 999), "f4")
    same(native.array(a) * native.array(b) - native.array(c), a * b - c)


WRITES = {
    "item": lambda x: x.__setitem__(slice(None, None, 2), 0),
    "mask": lambda x: x.__setitem__(x > 2, 0),
    "indices": lambda x: x.__setitem__([1, 1], 0),
    "in place": lambda x: x.__imul__(0),
    "assign": lambda x: x.assign(-HOST),
    "assign from the device": lambda x: x.reshape(2, 4).assign(x.device.zeros((2, 4))),
    "put": lambda x: x[2:].put(x.device.zeros(2)),
    "put during": lambda x: x.put(x.device.zeros(2), 3, during=lambda: None),
    "get": lambda x: x.device.zeros(8).get(x),
    "reinterpret": lambda x: x.reinterpret("u1").put(np.ones(9, "u1")),
    "kernel": lambda x: overwrite(x, threads=8),
    "kernel on a view": lambda x: overwrite(x[::-2], threads=4),
    "library": lambda x: ops.full(4, 0, out=x[4:]),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_leaves_earlier_results(native, write):
    x = native.array(HOST)
    # The second time, a launch takes its shortcut.
    for _ in range(2):
        x.assign(HOST)
        double, element, taken = x * 2, x[6], x[[1, 2]]
        more = double + x[::-1]
        WRITES[write](x)
        assert not np.array_equal(x, HOST)
        assert [each.tolist() for each in (double, more, element, taken)] == [[*HOST * 2], [*HOST + 7], 6, [1, 2]]


def test_a_replay_leaves_earlier_results(native):
    x = native.array(HOST)
    before = x + 1
    graph = native.record(lambda: overwrite(x, threads=8))
    after = x + 1
    graph.replay()
    same(before, HOST + 1)
    same(after, HOST + 1)


def test_a_graph_records_the_expressions_that_are_built_in_it(native):
    x, kept = native.array(HOST), []
    earlier = x + 1
    graph = native.record(lambda: kept.append(x + earlier))
    for value in (10, 20):
        x.fill(value)
        graph.replay()
        same(kept[0], HOST + 1 + value)


def test_another_thread_s_expression_is_not_recorded(native):
    x, kept = native.array(HOST), []

    def work():
        thread = threading.Thread(target=lambda: kept.append(x + 1))
        thread.start()
        thread.join()
        overwrite(x, threads=8)

    native.record(work)
    same(kept[0], HOST + 1)


def test_a_loom_leaves_earlier_results(native):
    x = native.array(HOST)
    before = x + 1
    with Pool(native) as pool:
        loom = pool.boot(reg_size=1)
        loom.set_heap(x)
        after = x + 1
        loom.heap.assign(-HOST)
        same(x, -HOST)
        with pytest.raises(ValueError, match="view of part of one"):
            loom.set_heap(x[1:])
        loom.heap.assign(HOST)
    same(before + after, 2 * HOST + 2)


def test_an_exported_array_leaves_earlier_results(reference, monkeypatch):
    """The reference device stands in for CUDA, and a write to its bytes for the other library's."""
    x, backend = reference.array(HOST), reference._backend
    x._buffer.address, before = x._buffer.raw.ctypes.data, x + 1
    with monkeypatch.context() as patch:
        for name, value in {"kind": "cuda", "ordinal": 0, "lend": lambda buffer: None}.items():
            patch.setattr(backend, name, value, raising=False)
        tensor, _ = loomc.jit.dlpack._unwrap(capsule := x.reshape(2, 4)[:, 1:].T.__dlpack__())
        assert (tensor.data - x._buffer.address, tensor.shape[:2], tensor.strides[:2]) == (4, [3, 2], [1, 4])
        with pytest.raises(BufferError, match="negative step"):
            x[::-1].__dlpack__()
    after = x + 1
    x._buffer.raw[:] = 0
    same(before + after, 2 * HOST + 2)
    del tensor, capsule


@pytest.mark.parametrize(
    "line", ["x[1:] = x[:-1]", "x[:] = x[::-1] * 2", "x += x.T", "x[...] = x[1]", "x[[1, 2, 1]] = x[:3]"]
)
def test_overlapping_assignment_is_numpy_s(native, line):
    host = np.arange(90 * 90, dtype="f4").reshape(90, 90)
    x = native.array(host)
    exec(line, {"x": x})
    exec(line, {"x": host})
    same(x, host)


def test_sizes_offsets_and_numbers_share_a_kernel(reference, launches):
    for size in (5, 17, 1500):
        host = np.arange(size * 7, dtype="f4").reshape(size, 7)
        same(reference.array(host)[size // 3 :, 1:] * size + 0.5, host[size // 3 :, 1:] * size + 0.5)
    assert len({kernel for kernel, _ in launches}) == 1


def test_expressions_that_look_alike_keep_their_own_operands(reference):
    hosts = {"a": HOST, "b": HOST[::-1] * 3}
    arrays = {name: reference.array(each) for name, each in hosts.items()}
    lines = ["a * a - 1", "a * b - 1", "b * a - 2", "(c := a + 1) - c * b", "(a + 1) - (a + 2) * b", "a[1:] - a[:-1]"]
    for line in [*lines, "a[:-1] - a[1:]", "a[:-1] - b[1:]", "(a - b).max()", "(a - b).min()", "(a - a).max()"]:
        same(eval(line, arrays), eval(line, hosts), label=line)


def test_long_rows_with_whole_and_ragged_pieces(reference):
    """These kernels have no bounds checks, and the reference device reports any index that would need one."""
    host = np.random.default_rng(2).integers(-99, 99, (3, 2 * 8192 + 77)).astype("f4")
    x = reference.array(host)
    same((x[::-1, 1:] * x[0, :-1]).sum(axis=1), (host[::-1, 1:] * host[0, :-1]).sum(axis=1))


def test_a_long_chain_is_cut(reference, launches):
    x, host = reference.array(HOST), HOST
    first = weakref.ref(x._buffer)
    for step in range(200):
        x, host = x * 0.5 + step, host * 0.5 + step
    same(x, host)
    assert len(launches) < 20 and len({kernel for kernel, _ in launches}) <= 3
    launches.clear()
    assert first() is None


def test_a_loop_with_a_test_settles_on_its_kernels(reference, launches):
    x = reference.array(HOST)
    for _ in range(20):
        x, old = x * 0.5, x
        assert abs(x - old).max() > 0
    assert len({kernel for kernel, _ in launches}) <= 4


def test_many_inputs_and_many_numbers(driver):
    hosts = [HOST + k for k in range(15)]
    same(
        sum(driver.array(x) * np.float64(k) for k, x in enumerate(hosts)),
        sum(x * np.float64(k) for k, x in enumerate(hosts)),
    )


def test_an_unused_expression_is_forgotten(reference, launches):
    x, count = reference.array(HOST), len(pending.arrays)
    x + 1
    x.assign(HOST)
    assert not launches and len(pending.arrays) <= count


def test_timing_includes_what_the_work_returns(reference, launches):
    x = reference.array(HOST)
    reference.time(lambda: x + 1)
    assert len(launches) == 1


def test_a_missing_feature_is_raised_by_the_operation(vulkan, monkeypatch):
    monkeypatch.setattr(vulkan._backend, "features", vulkan.features - {"int64"})
    n = vulkan.array(np.int32([3, 9, 1]))
    same(n.argmax(), np.int32(1))
    with pytest.raises(DeviceError, match="needs int64"):
        n * np.int64(3) - 1


def test_structs_move_through_views(reference):
    host = np.array([(k, k / 2) for k in range(6)], [("n", "u2"), ("x", "f4")])
    x = reference.array(host)
    x[::2], host[::2] = x[::-2], host[::-2].copy()
    same(xp.flip(x), host[::-1])


def test_copies_take_views(reference):
    x, host, out = reference.array(HOST), HOST.copy(), np.empty(2, "f4")
    x[::-2].put(np.float32([20, 21]), 1)
    host[::-2][1:3] = 20, 21
    x[1:].get(x[:4:2], 4)
    host[:4:2] = host[5:7]
    x[3:].get(out, 2)
    assert (x.tolist(), out.tolist()) == (host.tolist(), host[5:7].tolist())
    assert x[::2].shares_memory(x[2:3]) and not x[::2].shares_memory(x[1::2]) and x[::-2].strides == (-8,)


def test_grids_fold_into_two_dimensions(reference, monkeypatch):
    monkeypatch.setattr(reference._backend, "limits", reference._backend.limits._replace(max_groups=(2, 99, 1)))
    host = np.arange(5 * kernels.THREADS * kernels.REDUCED, dtype="i4")
    same((reference.array(host) + 1).max(), host.max() + 1)
    same(reference.array(host) + 1, host + 1)
