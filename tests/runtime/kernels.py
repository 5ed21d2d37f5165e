"""Small kernels in GLSL and PTX, so that the device tests depend on no compiler of ours."""

from __future__ import annotations

import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from loomc.runtime.device import Binding, Signature

ONE = (1, 1, 1)
_HEADER = """#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : enable
#extension GL_KHR_shader_subgroup_arithmetic : enable
layout(local_size_x = 64) in;
#define i gl_GlobalInvocationID.x
"""


@functools.cache
def glsl(source, target="vulkan1.1"):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "kernel.comp").write_text(_HEADER + source)
        command = ["glslangValidator", "-V", "--target-env", target, path, "-o", path.with_suffix(".spv")]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
        return path.with_suffix(".spv").read_bytes()


def signature(*bindings, immediate_bytes=0, features=(), **changes):
    return Signature("main", (64, 1, 1), 0, bindings, immediate_bytes, frozenset(features))._replace(**changes)


def storage(name, binding, written=False, group=0):
    return Binding(name, group, binding, False, written)


#: y = y * a + x in u32. Two of these with different arguments do not commute, so any reordering shows.
STEP = """
layout(binding = 0) readonly buffer X { uint x[]; };
layout(binding = 1) buffer Y { uint y[]; };
layout(push_constant) uniform P { uint a; };
void main() { if (i < y.length()) y[i] = y[i] * a + x[i]; }
"""
STEP_SIGNATURE = signature(storage("x", 0), storage("y", 1, True), immediate_bytes=4)
STEP_PTX = b"""
.version 6.4
.target sm_70
.address_size 64
.visible .entry main(.param .u64 x, .param .u64 x_bytes, .param .u64 y, .param .u64 y_bytes, .param .u32 a)
{
  .reg .pred %p<1>;
  .reg .b32 %r<6>;
  .reg .b64 %rd<6>;
  mov.u32 %r0, %ctaid.x;
  mov.u32 %r1, %tid.x;
  mad.lo.u32 %r2, %r0, 64, %r1;
  mad.wide.u32 %rd0, %r2, 4, 0;
  ld.param.u64 %rd1, [y_bytes];
  setp.lt.u64 %p0, %rd0, %rd1;
  @!%p0 ret;
  ld.param.u64 %rd2, [x];
  ld.param.u64 %rd3, [y];
  add.u64 %rd4, %rd2, %rd0;
  add.u64 %rd5, %rd3, %rd0;
  ld.global.u32 %r3, [%rd4];
  ld.global.u32 %r4, [%rd5];
  ld.param.u32 %r5, [a];
  mad.lo.u32 %r4, %r4, %r5, %r3;
  st.global.u32 [%rd5], %r4;
  ret;
}
"""


def load_step(device):
    return device.load(STEP_PTX if device.kind == "cuda" else glsl(STEP), STEP_SIGNATURE)


def u32(value):
    return np.uint32(value).tobytes()


def random_words(count, seed=0):
    return np.random.default_rng(seed).integers(0, 1 << 32, count, dtype=np.uint32)


def upload(device, array):
    buffer = device.allocate(array.nbytes)
    device.write(buffer, array)
    return buffer


def download(buffer, dtype=np.uint32):
    out = np.full(buffer.nbytes, 0xA5, np.uint8).view(dtype)
    buffer.device.read(buffer, out)
    return out
