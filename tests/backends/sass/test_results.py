"""What the machine code computes, in the interpreter and on a GPU if there is one."""

from fractions import Fraction

import numpy as np
import pytest

import loomc
from loomc.backends.sass import cubin
from tests.backends.sass import branching
from tests.backends.sass.idioms import IDIOMS
from tests.driver.test_cases import CASES, header
from tests.tiles.conftest import import_example
from tests.tiles.test_examples import check_product
from tools.fuzz.compare import batches
from tools.fuzz.sass import SassBench
from tools.sass_device import InterpreterDevice

SLOW = [CASES / "run" / f"{name}.wgsl" for name in ("f64_transcendentals", "inline_multi_return")]
RUN = sorted({*CASES.glob("run/*.wgsl")} - {*SLOW})


def heavy(*values):
    return pytest.param(*values, marks=pytest.mark.heavy)


@pytest.fixture(autouse=True)
def verified():
    """Other tests verify the IR of the same programs after each pass."""


def check_case(path, opt, device):
    expected = header(path, "dst")
    src, dst = np.array(header(path, "src"), np.uint32), np.zeros(len(expected), np.uint32)
    loomc.load(path, opt=opt, strict=True)["main"](src.tobytes(), dst, groups=header(path, "groups"), device=device)
    assert [hex(word) for word in dst] == [hex(word) for word in expected]


@pytest.mark.parametrize("path", [*RUN, *map(heavy, SLOW)], ids=lambda path: path.stem)
def test_cases_give_the_stated_words(path, devices):
    for device in devices:
        check_case(path, 2, device)


@pytest.mark.heavy
@pytest.mark.parametrize(("path", "capability"), [(path, (70, 80)[k % 2]) for k, path in enumerate(RUN)])
def test_cases_on_older_architectures(path, capability):
    check_case(path, 0, loomc.Device(InterpreterDevice(capability)))


def check_idiom(idiom, devices, reference):
    expected = idiom.run(reference)
    for device in devices:
        assert idiom.agrees(idiom.run(device), expected), idiom.body


@pytest.mark.parametrize("number", [k if k % 16 == 0 else heavy(k) for k in range(len(IDIOMS))])
def test_idioms_agree_with_the_reference(number, devices, reference):
    check_idiom(IDIOMS[number], devices, reference)


@pytest.mark.parametrize("seed", [0, 1, *map(heavy, [2, 3, 4, 125])])
def test_a_warp_converges_where_the_source_does(seed, devices, reference):
    check_idiom(branching.generate(seed), devices, reference)


@pytest.mark.parametrize("seed", [21, 32, *map(heavy, [0, 1, 2, 3, 59, 79])])
def test_a_warp_converges_after_arms_of_any_length(seed, devices, reference):
    check_idiom(branching.generate_sparse(seed), devices, reference)


@pytest.mark.parametrize(("first", "registers"), [(4, 16), heavy(12, 24), heavy(16, 0)])
def test_random_programs_agree_with_the_reference(first, registers):
    bench, load, frames = SassBench("sass-interpreter", registers), InterpreterDevice._load, []

    def noting(code, signature):
        frames.append(cubin.read(code).kernels[0])
        return load(bench.interpreter, code, signature)

    bench.interpreter._load = noting
    assert [found for seeds in batches(first, 4) for found in bench.check(seeds)] == []
    assert not registers or (frames[0].registers <= registers and frames[0].frame_bytes)


def test_division_by_constants_is_exact_at_every_edge(devices):
    divisors = [3, 5, 6, 7, 10, 14, 19, 641, 1000, 65537, 2**31 - 1, 2**31 + 1, 2**32 - 1]
    near = [d * k + e for d in divisors for k in (1, (2**32 - 1) // d) for e in (-1, 0)]
    x, lines = np.uint32([*near, 0, 2**32 - 1]), [f"y[id.x][{k}] = x[id.x] / {d}u;" for k, d in enumerate(divisors)]
    kernel = loomc.compile(f"""
        @group(0) @binding(0) var<storage> x: array<u32>;
        @group(0) @binding(1) var<storage, read_write> y: array<array<u32, {len(divisors)}>>;
        @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {{ {" ".join(lines)} }}
    """)["main"]
    for device in devices:
        y = np.zeros((x.size, len(divisors)), np.uint32)
        kernel(x, y, groups=1, device=device)
        np.testing.assert_array_equal(y, x[:, None] // np.uint32(divisors))


def test_an_f64_fma_rounds_once(devices):
    """Each product is a tie between two doubles, which only the tiny addend breaks."""
    kernel = loomc.compile("""
        @group(0) @binding(0) var<storage, read_write> x: array<vec2<f64>>;
        @compute @workgroup_size(4) fn main(@builtin(local_invocation_index) i: u32) {
          x[i].x = fma(x[i].x, 3, x[i].y);
        }""")["main"]
    pairs = [(1 + k * 2.0**-52, addend) for k in (1, 3) for addend in (1e-300, -1e-300)]
    for device in devices:
        kernel(x := np.array(pairs), groups=1, device=device)
        assert x[:, 0].tolist() == [float(3 * Fraction(a) + Fraction(c)) for a, c in pairs]


def test_a_python_kernel_has_scalars_narrow_types_and_checks(devices):
    @loomc.jit
    def scale(x: loomc.Array[loomc.i8], y: loomc.Array[loomc.f64], by: loomc.f64, shift: loomc.i32):
        i = loomc.global_id().x
        y[i] = x[i + shift] / by

    x = np.arange(-20, 20, dtype=np.int8)
    for device in devices:
        y = np.zeros(38)
        scale(x, y, 7.0, 2, threads=38, device=device)
        np.testing.assert_array_equal(y, x[2:] / 7.0)
        with pytest.raises(IndexError):
            scale(x, y, 7.0, 3, threads=38, device=device)


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["i8", "u8", "i16", "u16"])
def test_narrow_integers_in_every_kind_of_memory(name, devices):
    narrow = getattr(loomc, name)

    @loomc.jit(workgroup=64)
    def gather(x: loomc.Array[narrow], y: loomc.Array[loomc.i32], extra: narrow):
        i = loomc.global_id().x
        own = loomc.local(narrow, 64)
        near = loomc.shared(narrow, 64)
        own[i], near[i] = x[i], x[i]
        loomc.barrier()
        y[i] = loomc.i32(own[i | 1]) + loomc.i32(near[63 - i]) + loomc.i32(extra)

    x = (np.arange(-32, 32) * 517).astype(f"{name[0]}{int(name[1:]) // 8}")
    expected = np.where(np.arange(64) % 2, x, 0).astype(np.int32) + x[::-1] + x[1]
    for device in devices:
        y = np.zeros(64, np.int32)
        gather(x, y, x[1], groups=1, device=device)
        np.testing.assert_array_equal(y, expected)


@pytest.mark.heavy
def test_a_product_of_tiles(devices):
    for device in devices:
        check_product(import_example(), device, "f16", (8, 8, 4))
