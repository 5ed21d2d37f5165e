"""The cuda device beside PyTorch, CuPy and JAX, and the parts of DLPack that need no GPU."""

import gc
import weakref
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import loomc
from loomc.jit import dlpack
from loomc.lib import ops
from loomc.runtime import DeviceError
from loomc.runtime.device import Chip
from loomc.support import targets

KERNELS = """
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
var<immediate> runs: u32;
@compute @workgroup_size(64) fn add(@builtin(global_invocation_id) id: vec3u) {
    for (var k = 0u; k < 4; k++) { y[id.x * 4 + k] += x[id.x * 4 + k]; }
}
// Long enough for work that does not wait for it to come first.
@compute @workgroup_size(64) fn slowly(@builtin(global_invocation_id) id: vec3u) {
    var state = id.x;
    for (var k = 0u; k < runs; k++) { state = ((state ^ (state >> 7)) * 2654435761) | 1; }
    y[id.x] += x[id.x] * f32(state & 1);
}
"""
SLOW = 5_000_000


@pytest.fixture(scope="module")
def kernels():
    return loomc.compile(KERNELS)


def library(name):
    try:
        return import_module(name)
    except ImportError:
        pytest.skip(f"{name} is a large download")


@pytest.fixture
def torch(cuda):
    return library("torch")


@pytest.fixture
def cupy(cuda):
    return library("cupy")


@pytest.fixture
def jnp(cuda, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return library("jax.numpy")


class Tensor:
    """An array of a library that loomc has never heard of."""

    def __init__(self, array):
        self.array, self.dtype = array, array.dtype

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream=None, **options):
        return self.array.__dlpack__(**options)


@pytest.mark.parametrize("version", [None, (1, 0)])
@pytest.mark.parametrize("dtype", ["f2", "f8", "i4", "u8", "c16", "?"])
def test_a_capsule_holds_the_array_and_its_owner(dtype, version):
    class Given:
        def __dlpack__(self, stream):
            return dlpack.give(shared, 3, version)

    shared = dlpack.Shared(1 << 40, (5, 1, 3), np.dtype(dtype), False, owner := Given())
    taken, kept = dlpack.take(Given(), 7), weakref.ref(owner)
    assert taken[:4] == shared[:4]
    tensor, _ = dlpack._unwrap(taken.owner)
    assert (tensor.device_type, tensor.device_id) == (2, 3)
    del owner, tensor
    shared = None
    assert kept() is not None
    del taken
    assert kept() is None


def test_numpy_s_capsules_are_read():
    x = np.zeros((4, 6), np.float32)
    assert dlpack.take(Tensor(x[1:]), 0)[:4] == (x.ctypes.data + 24, (3, 6), x.dtype, False)
    assert dlpack.take(Tensor(x[:1, :2]), 0).shape == (1, 2)
    for strided in (x.T, x[:, :3], x[::-1]):
        taken = dlpack.take(Tensor(strided), 0)
        assert (taken.address, [4 * each for each in taken.strides]) == (strided.ctypes.data, [*strided.strides])
    x.flags.writeable = False
    assert dlpack.take(Tensor(x), 0).read_only


def test_another_library_s_host_array_is_updated_in_place(kernels, device):
    x, y = np.arange(512, dtype="f4").reshape(2, 256)
    expected = x + y
    kernels["add"](Tensor(x), Tensor(y), groups=1, device=device)
    assert_array_equal(y, expected)
    with pytest.raises(ValueError, match="on the host"):
        loomc.from_dlpack(Tensor(x))


def test_only_the_cuda_device_shares(reference):
    array = reference.array(np.arange(3))
    with pytest.raises(BufferError, match="only the cuda device shares"):
        array.__dlpack__()
    assert np.from_dlpack(array, device="cpu").tolist() == [0, 1, 2]


@pytest.mark.parametrize(("capability", "name"), [(70, "volta"), (75, "turing"), (86, "ampere"), (90, "hopper")])
def test_the_compute_capability_picks_the_target(capability, name):
    class Device:
        kind, chip = "cuda", Chip(0x10DE, capability, "CUDA")

    assert targets.for_device(Device()) == name


