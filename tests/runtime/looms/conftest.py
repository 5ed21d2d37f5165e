import re
from pathlib import Path

import pytest

import loomc
from loomc.cli.main import main
from loomc.runtime import Pool
from loomc.runtime.devices.vulkan import VulkanDevice, instance
from loomc.runtime.looms import resource, workers

#: `step` is g = g * a + b in u32. Two of them do not commute, so any reordering shows.
SOURCE = """
kernel(64) fn step(mut globals: [u32], a: u32, b: u32)
  if global_id().x < len(globals)
    globals[global_id().x] = globals[global_id().x] * a + b
  end
end

kernel(64) fn add_heap(mut globals: [f32], heap: [f32])
  if global_id().x < len(globals)
    globals[global_id().x] += heap[global_id().x]
  end
end

kernel(4) fn mix(mut globals: [u32], a: u32, b: u32)
  let i = global_id().x
  globals[i] = globals[i] * a + b + 3 * globals[4 + i] + 5 * globals[8 + i]
end

kernel(1) fn schedule(mut control: [u32], groups_x: u32)
  control[2] = groups_x
  control[3] = 1
  control[4] = 1
end

kernel(1) fn by_number(mut a: [f32], mut b: [f32], mut c: [f32], mut d: [f32], e: [f32])
  a[len(a) - 1] = e[0]
  b[len(b) - 1] = e[1]
  c[len(c) - 1] = e[2]
  d[len(d) - 1] = e[3]
end
"""
STEP = """
kernel(4) fn step(mut globals: [f32], a: f32, b: f32)
  if global_id().x < len(globals)
    globals[global_id().x] = globals[global_id().x] * a + b
  end
end
fn show(value)
  print("{value}")
end
"""


def flow_runner(capsys):
    """It gives what a program prints and what it reports. Each line that starts with `?` prints its expression."""

    def run_text(text, *flags, status=0):
        Path("p.flow").write_text(re.sub(r"^\? (.*)", r"show(\1)", text, flags=re.MULTILINE) + STEP)
        ended, (out, err) = main(["run", "p.flow", *flags]), capsys.readouterr()
        assert ended == status, err
        return out.splitlines(), err

    return run_text


@pytest.fixture(scope="package")
def kernels():
    return loomc.compile(SOURCE, lang="flow")


@pytest.fixture
def step(kernels):
    return kernels["step"]


@pytest.fixture
def pool(device):
    """A pool on each kind of device."""
    with Pool(device) as made:
        yield made


@pytest.fixture
def plain(reference):
    """A pool for the tests that are the same on any device."""
    with Pool(reference) as made:
        yield made


@pytest.fixture(scope="package")
def second_vulkan(validated_vulkan):
    with VulkanDevice(validate=instance.has_validation_layer()) as backend:
        yield loomc.Device(backend)


@pytest.fixture
def pair(native, second_vulkan):
    """Two devices, of which the second is Vulkan's. The test fails if the validation layer says anything."""
    yield native, second_vulkan
    second_vulkan.synchronize()
    assert second_vulkan._backend.messages == []


@loomc.jit(workgroup=1)
def poke(globals: loomc.Array[loomc.u32], at: int):
    """It fails a check if `at` is out of range."""
    globals[at] += 0


@pytest.fixture
def cores(monkeypatch):
    monkeypatch.setattr(workers, "cpu_count", lambda: 8)


@pytest.fixture
def no_grace(monkeypatch):
    """A loom may be reclaimed as soon as it is parked."""
    monkeypatch.setattr(resource, "RECLAIM_SECONDS", 0)
