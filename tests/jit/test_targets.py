"""Which target a kernel is compiled for."""

from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

import loomc
from loomc.cli.main import main
from loomc.driver.compiler import Compilation
from loomc.driver.options import Options
from loomc.jit import devices
from loomc.runtime.device import Chip
from loomc.support import targets
from loomc.support.diagnostics import Source

HOPPER = Chip(0x10DE, 0x2335, "NVIDIA")
UNKNOWN = Chip(0x5143, 0x43050A01, "turnip Mesa driver")

#: Each compiles to other code where the target fuses, or has a dot product instruction.
SOURCE = """
@group(0) @binding(0) var<storage, read_write> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> n: array<u32>;
@compute @workgroup_size(1) fn product() { x[0] = twoProduct(x[0], x[1]).error; }
@compute @workgroup_size(1) fn bytes() { n[0] = dot4U8Packed(n[0], n[1]); }
"""


@pytest.fixture
def loaded(vulkan, monkeypatch):
    """The binaries that reach the Vulkan device."""
    codes, load = [], vulkan._backend.load
    monkeypatch.setattr(vulkan._backend, "load", lambda code, signature: codes.append(code) or load(code, signature))
    return codes


def binary(entry, target, device=None):
    controls = tuple(targets.FLOAT_CONTROLS & device.features) if device else None
    options = Options(entry=entry, target=target, noalias=True, float_controls=controls, hosted=bool(device))
    return Compilation(Source("k.wgsl", SOURCE), "wgsl", options).artifact().code


@pytest.mark.parametrize(
    ("chip", "name"),
    [
        # The numbers are PCI ids: GTX 1080, V100, RTX 2080 Ti, A100, GTX 1660, RTX 3090, H100, RTX 3060, RTX 4090.
        *[
            (Chip(0x10DE, number, "NVIDIA"), name)
            for number, name in {
                0x1B80: "generic",
                0x1DB4: "volta",
                0x1E04: "turing",
                0x20B0: "ampere",
                0x2184: "turing",
                0x2204: "ampere",
                0x2330: "hopper",
                0x2503: "ampere",
                0x2684: "ada",
            }.items()
        ],
        (Chip(0x10DE, 0x2684, "NVK"), "nvk"),
        (Chip(0x1002, 0x73BF, "radv"), "rdna"),
        (Chip(0x8086, 0x56A0, "Intel open-source Mesa driver"), "intel"),
        (Chip(0x10005, 0, "llvmpipe"), "lavapipe"),
        (UNKNOWN, "generic"),
        (Chip(), "generic"),
    ],
)
def test_a_device_has_its_target(chip, name):
    assert targets.for_device(SimpleNamespace(kind="vulkan", chip=chip)) == name
    assert targets.for_device(SimpleNamespace(kind="wgpu", chip=chip)) == "wgpu"


@pytest.mark.parametrize(
    ("chip", "asked", "expected"),
    [(HOPPER, None, "hopper"), (UNKNOWN, None, "generic"), (HOPPER, "generic", "generic"), (HOPPER, "nvk", "nvk")],
)
def test_a_launch_takes_the_target_asked_for_or_the_devices(vulkan, loaded, monkeypatch, chip, asked, expected):
    monkeypatch.setattr(vulkan._backend, "chip", chip)
    loomc.compile(SOURCE, target=asked, cache=False)["product"](np.ones(2, np.float32), groups=1, device=vulkan)
    assert binary("product", "hopper") != binary("product", "generic")
    assert loaded == [binary("product", expected, vulkan)]


@pytest.mark.parametrize("target", [None, "hopper"])
def test_spirv_is_the_commands_whichever_devices_are_open(vulkan, monkeypatch, tmp_path, target):
    (path := tmp_path / "k.wgsl").write_text(SOURCE)
    assert main([str(path), "-o", str(tmp_path / "k.spv"), *(["--target", target] if target else [])]) == 0
    for chip in (None, HOPPER, UNKNOWN):
        monkeypatch.setattr(vulkan._backend, "chip", chip or Chip())
        monkeypatch.setattr(devices, "_opened", {"vulkan": vulkan} if chip else {})
        module = loomc.load(path, target=target, cache=False)
        module["product"](np.ones(2, np.float32), groups=1, device=vulkan)
        assert module.spirv == (tmp_path / "k.spv").read_bytes()


@pytest.mark.parametrize("kind", ["vulkan", "reference"])
def test_a_fusing_target_is_right_on_any_device(request, kind):
    x = np.float32([1 + 2**-12 + 2**-23, 1 - 2**-13 - 2**-24])
    error = Fraction(float(x[0])) * Fraction(float(x[1])) - Fraction(float(x[0] * x[1]))
    loomc.compile(SOURCE, target="hopper")["product"](x, groups=1, device=request.getfixturevalue(kind))
    assert Fraction(float(x[0])) == error != 0


def test_a_target_counts_on_nothing_that_the_device_lacks(vulkan, loaded, monkeypatch):
    monkeypatch.setattr(vulkan._backend, "chip", UNKNOWN)
    monkeypatch.setattr(vulkan._backend, "features", vulkan.features - {"integer_dot"})
    module, words = loomc.compile(SOURCE, target="hopper", cache=False), np.uint32([0x01020304, 0x05060708])
    assert "integer_dot" in module.reflection["features"]
    module["bytes"](words, groups=1, device=vulkan)
    module["product"](np.ones(2, np.float32), groups=1, device=vulkan)
    assert words[0] == 5 + 12 + 21 + 32
    assert loaded[1] != binary("product", "hopper")


def test_an_unknown_target():
    with pytest.raises(ValueError, match=r"target must be one of .*'hopper'.*, not 'hoper'"):
        loomc.compile(SOURCE, target="hoper")