def test_spirv_is_refused(cuda, kernels, tmp_path):
    (tmp_path / "k.spv").write_bytes(kernels.spirv)
    with pytest.raises(DeviceError, match="needs the vulkan device"):
        loomc.load(tmp_path / "k.spv", unchanged=True)["add"](cuda.zeros(256), cuda.zeros(256), groups=1)


def test_an_unknown_library_s_array_is_waited_for(cuda, kernels):
    x, y = cuda.array(np.ones(256, "f4")), cuda.zeros(256)
    kernels["add"](Tensor(x), Tensor(y), groups=1)
    kernels["add"](loomc.from_dlpack(Tensor(y)), y, groups=1)
    assert_array_equal(y.numpy(), np.full(256, 2))


def test_bytes_for_a_struct_must_start_where_its_scalars_can(cuda):
    source = """struct Pair { small: u32, large: f64 }
        @group(0) @binding(0) var<storage, read_write> pair: Pair;
        @compute @workgroup_size(1) fn main() { pair = Pair(0, 1); }"""
    kernel, whole = loomc.compile(source)["main"], cuda.zeros(4, "f8")

    def at(start):
        buffer = cuda._backend.borrow(whole._buffer.address + start, 16, whole, False)
        return Tensor(loomc.DeviceArray(cuda, (16,), np.dtype("u1"), buffer))

    kernel(at(8), groups=1)
    assert whole.numpy().tolist() == [0, 0, 1, 0]
    for start in (1, 4):
        with pytest.raises(ValueError, match="'pair' of main starts at an address that is no multiple of 8"):
            kernel(at(start), groups=1)


def test_an_array_without_one_device_is_named(kernels):
    class Sharded(Tensor):
        def __dlpack_device__(self):
            raise BufferError("it is sharded")

    with pytest.raises(ValueError, match="argument 'x' of add cannot be shared: it is sharded"):
        kernels["add"](Sharded(np.zeros(4, "f4")), np.zeros(4, "f4"), groups=1)


def test_a_tensor_is_updated_in_place(torch, kernels):
    x, y = torch.randn(2, 256, device="cuda")
    expected = x + y
    kernels["add"](x, y=y, groups=1)
    assert torch.equal(y, expected)
    kernels["add"](y, y, groups=1)
    assert torch.equal(y, 2 * expected)


def test_python_kernels_see_a_tensor_s_shape_and_dtype(torch):
    @loomc.autotune()
    @loomc.jit(workgroup=8)
    def last_column(m: loomc.Array[None, 2], out: loomc.Array):
        i = loomc.global_id().x
        if i < m.shape[0]:
            out[i] = m[i, m.shape[1] - 1]

    for dtype in (torch.float16, torch.float64, torch.int32):
        m = torch.arange(35, device="cuda").reshape(5, 7).to(dtype)
        last_column(m, out := torch.zeros_like(m[:, 0]), threads=5)
        assert out.tolist() == [6, 13, 20, 27, 34]


def test_a_slice_may_start_at_any_element(torch, kernels):
    for start in range(4):
        whole, x = torch.zeros(300, device="cuda"), torch.arange(300.0, device="cuda")
        kernels["add"](x[3 : 3 + 256], whole[start : start + 256], groups=1)
        assert whole.tolist() == [0] * start + list(range(3, 259)) + [0] * (44 - start)
    with pytest.raises(ValueError, match="no multiple of 16"):
        loomc.from_dlpack(x[1:])


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda y: y.double(), TypeError, "needs an array of float32"),
        (lambda y: y.bfloat16(), TypeError, "needs an array of float32, not an array of bfloat16"),
        (lambda y: y.clone().requires_grad_(), ValueError, "cannot be shared: .*detach"),
        (lambda y: y.cfloat().conj().imag[:1], ValueError, "is a negated view"),
        (lambda y: y[4:], ValueError, "overlaps 'x' in part"),
    ],
)
def test_what_cannot_be_shared_is_named(torch, kernels, make, error, message):
    y = torch.zeros(256, device="cuda")
    with pytest.raises(error, match=message):
        kernels["add"](make(y), y, groups=1)


def test_a_tensor_on_the_gpu_is_not_taken_to_another_device(torch, kernels):
    with pytest.raises(ValueError, match="is on <cuda device"):
        kernels["add"](*torch.zeros(2, 256, device="cuda"), groups=1, device="reference")


