"""`loomc.autotune`. The device's clock is replaced by one that the test sets, so nothing here is timed."""

from types import SimpleNamespace

import numpy as np
import pytest

import loomc
from loomc.driver import options
from loomc.jit import agreement, harness, search
from loomc.jit import module as modules
from loomc.jit.variants import KernelVariant
from loomc.runtime import DeviceError

STEP = """
override WIDTH: u32 = 8;
override UNUSED: u32 = 0;
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@compute @workgroup_size(WIDTH) fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= arrayLength(&y) { return; }
  var total = y[id.x];
  for (var k = 0; k < 3; k++) { total += x[id.x] * 2; }
  y[id.x] = total;
}
@compute @workgroup_size(1) fn other() { y[0] = 1; }
"""


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOMC_CACHE", str(tmp_path))
    monkeypatch.setattr(modules, "_live", modules.LruCache(0))
    monkeypatch.setattr(harness, "_MOST_ROUNDS", 2)
    monkeypatch.setattr(options, "OPTIONAL_PASSES", ("unroll", "fuse-fma"))


class Clock:
    """Runs each trial, and says that it took `cost(pipeline)`."""

    def __init__(self, monkeypatch):
        self.cost, self.candidates = lambda pipeline: 1.0, []
        run = harness.Harness.time

        def time(track, candidate):
            assert run(track, candidate) >= 0
            self.candidates.append(candidate)
            return self.cost(candidate.pipeline)

        monkeypatch.setattr(harness.Harness, "time", time)

    def favour(self, width):
        self.cost = lambda pipeline: 1.0 + abs(pipeline.signature.workgroup_size[0] - width)


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


def tuned(source=STEP, **choices):
    return loomc.autotune(**choices)(loomc.compile(source)["main"])


def floats(count):
    return np.arange(count, dtype=np.float32)


@loomc.jit(workgroup="WIDTH")
def shift(WIDTH: loomc.Const, x: loomc.Array[None, 2], EACH: loomc.Const, by: loomc.f32, times: loomc.Const = 1):
    assert EACH < 100
    for k in range(EACH):
        i = loomc.global_id().x * EACH + k
        if i < x.shape[0]:
            x[i, 0] += by * times


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("aliased", [False, True])
def test_the_users_data_sees_one_launch(device, resident, aliased):
    kernel, place = tuned(WIDTH=[4, 16]), device.array if resident else np.copy
    y = place(floats(37))
    x = y if aliased else place(floats(37))
    kernel.tune(x, y, threads=37, device=device)
    assert np.array_equal(y, floats(37))
    tuned(WIDTH=[2, 8])(x, y=y, threads=37, device=device)
    assert np.array_equal(y, 7 * floats(37))
    assert aliased or np.array_equal(x, floats(37))


def test_every_trial_starts_from_the_users_data_with_its_aliasing(native, clock):
    y = native.array(floats(8))
    tuned(WIDTH=[4, 8]).tune(y, y, threads=8)
    assert len(clock.candidates) > 4
    assert all(each.buffers[0] is each.buffers[1] is not y._buffer for each in clock.candidates)
    native._backend.read(clock.candidates[-1].buffers[1], last := floats(8))
    assert np.array_equal(last, 7 * floats(8))


def test_the_fastest_variant_is_launched(native, clock):
    clock.favour(16)
    source = STEP.replace("y[id.x] = total", "y[id.x] = f32(WIDTH)")
    kernel, y = tuned(source, WIDTH=[4, 16, 32], may_differ="y"), native.zeros(4)
    kernel(y, y, threads=4)
    assert y.numpy().tolist() == [16] * 4
    trials = [each for each in kernel.tune(y, y, threads=4) if not each.disabled]
    assert [(each.values["WIDTH"], each.seconds) for each in trials] == [(16, 1), (4, 13), (32, 17)]


