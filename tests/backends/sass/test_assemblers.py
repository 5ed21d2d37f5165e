"""Choosing an assembler, for a device and by tuning. The tests set the clock, so nothing here is timed."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import loomc
from loomc.backends.sass import selection
from loomc.driver import options
from loomc.jit import devices, harness
from loomc.jit.reference import ReferenceDevice
from loomc.runtime import DeviceError, DeviceUnavailable
from tools.sass_device import InterpreterDevice

SOURCE = """
override WIDTH: u32 = 8;
@group(0) @binding(0) var<storage, read_write> x: array<u32>;
@compute @workgroup_size(WIDTH) fn main(@builtin(global_invocation_id) id: vec3u) { x[id.x] *= 3; }
"""
BOTH = ["loomc", "driver"]


class Either(InterpreterDevice):
    """A cuda device with both assemblers, of which the reference back end stands in for the driver's."""

    backend = "reference"

    def __init__(self, capability=90):
        super().__init__(capability)
        #: The assembler of each dispatch, and what loomc's adds to the results.
        self.ran, self.error = [], 0

    def load_compiled(self, code, signature, program):
        return (InterpreterDevice if code else ReferenceDevice).load_compiled(self, code, signature, program)

    def _dispatch(self, pipeline, buffers, immediates, groups):
        is_own = hasattr(pipeline, "program")
        (InterpreterDevice if is_own else ReferenceDevice)._dispatch(self, pipeline, buffers, immediates, groups)
        buffers[0].raw[0] += self.error * is_own
        self.ran.append("loomc" if is_own else "driver")


@pytest.fixture(autouse=True)
def seconds(monkeypatch):
    """What a trial takes with each assembler."""
    found = {"driver": 2.0, "loomc": 1.0}

    def time(self, candidate):
        self._device.dispatch(*candidate)
        return found[self._device.ran[-1]] if isinstance(self._device, Either) else 1.0

    monkeypatch.setattr(harness.Harness, "time", time)
    monkeypatch.setattr(harness, "_MOST_ROUNDS", 1)
    monkeypatch.setattr(options, "OPTIONAL_PASSES", ())
    monkeypatch.setattr("loomc.jit.builtin_kernels.copy", lambda device, x, y: device.copy(x, 0, y, 0, x.nbytes))
    return found


def trials_on(device, assembler=BOTH, **choices):
    kernel = loomc.compile(SOURCE, specialize=False, cache=False)["main"]
    tuned, x = loomc.autotune(assembler=assembler, **choices)(kernel), np.arange(8, dtype=np.uint32)
    tuned(x, threads=8, device=device)
    assert x.tolist() == [3 * each for each in range(8)]
    return tuned.tune(x, threads=8, device=device)


def refusals(trials):
    return {each.values["assembler"]: each.refusal for each in trials if each.refusal}


@pytest.mark.parametrize(("own", "winner"), [(1, "loomc"), (3, "driver")])
def test_the_faster_assembler_is_launched(own, winner, seconds):
    seconds["loomc"] = own
    trials = trials_on(loomc.Device(backend := Either()), WIDTH=[4, 8])
    assert (len(trials), trials[0].values["assembler"], backend.ran[-1], refusals(trials)) == (4, winner, winner, {})


def test_a_python_kernel_needs_no_parameter_for_it():
    @loomc.autotune(assembler=BOTH, BY=[2])
    @loomc.jit(specialize=False, cache=False, bounds="zero")
    def scale(x: loomc.Array[loomc.i32], BY: loomc.Const):
        x[loomc.global_id().x] *= BY

    scale(x := np.int32([1, 2]), threads=2, device=loomc.Device(backend := Either()))
    assert (x.tolist(), backend.ran[-1]) == ([2, 4], "loomc")


def test_loomcs_code_is_passed_over_if_it_disagrees():
    backend = Either()
    backend.error = 1
    assert "it changes the result" in refusals(trials_on(loomc.Device(backend), WIDTH=[4, 8]))["loomc"]
    assert backend.ran[-1] == "driver"


def test_loomcs_assembler_is_skipped_where_it_has_no_code(reference, monkeypatch):
    assert "only for the cuda device" in refusals(trials_on(reference))["loomc"]
    assert "newer than Hopper" in refusals(trials_on(loomc.Device(Either(120))))["loomc"]
    with pytest.raises(DeviceError, match="only for the cuda device"):
        trials_on(reference, ["loomc"])
    monkeypatch.setattr(selection, "_MOST_INSTRUCTIONS", 1)
    assert "that the sass back end can take" in refusals(trials_on(loomc.Device(Either())))["loomc"]


def test_a_device_with_loomcs_assembler_never_uses_the_drivers(interpreter):
    assert "never uses the driver's" in refusals(trials_on(interpreter))["driver"]


def test_each_gpu_has_one_device_with_loomcs_assembler(monkeypatch):
    module = SimpleNamespace(CubinDevice=lambda index: InterpreterDevice((90, 80, 100)[index]))
    monkeypatch.setitem(sys.modules, "loomc.runtime.devices.cuda", module)
    monkeypatch.setattr(devices, "_opened", {})
    first, again, second = (loomc.device(name, assembler="loomc") for name in ("cuda", "cuda:0", "cuda:1"))
    assert first is again and [each._backend.chip.device for each in (first, second)] == [90, 80]
    for name, problem in ("cuda:2", "newer than Hopper"), ("cuda:x", "there is no device"):
        with pytest.raises(DeviceUnavailable, match=problem):
            loomc.device(name, assembler="loomc")


def test_an_assembler_must_be_known_and_for_cuda():
    with pytest.raises(ValueError, match="only a cuda device"):
        loomc.device("reference", assembler="loomc")
    with pytest.raises(ValueError, match="assembler must be 'driver' or 'loomc', not 'ptxas'"):
        loomc.device("cuda", assembler="ptxas")
    with pytest.raises(ValueError, match="assembler must be 'driver' or 'loomc', not 'ptxas'"):
        loomc.autotune(assembler=["ptxas"])
