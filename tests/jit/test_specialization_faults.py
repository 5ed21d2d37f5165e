"""The adaptive JIT, where launches look alike, are refused or are interrupted, or no variant can be made."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import loomc
from loomc import Array, i32
from loomc.jit import sites, specialization, worker
from loomc.runtime import DeviceError

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")

COUNT = 2048


@pytest.fixture(autouse=True)
def any_variant_wins(monkeypatch):
    monkeypatch.setattr(sites, "_SHORTEST", {True: 0, False: 0})
    monkeypatch.setattr(specialization, "_WORTHWHILE", 1e9)


@pytest.fixture
def replace_python(monkeypatch, tmp_path):
    """Has workers start a shell script."""

    def replace(script):
        (program := tmp_path / "python").write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        monkeypatch.setattr(sys, "executable", str(program))

    return replace


def add(y: Array[i32], amount: i32):
    y[loomc.global_id().x] += amount


def count(y: Array[i32, 2]):
    y[loomc.global_id().y, loomc.global_id().x] += 1


@pytest.mark.parametrize("tuned", [{"groups": 64}, {"threads": 1024}])
def test_one_row_of_threads_is_not_a_row_of_workgroups(native, tuned):
    kernel, y = loomc.jit(workgroup=(16, 4), cache=False)(count), native.zeros((4, 1024), np.int32)
    kernel.tune(y, **tuned)
    for _ in range(20):
        kernel(y, groups=64)
        kernel(y, threads=1024)
    np.testing.assert_array_equal(y.numpy(), np.repeat([[40], [20], [20], [20]], 1024, 1))


def test_a_refused_launch_is_no_part_of_a_graph(native):
    kernel, y, z = loomc.jit(cache=False)(add), native.zeros(COUNT, np.int32), native.zeros(COUNT, np.int32)

    def work():
        kernel(y, 3, threads=COUNT)
        with pytest.raises(DeviceError, match="max_groups"):
            kernel(y, 5, groups=(1, 1 << 20))
        z.assign(y)

    native.record(work).replay()
    np.testing.assert_array_equal(z.numpy(), np.full(COUNT, 3))


def test_the_launch_after_tune_gets_the_variant(native, monkeypatch):
    monkeypatch.setattr(sites, "_HOT", {True: 1e9, False: 1e9})
    kernel, y, admitted = loomc.jit(cache=False)(add), native.zeros(COUNT, np.int32), []
    for _ in range(500):
        kernel(y, 1, threads=COUNT)
    kernel.tune(y, 1, threads=COUNT)
    find = sites.Site.variant_of
    monkeypatch.setattr(sites.Site, "variant_of", lambda *args: admitted.append(find(*args)) or admitted[-1])
    kernel(y, 1, threads=COUNT)
    assert admitted
    assert admitted[-1].candidate
    np.testing.assert_array_equal(y.numpy(), np.full(COUNT, 501))


def test_tuning_goes_on_after_ctrl_c(native, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    kernel, y = loomc.jit(cache=False)(add), native.zeros(COUNT, np.int32)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(specialization.Trial, "agrees", interrupt)
        kernel.tune(y, 2, threads=COUNT)
    kernel.tune(y, 2, threads=COUNT)
    assert "runs the variant" in kernel.explain(native)
    kernel(y, 2, threads=COUNT)
    np.testing.assert_array_equal(y.numpy(), np.full(COUNT, 2))


def test_without_another_thread_the_general_kernel_runs(native, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    kernel, y = loomc.jit(cache=False)(add), native.zeros(COUNT, np.int32)
    kernel(y, 2, threads=COUNT)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        native.time(lambda: kernel(y, 2, threads=COUNT))
    assert "refused: can't start new thread" in kernel.explain(native)
    np.testing.assert_array_equal(y.numpy(), np.full(COUNT, 4))


def test_any_error_in_the_background_leaves_the_general_kernel(native, monkeypatch):
    monkeypatch.setattr(worker, "build_all", lambda *_: 1 / 0)
    kernel, y = loomc.jit(cache=False)(add), native.zeros(COUNT, np.int32)
    native.time(lambda: kernel(y, 2, threads=COUNT))
    assert "refused: division by zero" in kernel.explain(native)
    np.testing.assert_array_equal(y.numpy(), np.full(COUNT, 2))


@pytest.mark.heavy
def test_a_worker_may_print_and_outlives_another_that_dies(monkeypatch, tmp_path, replace_python):
    replace_python(f'echo Welcome\nmkdir {tmp_path / "first"} && exit 9\nexec {sys.executable} "$@"')
    monkeypatch.setattr(worker, "_idle", threading.Semaphore(2))
    job = loomc.compile("@compute @workgroup_size(1) fn main() {}")._builds.job
    built, lost = sorted(worker.build_all([job, job], False), key=lambda each: isinstance(each, Exception))
    assert list(built.kernels) == ["main"]
    assert "ended with the status 9" in str(lost)


def test_kernels_that_turn_hot_together_share_the_processors(monkeypatch, tmp_path, replace_python):
    busy, crowded = tmp_path / "busy", tmp_path / "crowded"
    replace_python(f"mkdir {busy} || touch {crowded}\nsleep 0.05; rmdir {busy}")
    monkeypatch.setattr(worker, "_idle", threading.Semaphore(1))
    job = loomc.compile("@compute @workgroup_size(1) fn main() {}")._builds.job
    with ThreadPoolExecutor(3) as pool:
        assert [len(each) for each in pool.map(worker.build_all, [[job, job]] * 3, [False] * 3)] == [2, 2, 2]
    assert not crowded.exists()


def test_a_launch_that_only_seemed_long_is_left_alone(native, monkeypatch):
    """The host's own delays are part of the time of a single launch."""
    monkeypatch.setattr(sites, "_SHORTEST", {True: 2e-5, False: 2e-5})
    monkeypatch.setattr(sites, "_HOT", {True: 5e-3, False: 5e-3})
    duration = native._backend.duration
    monkeypatch.setattr(native._backend, "duration", lambda work: duration(work) * 0 + 4e-5)
    kernel, y = loomc.jit(cache=False)(add), native.zeros(COUNT, np.int32)
    for _ in range(400):
        kernel(y, 1, threads=COUNT)
    assert "too short to gain" in kernel.explain(native)
    np.testing.assert_array_equal(y.numpy(), np.full(COUNT, 400))