@pytest.mark.parametrize(
    ("gains", "disabled"),
    [
        ({"unroll": 0.01, "fuse-fma": -0.5}, ()),
        ({"unroll": 0.2, "fuse-fma": 0}, ("unroll",)),
        ({"unroll": 0.2, "fuse-fma": 0.1}, ("unroll", "fuse-fma")),
    ],
)
def test_a_pass_is_left_out_where_that_gains(native, clock, monkeypatch, gains, disabled):
    left_out, load = {}, KernelVariant.load

    def spy(variant, device):
        left_out[pipeline := load(variant, device)] = variant.disable
        return pipeline

    monkeypatch.setattr(KernelVariant, "load", spy)
    clock.cost = lambda pipeline: 1 - sum(gains[each] for each in left_out[pipeline])
    kernel, y = tuned(STEP.replace("* 2;", "* y[(id.x + u32(k)) / 100];")), native.array(np.zeros(8, np.float32))
    assert kernel.tune(y, y, threads=8)[0].disabled == disabled
    ((_, (pipeline, *_)),) = native.record(lambda: kernel(y, y, threads=8))._recording.commands
    assert left_out[pipeline] == disabled


def test_a_pass_stays_where_the_result_depends_on_it(native, clock, monkeypatch):
    results, plain = search.Search._results, []

    def spoilt(self, choice):
        found = results(self, choice)
        found["y"].raw[3] += self._candidates[self._identities[choice]].pipeline is not plain[0]
        return found

    monkeypatch.setattr(search.Search, "_results", spoilt)
    clock.cost = lambda pipeline: plain.append(pipeline) or 1 + (pipeline is plain[0])
    best, *others = tuned().tune(floats(8) + 1, floats(8), threads=8, device=native)
    assert best.disabled == () and "it changes the result: y[0] is 6.0 and 24.0" in others[-1].refusal


AGREEMENT = """
override N: u32;
@group(0) @binding(0) var<storage> x: array<f32>;
struct Out { count: atomic<u32>, total: atomic<f32>, y: array<f32> }
@group(0) @binding(1) var<storage, read_write> out: Out;
@compute @workgroup_size(1) fn main() {
  let n = arrayLength(&x);
  for (var k = 0u; k < n; k++) { let i = select(k, n - 1 - k, N == 2); %s; }
}
"""
NOISE = np.random.default_rng(1).standard_normal(300).astype(np.float32)


@pytest.mark.parametrize(
    ("statement", "x", "problem"),
    [
        ("out.y[0] += x[i]", NOISE - NOISE.mean(), None),
        ("atomicAdd(&out.total, x[i] * x[i])", NOISE, None),
        ("out.y[i] = select(x[i] / 3, x[i] * 0.1 / 0.3, N == 2)", [*NOISE, np.nan, np.inf], None),
        ("if x[i] > 0 { out.y[atomicAdd(&out.count, 1)] = x[i]; }", NOISE, None),
        ("if x[i] > 0 && k >= 9 * N { out.y[atomicAdd(&out.count, 1)] = x[i]; }", NOISE, "out.count is"),
        ("out.y[k] = x[i]; atomicAdd(&out.count, 1)", NOISE, r"out.y\[0\] is"),
        ("if k + N <= n { out.y[i] = x[i]; }", [*NOISE * 1e-9, 3e38], r"y\[0\] is .* and 0.0, and 1 of 301 numbers"),
        ("if k + N <= n { atomicAdd(&out.total, x[i]); }", np.ones(300), "total is 300.0 and 299.0"),
        ("out.y[i] = sqrt(x[i] - f32(N))", [1.5], "is 0.7.* and nan"),
    ],
)
def test_variants_must_agree_but_for_rounding_and_the_order_of_atomics(native, statement, x, problem):
    kernel = loomc.autotune(N=[1, 2])(loomc.compile(AGREEMENT % statement, defines={"N": 1})["main"])
    x = np.array(x, np.float32)
    out = {"count": 0, "total": 0.0, "y": np.zeros_like(x)}
    if problem is None:
        assert not any(each.refusal for each in kernel.tune(x, out, groups=1, device=native))
        return
    with pytest.raises(ValueError, match=f"disagree: with {{'N': 1}} and {{'N': 2}}, .*{problem}"):
        kernel(x, out, groups=1, device=native)
    assert not out["y"].any()