@pytest.mark.parametrize("side", [False, True])
def test_pytorch_s_stream_and_the_device_s_take_turns(torch, kernels, side):
    with torch.cuda.stream(torch.cuda.Stream() if side else torch.cuda.default_stream()):
        x, y = torch.zeros(2, 64, device="cuda")
        for _ in range(3):
            torch.cuda._sleep(20_000_000)
            x += 1
            kernels["slowly"](x, y, SLOW, groups=1)
            y *= 10
        assert y.tolist() == [1230] * 64


@pytest.mark.parametrize("side", [False, True])
def test_cupy_s_stream_and_the_device_s_take_turns(cupy, kernels, side):
    with cupy.cuda.Stream(non_blocking=True) if side else cupy.cuda.Stream.null:
        x, y = cupy.zeros((2, 64), "f4")
        for _ in range(3):
            x += 1
            kernels["slowly"](x, y, SLOW, groups=1)
            y *= 10
        assert y.tolist() == [1230] * 64


def test_a_replay_takes_turns_with_the_stream_that_is_current_then(torch, cuda, kernels):
    x, y = torch.zeros(2, 64, device="cuda")
    inner = cuda.record(lambda: kernels["slowly"](x, y, SLOW, groups=1))
    graph = cuda.record(inner.replay)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for each in (inner, graph, graph):
            torch.cuda._sleep(20_000_000)
            x += 1
            each.replay()
            y *= 10
        assert y.tolist() == [1230] * 64


def test_a_jax_array_is_read_and_never_written(jnp, cuda, kernels):
    y = cuda.zeros(64)
    for step in range(3):
        kernels["slowly"](jnp.full(64, step + 1.0), y, SLOW, groups=1)
    x = jnp.from_dlpack(y)
    assert x.tolist() == [6] * 64
    with pytest.raises(ValueError, match="'y' is written by the kernel, but it is read-only"):
        kernels["add"](cuda.zeros(64), x, groups=1)
    with pytest.raises(ValueError, match="read-only"):
        loomc.from_dlpack(x).assign(np.zeros(64))


def test_others_share_a_device_array_and_outlive_it(torch, cupy, cuda, kernels):
    x, y = cuda.array(np.ones(64, "f4")), cuda.zeros(64)
    kernels["slowly"](x, y, SLOW, groups=1)
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.from_dlpack(y)
        assert tensor.tolist() == [1] * 64
    theirs = cupy.from_dlpack(y)
    theirs += 1
    kernels["slowly"](x, y, SLOW, groups=1)
    assert tensor.tolist() == [3] * 64
    del y, theirs
    gc.collect()
    others = [cuda.zeros(64) for _ in range(8)]
    assert tensor.tolist() == [3] * 64 and tensor.data_ptr() not in [each._buffer.address for each in others]


def test_a_view_serves_graphs_and_array_functions(torch, cuda, kernels):
    tensor, ones = torch.zeros(256, device="cuda"), torch.ones(256, device="cuda")
    graph = cuda.record(lambda: kernels["add"](ones + 1, tensor, groups=1))
    noise = [torch.full((256,), 9.0, device="cuda") for _ in range(8)]
    graph.replay()
    graph.replay()
    assert torch.from_dlpack(ops.cumsum(loomc.from_dlpack(tensor))).tolist() == list(range(4, 1028, 4))
    assert noise[0][0] == 9


def test_a_launch_keeps_no_tensor_alive(torch, kernels):
    before = torch.cuda.memory_allocated()
    kernels["add"](*torch.zeros(2, 1 << 20, device="cuda"), groups=1)
    assert torch.cuda.memory_allocated() <= before


def test_a_buffer_may_pass_4_gib(cupy):
    source = """@group(0) @binding(0) var<storage, read_write> x: array<u32>;
        @compute @workgroup_size(1) fn main() {
            let n = arrayLength(&x); x[n - 1] = n; x[n] = 1; x[0] = x[n - 2] + 1;
        }"""
    if cupy.cuda.Device().mem_info[0] < 8 << 30:
        pytest.skip("it needs a GPU with 8 GiB free")
    x = cupy.full(7 << 28, 5, "u4")
    loomc.compile(source)["main"](x[:-1], groups=1)
    assert [x[0], x[-3], x[-2], x[-1]] == [6, 5, x.size - 1, 5]
