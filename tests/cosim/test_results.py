"""Kernels on the RTL give what NumPy, C and the reference device give."""

import ctypes
import ctypes.util
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest

import loomc
from loomc.cosim import Simulator
from loomc.runtime import Policy, Session, SessionError
from tests.conftest import ROOT
from tests.driver.test_cases import CASES, header
from tools.fuzz.fabric import verdicts

SAXPY = ROOT / "examples" / "saxpy.flow"
FLOATS = """
@group(0) @binding(0) var<storage, read> v: array<array<f32, 3>>;
@group(0) @binding(1) var<storage, read_write> f: array<array<f32, 10>>;
@group(0) @binding(2) var<storage, read_write> n: array<array<u32, 3>>;
@compute @workgroup_size(8) fn main(@builtin(global_invocation_id) id: vec3u) {
  let x = v[id.x][0]; let y = v[id.x][1];
  f[id.x] = array(fma(x, y, v[id.x][2]), x + y, x - y, x * y, floor(x), ceil(x), trunc(x), round(x),
                  f32(bitcast<u32>(y)), f32(bitcast<i32>(y)));
  n[id.x] = array(u32(x), u32(i32(x)), u32(x < y) + 2 * u32(x <= y) + 4 * u32(x == y) + 8 * u32(x != y));
}"""


def example(name):
    return loomc.load(ROOT / "examples" / "cosim" / f"{name}.flow")