@pytest.mark.parametrize("terms", [np.ones, lambda count: np.full(count, 0.1), np.random.default_rng(2).random])
def test_a_long_sum_may_differ_by_no_more_than_its_order_explains(terms):
    x = terms(1 << 20).astype(np.float32)
    judge = agreement.Comparator([SimpleNamespace(leaves=lambda: [("x", x), ("total", np.zeros(1, np.float32))])])

    def differ(*totals):
        return judge.difference(*(SimpleNamespace(leaves=lambda t=t: [("total", np.float32([t]))]) for t in totals))

    assert not differ(x.sum(), np.cumsum(x)[-1])
    assert differ(x.sum(), x.sum() * 0.998 - 3 * abs(x.sum() - np.cumsum(x)[-1]))


def test_a_grid_that_suits_one_variant_only_is_refused(device):
    kernel = loomc.autotune(WIDTH=[2], EACH=[4, 1])(shift)
    with pytest.raises(ValueError, match=r"x\[.* 12 of 32 numbers differ"):
        kernel(np.full((16, 2), 1000, np.float32), 0.05, threads=4, device=device)


def test_equal_binaries_are_timed_once(native, clock):
    source = STEP.replace("for (var k = 0; k < 3; k++) { total += x[id.x] * 2; }", "total += x[id.x];")
    trials = tuned(source, UNUSED=[1, 2, 3]).tune(floats(8), floats(8), threads=8, device=native)
    assert len(trials) == 5
    assert len({each.pipeline for each in clock.candidates}) == 1


def test_a_choice_is_remembered_by_size_class_and_on_disk(native, clock, tmp_path):
    def choice(kernel, count):
        y = native.zeros(count)
        return kernel.tune(y, y, threads=count)[0].values["WIDTH"]

    clock.favour(4)
    kernel = tuned(WIDTH=[4, 16])
    assert choice(kernel, 100) == 4
    clock.favour(16)
    assert (choice(kernel, 128), choice(kernel, 129)) == (4, 16)
    clock.candidates.clear()
    assert (choice(tuned(WIDTH=[4, 16]), 65), clock.candidates) == (4, [])
    assert choice(tuned(WIDTH=[4, 16, 32]), 100) == 16
    assert choice(tuned(STEP.replace("* 2", "* 3"), WIDTH=[4, 16]), 100) == 16
    for entry in tmp_path.glob("builds/*/*"):
        entry.write_bytes(entry.read_bytes()[:-1])
    assert choice(tuned(WIDTH=[4, 16]), 100) == 16


def test_each_device_has_its_own_choice(native, wgpu, clock):
    kernel = tuned(WIDTH=[4, 16])
    for device, width in ((native, 16), (wgpu, 4)):
        clock.favour(width)
        assert kernel.tune(floats(8), floats(8), threads=8, device=device)[0].values == {"WIDTH": width}


def test_an_uncached_kernel_leaves_nothing_on_disk(native, tmp_path):
    loomc.autotune(WIDTH=[4, 8])(loomc.compile(STEP, cache=False)["main"])(floats(8), native.zeros(8), threads=8)
    assert list(tmp_path.glob("builds/*/*")) == []


def test_refused_variants_are_skipped(device, monkeypatch):
    limits = device._backend.limits
    monkeypatch.setattr(device._backend, "limits", limits._replace(max_invocations=16, max_groups=(20, 1, 1)))
    y = device.array(floats(32))
    best, *others = tuned(WIDTH=[0, 32, 1, 4]).tune(y, y, threads=32)
    assert (best.values, best.refusal) == ({"WIDTH": 4}, None)
    refusals = {each.values["WIDTH"]: each.refusal for each in others if each.refusal}
    assert refusals.keys() == {0, 32, 1}
    assert "max_invocations" in refusals[32] and "max_groups" in refusals[1]
    with pytest.raises(DeviceError, match="max_invocations of 32"):
        tuned(WIDTH=[32, 64])(y, y, threads=32)


