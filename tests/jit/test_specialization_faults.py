"""The adaptive JIT, where launches look alike, are refused or are interrupted, or no variant can be made."""

import sys
import threading

import numpy as np
import pytest

import loomc
from loomc import Array, i32
from loomc.jit import sites, specialization
from loomc.runtime import DeviceError

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")

COUNT = 2048


@pytest.fixture(autouse=True)
def any_variant_wins(monkeypatch):
    monkeypatch.setattr(sites, "_SHORTEST", {True: 0, False: 0})
    monkeypatch.setattr(specialization, "_WORTHWHILE", 1e9)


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
    find = sites.Site.find
    monkeypatch.setattr(sites.Site, "find", lambda *args: admitted.append(find(*args)) or admitted[-1])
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


def test_a_kernel_too_deep_to_send_stays_general(native, tmp_path):
    terms = sys.getrecursionlimit() * 9 // 10
    source = f"def deep(y: Array[i32], v: i32):\n    y[loomc.global_id().x] = {' + '.join(['v'] * terms)}\n"
    (path := tmp_path / "deep.py").write_text(source)
    exec(compile(source, path, "exec"), names := {"Array": Array, "i32": i32, "loomc": loomc})
    kernel, y = loomc.jit(cache=False)(names["deep"]), native.zeros(COUNT, np.int32)
    kernel.tune(y, 2, threads=COUNT)
    kernel(y, 2, threads=COUNT)
    np.testing.assert_array_equal(y.numpy(), np.full(COUNT, 2 * terms))


def test_a_frozen_program_is_not_started_again(native, monkeypatch, tmp_path):
    (program := tmp_path / "program").write_text(f"#!/bin/sh\ntouch {tmp_path / 'started'}\n")
    program.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(program))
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