def hard_floats(count, seed):
    """Rows with special values, subnormal numbers, ties and sums that cancel."""
    random, shape = np.random.default_rng(seed), (count, 3)
    exponents = random.choice([0, 0, 1, 2, 24, 60, 64, 103, *range(124, 131), 149, 150, 151, 158, 190, 254, 255], shape)
    fractions = random.integers(1 << 23, size=shape) >> (cut := random.integers(24, size=shape)) << cut
    fractions = np.where(random.random(shape) < 0.2, fractions ^ 0x7FFFFF, fractions)
    rows = (random.integers(2, size=shape) << 31 | exponents << 23 | fractions).astype(np.uint32).view(np.float32)
    with np.errstate(all="ignore"):
        rows[::3, 2] = (
            -rows[::3, 0] * rows[::3, 1] * np.float32(2) ** random.choice([0, 0, 0, -24, -25, 24], count // 3)
        )
    return rows


def test_floats_are_those_of_ieee_754(session, count=600, seed=0):
    fmaf = ctypes.CFUNCTYPE(*[ctypes.c_float] * 4)(("fmaf", ctypes.CDLL(ctypes.util.find_library("m"))))

    def reference(v, f, n):
        x, y = v[:, 0], v[:, 1]
        fused = [fmaf(*row) for row in v.tolist()]
        rounded = [each(x) for each in (np.floor, np.ceil, np.trunc, np.rint)]
        f[:] = np.stack([fused, x + y, x - y, x * y, *rounded, y.view(np.uint32), y.view(np.int32)], 1)
        whole = np.nan_to_num(x)
        n[:, 0], n[:, 1] = whole.clip(0, 2**32 - 256), whole.clip(-(2**31), 2**31 - 128).astype(np.int32)
        n[:, 2] = (x < y) + 2 * (x <= y) + 4 * (x == y) + 8 * (x != y)

    session.load(loomc.compile(FLOATS, fp="strict"))
    arrays = hard_floats(count, seed), np.zeros((count, 10), np.float32), np.zeros((count, 3), np.uint32)
    with np.errstate(all="ignore"):
        verdict = session.compare("main", *arrays, threads=count, policy=Policy.exact(), reference=reference)
    assert verdict, str(verdict)


def test_one_design_runs_the_examples_in_successive_epochs(session):
    words = np.random.default_rng(1).integers(1 << 32, size=50, dtype=np.uint32)
    mixed = (words ^ words >> 16) * np.uint32(0x85EBCA6B)
    mixed = (mixed ^ mixed >> 13) * np.uint32(0xC2B2AE35)
    # The steps are OEIS A006577.
    cases = {"hash": (words, mixed ^ mixed >> 16), "popcount": (words, np.bitwise_count(words))}
    cases["collatz"] = np.array([1, 2, 3, 7, 27], np.uint32), [0, 1, 7, 16, 111]
    for epoch, (name, (given, expected)) in enumerate(cases.items(), 1):
        module = example(name)
        assert session.load(module) == epoch
        (output,) = session.invoke(*module, given, np.zeros_like(given), threads=len(given)).outputs.values()
        assert output.tolist() == list(expected)


def test_the_cases_that_fit_give_their_words(session):
    ran = 0
    for path in sorted(CASES.glob("run/*.wgsl")):
        try:
            session.load(loomc.load(path))
        except SessionError as error:
            assert "the fabric has" in error.message and not error.fatal
            continue
        source, expected = (np.array(header(path, name), np.uint32).tobytes() for name in ("src", "dst"))
        result = session.invoke("main", source, bytes(len(expected)), groups=header(path, "groups"))
        assert bytes(result["dst"]) == expected, path.name
        ran += 1
    assert ran >= 8


@pytest.mark.parametrize("opt", [0, 2])
def test_atomics_signed_zeros_and_code_that_is_never_reached(session, opt):
    source = """
    @group(0) @binding(0) var<storage, read> x: array<vec2f>;
    @group(0) @binding(1) var<storage, read_write> extremes: array<vec2f>;
    @group(0) @binding(2) var<storage, read_write> n: array<atomic<i32>>;
    @compute @workgroup_size(5) fn main(@builtin(local_invocation_index) i: u32) {
      var k = i32(i);
      if x[i].x > 9 { loop { k++; atomicStore(&n[0], k); if false { break; } } }
      atomicStore(&n[i + 1], -k);
      atomicAdd(&n[0], atomicLoad(&n[i + 1]));
      extremes[i] = vec2f(min(x[i].x, x[i].y), max(x[i].x, x[i].y));
    }"""
    x = np.float32([[0.0, -0.0], [-0.0, 0.0], [-0.0, -0.0], [np.nan, 1], [2, np.nan]])
    arrays = x, np.zeros_like(x), np.zeros(6, np.int32)
    session.load(loomc.compile(source, opt=opt))
    result = session.invoke("main", *arrays, groups=1)
    assert result["n"].tolist() == [-10, 0, -1, -2, -3, -4]
    assert result["extremes"].tobytes() == np.float32([[-0.0, 0], [-0.0, 0], [-0.0, -0.0], [1, 1], [2, 2]]).tobytes()
    assert session.compare("main", *arrays, groups=1, policy=Policy.exact())


def test_random_programs_match_the_reference(session):
    assert [(seed, str(verdict)) for seed, verdict in islice(verdicts(session, 0), 4) if not verdict] == []


def test_a_python_kernel_keeps_its_meaning(session):
    @loomc.jit
    def gather(values: loomc.Array[loomc.i32], at: loomc.Array[loomc.i32], out: loomc.Array[loomc.i32]):
        i = loomc.global_id().x
        out[i] = values[at[i]] // 2

    values, at = np.array([-7, 4, 9], np.int32), np.array([-1, 0, 1, 3], np.int32)
    session.load(gather.compile())
    assert session.invoke("gather", values, at, np.zeros(4, np.int32), threads=3)["out"].tolist() == [4, -4, 2, 0]
    with pytest.raises(IndexError, match=r"test_results.py:\d+"):
        session.invoke("gather", values, at, np.zeros(4, np.int32), threads=4)
    assert session.state == "configured"


def test_an_assertion_is_raised_and_a_print_is_refused(session):
    @loomc.jit(workgroup=4)
    def positive(values: loomc.Array[loomc.i32], talks: loomc.Const = False):
        assert values[loomc.global_id().x] > 0, values[loomc.global_id().x]
        if talks:
            print("fine")

    session.load(positive.compile())
    session.invoke("positive", np.array([1, 2], np.int32), threads=2)
    with pytest.raises(AssertionError, match=r"failed: -7, in invocation \(2, 0, 0\)"):
        session.invoke("positive", np.array([1, 2, -7], np.int32), threads=3)
    with pytest.raises(RuntimeError, match=r"test_results.py:\d+: kernel 'positive' prints"):
        session.load(positive.compile(talks=True))


def test_a_hint_keeps_a_kernel_on_one_of_the_four_cores(session):
    session.load(loomc.load(SAXPY))
    x = np.arange(128, dtype=np.float32)
    results = [session.invoke("saxpy", x, x.copy(), 2.0, threads=128, core=core) for core in (None, 0, 3, 6, 1 << 70)]
    assert all((each["y"] == 3 * x).all() for each in results)
    shared, *alone = (each.end - each.start for each in results)
    assert len(set(alone)) == 1 and 3 * shared < alone[0] <= 4 * shared
    assert results[0].end < results[1].start


def test_a_module_has_several_kernels_and_a_binary_needs_no_compiler(session):
    source = "kernel fn up(mut n: [u32])\n  n[0] = n[0] + 1\nend\nkernel fn twice(mut n: [u32])\n  n[0] = n[0] * 2\nend"
    session.load(module := loomc.compile(source, "flow"))
    with session.map(1, np.uint32) as n:
        for name in ("up", "twice", "up", "twice"):
            session.invoke(name, n, threads=1)
        assert (n[0], n.direct) == (6, False)
    session.load((module := loomc.load(SAXPY)).emit("fabric"), module.reflection)
    three = np.float32(3).tobytes()
    assert session.invoke("saxpy", three, three, three, groups=1)["y"] == np.float32(12).tobytes()


def test_eight_threads_give_the_same_report_twice():
    def report():
        with Simulator() as simulator, Session(simulator.address, timeout=60) as session:
            session.load(loomc.load(SAXPY))

            def work(thread):
                for x, y in np.random.default_rng(thread).standard_normal((3, 2, 20), np.float32):
                    session.compare("saxpy", x, y, 0.1, threads=20, core=thread, policy=Policy.exact())

            with ThreadPoolExecutor(8) as pool:
                list(pool.map(work, range(8)))
            return session.report()

    assert (first := report()) == report()
    assert first.endswith("PASS: 24 of 24 comparisons passed, 0 invocations failed")


def test_channels_carry_payloads_and_a_fault_in_the_rtl_is_a_mismatch(faulty_rtl):
    x = np.arange(1000, dtype=np.float32)
    with Simulator(faulty_rtl) as simulator:
        with pytest.raises(SessionError, match="lacks the service host_memory") as refused:
            Session(simulator.address, require=["host_memory"], timeout=60)
        assert refused.value.category == "discovery"
        with Session(simulator.address, require=["channels"], timeout=60) as session:
            session.load(loomc.load(SAXPY))
            assert (session.invoke("saxpy", x, x.copy(), 2.0, threads=1000)["y"] == 3 * x).all()
            session.load(example("hash"))
            keys = np.arange(10, dtype=np.uint32)
            assert session.compare("hash", keys, keys.copy(), threads=10, policy=Policy.exact()).mismatches == 9
            assert session.report().endswith("FAIL: 0 of 1 comparisons passed, 0 invocations failed")