def test_a_function_is_called_without_its_tuned_constants(device):
    kernel = loomc.autotune({"WIDTH": 4, "EACH": 1}, {"WIDTH": 8, "EACH": 3}, {"WIDTH": 4, "EACH": 100})(shift)
    x = np.zeros((10, 2), np.float32)
    kernel(x, 1, threads=lambda values: -(-10 // values["EACH"]), device=device)
    kernel(x, times=5, by=2, groups=lambda values: -(-10 // (values["EACH"] * values["WIDTH"])), device=device)
    assert x.tolist() == [[11, 0]] * 10
    assert kernel.tune(x, 1, threads=10, device=device)[-1].refusal
    with pytest.raises(TypeError, match="'EACH' of shift is chosen by autotune"):
        kernel(x, 1, EACH=1, threads=10, device=device)


def test_a_flow_constant_is_tuned(native, clock):
    clock.favour(2)
    module = loomc.compile("let N = 8\nkernel(N) fn k(mut y: [u32])\n y[0] = N\nend", lang="flow")
    loomc.autotune(N=range(1, 4), may_differ=["y"])(module["k"])(y := np.zeros(1, np.uint32), threads=1, device=native)
    assert y[0] == 2


def test_a_generated_kernel_is_tuned_over_passes_only(native):
    ir = loomc.IrBuilder("square", workgroup_size=8)
    entry = ir.block("entry")
    x = ir.load_input(entry)
    ir.store_output(entry, ir.fmul(entry, x, x))
    ir.term_return(entry)
    kernel, out = ir.compile()["square"], native.zeros(8)
    loomc.autotune()(kernel)(floats(8), out, groups=1)
    assert np.array_equal(out, floats(8) ** 2)
    with pytest.raises(TypeError, match="no defines to tune"):
        loomc.autotune(N=[1])(kernel)


def test_a_graph_takes_a_kernel_that_has_been_tuned(device):
    kernel, y = tuned(WIDTH=[4, 8]), device.array(floats(8))
    with pytest.raises(DeviceError, match="cannot tune main while recording"):
        device.record(lambda: kernel(y, y, threads=8))
    kernel.tune(y, y, threads=8)
    device.record(lambda: kernel(y, y, threads=8)).replay()
    assert np.array_equal(y, 7 * floats(8))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda y: tuned(WIDTH=[4, 8])(y, y, groups=2), ValueError, "differ in workgroup size"),
        (lambda y: tuned(WIDTH=[4, 8])(y, y), TypeError, "either groups= or threads="),
        (lambda y: tuned(WIDTH=[4, 8])(np.zeros(8), y, threads=8), TypeError, "'x' of main .* float64"),
        (lambda y: tuned(WITH=[4, 8])(y, y, threads=8), loomc.CompileError, "did you mean 'WIDTH'"),
        (lambda y: tuned(WIDTH=4), TypeError, "a list of values for 'WIDTH'"),
        (lambda y: tuned(WIDTH=[4], may_differ="z"), TypeError, "no argument 'z' that may differ"),
        (lambda y: tuned(WIDTH=[]), ValueError, "no values for 'WIDTH'"),
        (lambda y: loomc.autotune({"A": 1}, {"B": 1}), ValueError, "the same names"),
        (lambda y: loomc.autotune(shift), TypeError, r"use autotune\(...\)\(kernel\)"),
        (lambda y: loomc.autotune()(floats), TypeError, "goes above @loomc.jit"),
        (lambda y: loomc.autotune(by=[1])(shift), TypeError, "no Const parameter 'by'"),
    ],
)
def test_misuse(native, call, error, message):
    with pytest.raises(error, match=message):
        call(native.zeros(8))
