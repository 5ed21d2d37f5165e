"""The adaptive JIT: which variant a launch gets, and that this never shows in its results."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import loomc
from loomc import Array, f32, i32
from loomc.driver import compiler
from loomc.jit import module, sites, specialization, worker
from loomc.support.plans import Plan

WINDOW = """
struct Params { count: u32, radius: i32, step: i32 }
@group(0) @binding(0) var<storage> x: array<i32>;
@group(0) @binding(1) var<storage, read_write> y: array<i32>;
@group(0) @binding(2) var<uniform> p: Params;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= p.count { return; }
  var total = p.step;
  for (var k = -p.radius; k <= p.radius; k++) { total += x[clamp(i32(id.x) + k, 0, i32(p.count) - 1)]; }
  y[id.x] = total;
}
"""
COUNT = 2001
X = np.random.default_rng(0).integers(-99, 99, COUNT, np.int32)


def params(radius, step):
    return np.array((COUNT, radius, step), [("count", "u4"), ("radius", "i4"), ("step", "i4")])


def window(count=COUNT, radius=1, step=0):
    padded = np.pad(X[:count], radius, "edge")
    return np.convolve(padded, np.ones(2 * radius + 1, np.int32), "valid") + step


class Compiler:
    """Compiles in this process, and proposes one plan."""

    def __init__(self):
        self.jobs, self.may_finish = [], threading.Event()
        self.may_finish.set()

    def __call__(self, jobs, cached):
        self.may_finish.wait()
        self.jobs += jobs
        return [job.build(print, cached) for job in jobs]

    @property
    def searches(self):
        return [job.options for job in self.jobs if job.options.plan is None]


@pytest.fixture
def eager(monkeypatch):
    """Every launch is long enough and hot at once, and the last variant that is timed wins."""
    for table in ("_SHORTEST", "_HOT"):
        monkeypatch.setattr(sites, table, {True: 0, False: 0})
    monkeypatch.setattr(sites, "_SHARE", 1e12)
    monkeypatch.setattr(sites, "_WARM_LAUNCHES", 1)
    run = specialization.Harness.time

    def time(harness, candidate, repeats=1):
        run(harness, candidate)
        return 1 / harness.__dict__.setdefault("ranks", {}).setdefault(candidate.pipeline, len(harness.ranks) + 1)

    monkeypatch.setattr(specialization.Harness, "time", time)
    monkeypatch.setattr(sites, "_PATIENCE", 1e9)


@pytest.fixture
def here(eager, monkeypatch):
    monkeypatch.setattr(compiler, "plans_to_time", lambda kernel: [Plan((4, 1, 1), size=(32, 1, 1))])
    monkeypatch.setattr(worker, "build_all", made := Compiler())
    return made


class Launcher:
    def __init__(self, device, **options):
        self.device, self.kernel = (
            device,
            loomc.compile(WINDOW, **{"target": "hopper", "cache": False} | options)["main"],
        )
        self.x, self.y, self.p = device.array(X), device.zeros(COUNT, np.int32), device.array(params(1, 0))
        self.args = self.x, self.y, self.p

    def __call__(self):
        self.kernel(*self.args, threads=COUNT)

    def tune(self):
        self.kernel.tune(*self.args, threads=COUNT)
        return self

    def explain(self):
        return self.kernel.explain(self.device)


def test_tune_finds_a_variant_without_launching(native, here):
    launch = Launcher(native).tune()
    assert not launch.y.numpy().any()
    for _ in range(3):
        launch.y.assign(np.zeros(COUNT, np.int32))
        launch()
        np.testing.assert_array_equal(launch.y.numpy(), window())
    said = launch.explain()
    assert "p.count = 2001, p.radius = 1, p.step = 0, 32 x 1 x 1 workgroups" in said
    assert "runs the variant: coarsened by 4 neighbours" in said
    assert "<wgsl>:9: unroll: unrolled in full" in said


def test_launches_do_not_wait_for_the_compiler(native, here):
    launch = Launcher(native)
    here.may_finish.clear()
    for _ in range(60):
        launch()
    np.testing.assert_array_equal(launch.y.numpy(), window())
    assert "is being specialised" in launch.explain()
    here.may_finish.set()
    (site,) = launch.kernel._sites._sites.values()
    site.pending.specialization.ready.wait()
    for _ in range(130):
        launch()
    assert "runs the variant" in launch.explain()
    np.testing.assert_array_equal(launch.y.numpy(), window())


def test_a_value_that_changes_is_right_at_once(native, here):
    launch = Launcher(native).tune()
    launch()
    launch.p.assign(params(2, 5))
    launch()
    np.testing.assert_array_equal(launch.y.numpy(), window(radius=2, step=5))
    launch.kernel(launch.x, launch.y, {"count": 100, "radius": 1, "step": 0}, threads=COUNT)
    np.testing.assert_array_equal(launch.y.numpy()[:100], window(100))
    launch.p.assign(params(1, 0))
    launch.kernel(*launch.args, groups=17)
    np.testing.assert_array_equal(launch.y.numpy()[100:], [*window()[100:1088], *window(radius=2, step=5)[1088:]])


def test_a_uniform_that_changes_unseen_is_right(native, here):
    launch = Launcher(native).tune()
    native._backend._write(launch.p._buffer, memoryview(params(3, 7).tobytes()), 0)
    launch()
    np.testing.assert_array_equal(launch.y.numpy(), window(radius=3, step=7))


def test_a_graph_follows_its_uniform(native, here):
    launch = Launcher(native)
    graph = native.record(launch)
    assert "runs the variant" in launch.explain()
    for radius in (1, 2, 1):
        launch.p.assign(params(radius, 0))
        graph.replay()
        np.testing.assert_array_equal(launch.y.numpy(), window(radius=radius))
    launch.p.assign(native.array(params(4, 0)))
    graph.replay()
    np.testing.assert_array_equal(launch.y.numpy(), window(radius=4))


def test_a_step_number_in_a_uniform_costs_a_graph_nothing_for_each_launch(native, here, monkeypatch):
    launch = Launcher(native)
    graph = native.record(lambda: [launch() for _ in range(3)])
    for step in range(1, 3):
        launch.p.assign(params(1, step))
        native.time(graph.replay)
    assert here.searches[-1].assume == {"p.count": COUNT, "p.radius": 1}
    for step in (0, 1):
        launch.p.assign(params(1, step))
        graph.replay()
    monkeypatch.setattr(sites.Site, "variant_of", None)
    # Nor is it recorded again when the uniform goes back to a value that it has had.
    for step in (3, 4, 0, 1, 5, 0):
        launch.p.assign(params(1, step))
        graph.replay()
        np.testing.assert_array_equal(launch.y.numpy(), window(step=step))


def test_a_uniform_that_a_kernel_of_the_graph_writes_is_right(native, here):
    launch = Launcher(native).tune()
    source = "@group(0) @binding(0) var<storage, read_write> p: array<i32, 3>;"
    widen = loomc.compile(f"{source} @compute @workgroup_size(1) fn main() {{ p[1]++; }}")["main"]
    graph = native.record(lambda: [launch(), widen(launch.p.reinterpret(np.int32), groups=1)])
    for radius in (1, 2, 3):
        graph.replay()
        np.testing.assert_array_equal(launch.y.numpy(), window(radius=radius))


def test_a_write_to_the_start_of_a_uniform_says_nothing_of_the_rest(native, here):
    launch = Launcher(native)
    native._backend.write(launch.p._buffer, np.uint32([COUNT]))
    launch.tune()
    assert here.searches[0].assume == {"p.count": COUNT}


def test_a_value_that_keeps_changing_stops_causing_compilations(native, here):
    launch = Launcher(native)
    for step in range(8):
        launch.p.assign(params(1, step))
        native.time(launch)
        np.testing.assert_array_equal(launch.y.numpy(), window(step=step))
    assert len(here.searches) == 3
    assert here.searches[-1].assume == {"p.count": COUNT, "p.radius": 1}
    assert "These keep changing, and stay variables: p.step." in launch.explain()


def test_sizes_that_keep_changing_stop_causing_compilations(native, here, monkeypatch):
    monkeypatch.setattr(sites, "MOST_PER_KERNEL", 2)
    launch = Launcher(native)
    for extra in range(4):
        launch.kernel.tune(launch.x, native.zeros(COUNT + extra, np.int32), launch.p, threads=COUNT)
    assert len(here.searches) == 2
    assert "since the kernel has as many variants as it may" in launch.explain()


def scaled(x: Array[f32], y: Array[f32], shift: i32, step: i32):
    i = loomc.global_id().x
    y[i] = x[i + shift] / step


def test_a_recording_sees_which_scalars_change(native, here):
    kernel, x = loomc.jit(target="hopper", cache=False)(scaled), native.array(X, np.float32)
    outputs = [native.zeros(1500) for _ in range(5)]
    native.record(lambda: [kernel(x, y, 3, at + 1, threads=1499) for at, y in enumerate(outputs)]).replay()
    assert [options.launch.scalars for options in here.searches] == [(("scalars.shift", 3),)]
    for at, y in enumerate(outputs):
        np.testing.assert_array_equal(y.numpy(), [*X[3:1502].astype(np.float32) / np.float32(at + 1), 0])


def test_aliased_arrays_and_views_have_variants_of_their_own(native, here):
    kernel, x = loomc.jit(target="hopper", cache=False)(scaled), native.array(X, np.float32)
    kernel.tune(x, x, 0, 2, threads=COUNT)
    kernel.tune(x[1::2], y := native.zeros(COUNT), 0, 4, threads=(1000, 2))
    kernel(x, x, 0, 2, threads=COUNT)
    kernel(x[1::2], y, 0, 4, threads=(1000, 2))
    np.testing.assert_array_equal(y.numpy()[:1000], X[1::2] / 8)
    assert [options.noalias for options in here.searches] == [False, True]
    said = kernel.explain(native)
    assert "of which one is bound twice\n  runs the variant" in said
    assert "On strided views:\n  For shift = 0, step = 4" in said
    assert "4294967295" not in said


def test_a_row_too_long_for_the_device_can_be_tuned(native, here, monkeypatch):
    backend, launch = native._backend, Launcher(native)
    monkeypatch.setattr(backend, "limits", backend.limits._replace(max_groups=(20, 20, 20)))
    launch.tune()()
    np.testing.assert_array_equal(launch.y.numpy(), window())
    assert "more than the device's 20 workgroups in a row" in launch.explain()


def test_timing_leaves_the_program_its_memory(native, here, monkeypatch):
    monkeypatch.setattr(native._backend, "free_bytes", lambda: 2 * X.nbytes)
    assert "there is no memory for copies" in Launcher(native).tune().explain()


def test_a_variant_fails_the_same_check_and_timing_it_does_not(native, here):
    kernel, x, y = loomc.jit(target="hopper", cache=False)(scaled), native.zeros(1500), native.zeros(1500)
    kernel.tune(x, y, 1, 1, threads=1500)
    native.synchronize()
    assert "runs the variant" in kernel.explain(native)
    kernel(x, y, 1, 1, threads=1500)
    with pytest.raises(IndexError, match=rf"test_specialization.py:{scaled.__code__.co_firstlineno + 2}"):
        native.synchronize()


def test_a_variant_with_other_bits_is_refused(native, here, monkeypatch):
    def spoilt(jobs, cached):
        wrong = [job._replace(source=type(job.source)("<wgsl>", WINDOW.replace("+=", "-="))) for job in jobs]
        return here(wrong, cached)

    monkeypatch.setattr(worker, "build_all", spoilt)
    launch = Launcher(native).tune()
    launch()
    np.testing.assert_array_equal(launch.y.numpy(), window())
    assert "refused: it gives other bits" in launch.explain()


def test_a_recording_does_not_run_a_kernel_whose_data_may_not_be_there(native, here):
    source = WINDOW.replace("k <= p.radius", "k != x[0]")
    kernel, x = loomc.compile(source, target="hopper", cache=False)["main"], native.array(np.full(COUNT, -9, np.int32))
    y, p = native.zeros(COUNT, np.int32), native.array(params(1, 0))
    graph = native.record(lambda: kernel(x, y, p, threads=COUNT))
    assert "constants alone: not timed" in kernel.explain(native)
    x.assign(np.full(COUNT, 2, np.int32))
    graph.replay()
    assert (y.numpy() == 6).all()
    kernel(x, y, p, threads=COUNT)
    native.time(lambda: kernel(x, y, p, threads=COUNT))
    assert "runs the variant: coarsened by 4 neighbours" in kernel.explain(native)
    assert len(here.searches) == 1
    assert (y.numpy() == 6).all()


def test_small_launches_and_the_option_leave_a_kernel_alone(native, here):
    launch = Launcher(native)
    launch.kernel.tune(*launch.args, threads=900)
    assert "since it has fewer than 1,024 invocations" in launch.explain()
    assert "its options turn that off" in Launcher(native, specialize=False).tune().explain()
    assert here.jobs == []


def test_a_choice_is_recalled_from_the_disk(native, here, tmp_path, monkeypatch):
    monkeypatch.setenv("LOOMC_CACHE", str(tmp_path))
    first = Launcher(native, cache=True).tune()
    monkeypatch.setattr(specialization.Specialization, "choose", None)
    monkeypatch.setattr(module._live, "_entries", {})
    second = Launcher(native, cache=True).tune()
    assert second.kernel is not first.kernel
    assert second.explain() == first.explain()
    assert len(here.searches) == 1


@pytest.mark.heavy
def test_a_choice_that_lacked_a_variant_by_accident_is_not_kept(native, here, tmp_path, monkeypatch):
    def killed(jobs, cached):
        return [ChildProcessError("killed") if job.options.plan else here([job], cached)[0] for job in jobs]

    monkeypatch.setenv("LOOMC_CACHE", str(tmp_path))
    for builder, chosen in (killed, "constants alone"), (here, "coarsened"):
        monkeypatch.setattr(worker, "build_all", builder)
        monkeypatch.setattr(module._live, "_entries", {})
        assert f"runs the variant: {chosen}" in Launcher(native, cache=True).tune().explain()


@pytest.mark.heavy
@pytest.mark.parametrize("harm", ["damaged", "unwritable"])
def test_a_bad_cache_only_costs_time(native, here, tmp_path, monkeypatch, harm):
    monkeypatch.setenv("LOOMC_CACHE", str(tmp_path))
    monkeypatch.setattr(module._live, "_entries", {})
    if harm == "damaged":
        Launcher(native, cache=True).tune()
        monkeypatch.setattr(module._live, "_entries", {})
    else:
        (tmp_path / "builds").touch()
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        path.write_bytes(path.read_bytes()[:-1])
    launch = Launcher(native, cache=True).tune()
    launch()
    np.testing.assert_array_equal(launch.y.numpy(), window())
    assert "runs the variant" in launch.explain()


def test_another_process_compiles_a_python_kernel(native, eager):
    kernel, x, y = loomc.jit(cache=False)(scaled), native.array(X, np.float32), native.zeros(1500)
    kernel.tune(x, y, 2, 4, threads=1500)
    assert "runs the variant" in kernel.explain(native)
    kernel(x, y, 2, 4, threads=1500)
    np.testing.assert_array_equal(y.numpy(), X[2:1502] / 4)


def test_without_another_process_the_general_kernel_runs(native, eager, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/nonexistent")
    launch = Launcher(native).tune()
    launch()
    np.testing.assert_array_equal(launch.y.numpy(), window())
    assert "it cannot be compiled in another process" in launch.explain()


@pytest.mark.parametrize("radius", [1, 2])
def test_an_assumption_is_right_for_any_value(device, radius):
    y = np.zeros(COUNT, np.int32)
    kernel = loomc.compile(WINDOW, assume={"radius": 1})["main"]
    kernel(X, y, {"count": COUNT, "radius": radius, "step": 0}, threads=COUNT, device=device)
    np.testing.assert_array_equal(y, window(radius=radius))


@pytest.mark.parametrize(
    ("assume", "message"),
    [({"radios": 1}, "no integer 'radios'(?s:.*)radius"), ({"count": -1}, "p.count is u32, so it cannot be -1")],
)
def test_a_wrong_assumption_is_named(assume, message):
    with pytest.raises(loomc.CompileError, match=message):
        loomc.compile(WINDOW, assume=assume).spirv  # noqa: B018


def test_the_command_takes_assumptions_and_keeps_the_interface(tmp_path):
    (path := tmp_path / "window.wgsl").write_text(WINDOW)
    command = [sys.executable, "-m", "loomc", path, "--emit", "json", "--assume", "p.radius=2", "--stats"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["entry_points"][0]["workgroup_size"] == [64, 1, 1]
    assert "window.wgsl:9: specialize: took a parameter to be 2" in done.stderr
