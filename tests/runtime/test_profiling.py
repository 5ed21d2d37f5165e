"""A profile counts each launch of its thread once, whichever way it is issued."""

import json
from itertools import pairwise

import numpy as np
import pytest

import loomc
from loomc import Array, f32
from loomc.runtime import Pool


@loomc.jit(workgroup=32)
def step(globals: Array[f32]):
    globals[loomc.global_id().x] += 1


@loomc.jit(workgroup=32)
def say(x: Array[f32]):
    print(x[0])


def launches(profile):
    return {each.kernel: each.launches for each in profile.timings() if not each.kernel.startswith("(")}


def test_launches_graphs_and_looms_are_counted(device, capsys, tmp_path):
    x = device.zeros(64)
    # The launches within the profile could take a shortcut.
    step(x, threads=64)
    with Pool(device) as pool, loomc.profile(tmp_path / "trace.json") as profile:
        graph = device.record(lambda: [step(x, threads=64), say(x, threads=1)])
        assert launches(profile) == {}
        step(x, threads=64)
        graph.replay()
        device.time(graph.replay)
        loom = pool.boot(globals_size=4)
        loom.dispatch(step, threads=4)
        loom.build().run()
    step(x, threads=64)
    assert launches(profile) == {"step": 4, "say": 2}
    assert x.numpy().tolist() == [5] * 64
    assert capsys.readouterr().out == f"3.0\n4.0\n{profile}\n"
    assert ["step", "4"] in [line.split()[:2] for line in str(profile).splitlines()]

    slices = [each for each in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if each["ph"] == "X"]
    kernels = [each["name"] for each in slices if not each["name"].startswith("(")]
    assert kernels == ["step", "step", "say", "step", "say", "step"]
    assert all(0 <= one["ts"] <= other["ts"] for one, other in pairwise(slices))
    assert sum(each["dur"] for each in slices) == pytest.approx(1e6 * sum(each.seconds for each in profile.timings()))


def test_trials_are_left_out(reference):
    @loomc.autotune(W=[2, 4])
    @loomc.jit(workgroup="W")
    def tuned(x: Array[f32], W: loomc.Const):
        x[loomc.global_id().x] = 1

    with loomc.profile(show=False) as profile:
        tuned(reference.zeros(8), threads=8)
    assert launches(profile) == {"tuned": 1}


def test_a_device_that_opens_within_it_and_an_error_that_ends_it():
    from loomc.jit.reference import ReferenceDevice

    with pytest.raises(RuntimeError, match="already"), loomc.profile() as profile:
        device = loomc.Device(ReferenceDevice())
        step(np.zeros(2, np.float32), threads=2, device=device)
        loomc.profile().__enter__()
    step(np.zeros(2, np.float32), threads=2, device=device)
    assert launches(profile) == {"step": 1}