def test_a_kernel_too_deep_to_send_stays_general(native, tmp_path):
    terms = sys.getrecursionlimit() * 9 // 10
    source = f"def deep(y: Array[i32], v: i32):\n    y[loomc.global_id().x] = {' + '.join(['v'] * terms)}\n"
    (path := tmp_path / "deep.py").write_text(source)
    exec(compile(source, path, "exec"), names := {"Array": Array, "i32": i32, "loomc": loomc})
    kernel, y = loomc.jit(cache=False)(names["deep"]), native.zeros(COUNT, np.int32)
    kernel.tune(y, 2, threads=COUNT)
    kernel(y, 2, threads=COUNT)
    np.testing.assert_array_equal(y.numpy(), np.full(COUNT, 2 * terms))


def test_a_frozen_program_is_not_started_again(native, monkeypatch, tmp_path, replace_python):
    replace_python(f"touch {tmp_path / 'started'}")
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    kernel, y = loomc.jit(cache=False)(add), native.zeros(COUNT, np.int32)
    kernel.tune(y, 2, threads=COUNT)
    kernel(y, 2, threads=COUNT)
    assert not (tmp_path / "started").exists()
    np.testing.assert_array_equal(y.numpy(), np.full(COUNT, 2))


@pytest.mark.parametrize("option", ["assume", "defines"])
def test_values_by_name_must_be_a_dict(option):
    with pytest.raises(TypeError, match=f"{option} must be a dict of values by name, not str"):
        loomc.compile("@compute @workgroup_size(1) fn main() {}", **{option: "radius=3"})
