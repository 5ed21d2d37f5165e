"""Atomics, control barriers and memory barriers."""

import re

import numpy as np
import pytest

import loomc
from loomc.backends import spirv_tools
from tools.translate_folder import complaint

pytestmark = [
    pytest.mark.filterwarnings("error::loomc.KernelWarning"),
    pytest.mark.filterwarnings("ignore:.*WGSL has no memory barrier"),
]

HEAD = """#extension GL_KHR_memory_scope_semantics : require
layout(local_size_x = 64) in;
layout(binding = 0) buffer X { uint x[]; };
layout(binding = 1) readonly buffer Y { uint y[]; };
shared uint s[64];
#define i gl_LocalInvocationIndex
void wait() { barrier(); }
void put(uint at) { x[at] = s[63 - i]; }
"""
#: AcquireRelease, with the bits of the memory that it covers.
SHARED, BUFFERS, BOTH = 0x108, 0x48, 0x148
DEVICE, WORKGROUP = 1, 2


def barriers(path):
    """The kind, the memory scope and the semantics of each barrier that is left."""
    code = loomc.load(path, opt=1, target="generic").spirv
    spirv_tools.validate(code)
    found = re.findall(r"Op(Control|Memory)Barrier.* %uint_(\d+) %uint_(\d+)$", spirv_tools.disassemble(code), re.M)
    return [(kind, int(scope), int(semantics)) for kind, scope, semantics in found]


def test_atomics_and_barriers(device, glsl):
    path = glsl("""layout(local_size_x = 8) in;
        layout(binding = 0) buffer B { uint total, swapped; int least; uint seen[8]; };
        layout(binding = 0) buffer Signed { int words[]; };
        shared uint count;
        void main() {
          uint i = gl_LocalInvocationIndex;
          if (i == 0) count = 0;
          seen[i] = i + 1;
          memoryBarrier(); barrier();
          atomicAdd(count, seen[7 - i]); atomicMin(words[2], 3 - int(i)); atomicCompSwap(swapped, 5, 6);
          memoryBarrierShared(); barrier();
          if (i == 0) { memoryBarrierBuffer(); atomicExchange(total, count); }
        }""")
    words = np.int32([0, 5, 1, *[0] * 8])
    loomc.load(path)["main"](words, groups=1, device=device)
    assert words.tolist() == [36, 6, -4, *range(1, 9)]


@pytest.mark.parametrize("optimized", [False, True])
def test_a_plain_barrier_orders_buffers(device, glsl, optimized):
    body = "x[i] = i; barrier(); if (i > 0) x[i - 1] += 7; wait(); x[64 + i] = x[i] + y[0];"
    x = np.zeros(128, np.uint32)
    kernel = loomc.load(glsl(f"{HEAD} void main() {{ {body} }}", optimized=optimized))["main"]
    kernel(x, np.uint32([0]), groups=1, device=device)
    assert x.tolist() == [*range(7, 70), 63] * 2


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("s[i] = y[i]; barrier(); put(i);", [SHARED]),
        ("s[i] = y[i]; memoryBarrierShared(); barrier(); put(i); barrier(); put(i + 1);", [SHARED, BOTH]),
        ("s[i] = x[i]; groupMemoryBarrier(); barrier(); put(i + 1);", [BOTH]),
        ("s[i] = y[i]; wait(); put(i); wait(); put(i + 1);", [BOTH, BOTH]),
        ("s[i] = y[i]; for (uint n = 0; n < y[0]; n++) { barrier(); put(i + n); }", [BOTH]),
        ("x[i] = 1; memoryBarrier(); barrier(); x[63 - i]++;", [BOTH]),
    ],
)
def test_a_barrier_orders_buffers_once_one_may_have_been_accessed(glsl, body, expected):
    found = barriers(glsl(f"{HEAD} void main() {{ {body} }}"))
    # A barrier of loomc's own may come first, after it has zeroed workgroup memory.
    assert found[-len(expected) :] == [("Control", WORKGROUP, each) for each in expected]
    assert all(kind == "Control" for kind, _, _ in found)


RELEASE = "atomicStore(s[0], 1u, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer, gl_SemanticsRelease);"


@pytest.mark.parametrize(
    ("body", "scope", "semantics"),
    [
        ("s[i] = 1; memoryBarrierShared(); put(i);", WORKGROUP, SHARED),
        ("x[i] = 1; groupMemoryBarrier(); x[64] = 1;", WORKGROUP, BOTH),
        ("x[i] = 1; memoryBarrierBuffer(); barrier(); atomicAdd(x[64], 1);", DEVICE, BUFFERS),
        ("while (x[0] == 0) memoryBarrier();", DEVICE, BOTH),
        (f"x[i] = 1; {RELEASE}", WORKGROUP, BUFFERS),
    ],
)
def test_a_memory_barrier_is_kept(glsl, body, scope, semantics):
    found = barriers(glsl(f"{HEAD} void main() {{ {body} }}"))
    assert [each[1:] for each in found if each[0] == "Memory"] == [(scope, semantics)]


#: The last workgroup to finish adds up what all of them have found.
LAST_ADDS = """layout(local_size_x = 8) in;
layout(binding = 0) coherent buffer B { uint done, total, parts[]; };
shared uint own[8];
void main() {
  uint i = gl_LocalInvocationIndex;
  if (i < 4) { own[i] = gl_WorkGroupID.x + i; memoryBarrierShared(); }
  barrier();
  if (i > 0) return;
  parts[gl_WorkGroupID.x] = own[1] + own[3];
  memoryBarrierBuffer();
  if (atomicAdd(done, 1) + 1 < gl_NumWorkGroups.x) return;
  memoryBarrierBuffer();
  for (uint n = 0; n < gl_NumWorkGroups.x; n++) total += parts[n];
}"""


def test_lone_memory_barriers_run(device, glsl):
    words, parts = np.zeros(7, np.uint32), [2 * each + 4 for each in range(5)]
    loomc.load(glsl(LAST_ADDS), opt=2)["main"](words, groups=5, device=device)
    assert words.tolist() == [5, sum(parts), *parts]


def test_each_back_end_keeps_a_memory_barrier_or_says_that_it_cannot(glsl):
    with pytest.warns(loomc.KernelWarning, match=r"k\.spv:\d+:1: warning: WGSL has no memory barrier"):
        module = loomc.load(glsl(LAST_ADDS), opt=2, cache=False)
        assert "fn main" in module.wgsl
    assert "Coherent" in spirv_tools.disassemble(module.spirv)
    assert re.findall(r"membar\.(\w+)", module.ptx) == ["cta", "gl", "gl"]


def test_naga_reads_a_memory_barrier(wgpu, glsl):
    assert not complaint("wgpu", loomc.load(glsl(LAST_ADDS), target="wgpu").spirv, ["main"])


@pytest.mark.parametrize("options", [{}, {"unchanged": True}, {"target": "hopper"}], ids=str)
@pytest.mark.parametrize(
    "fence",
    [
        "memoryBarrierBuffer()",
        "subgroupBarrier()",
        "atomicAdd(x[64], 0u, gl_ScopeDevice, gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease)",
    ],
    ids=["memory", "subgroup", "ordered"],
)
def test_subgroups_may_pass_a_fence_different_numbers_of_times(glsl, vulkan, fence, options):
    """lavapipe ends them all with the first."""
    path = glsl(f"""#extension GL_KHR_shader_subgroup_basic : require
        {HEAD}
        void main() {{
            x[i + 65] = y[gl_SubgroupID];
            for (uint k = 0; k < y[gl_SubgroupID]; k++) {{ x[i] += 1u; {fence}; }}
        }}""")
    x = np.zeros(129, np.uint32)
    loomc.load(path, **options)["main"](x, np.arange(64, dtype=np.uint32) * 3 % 7 + 1, groups=1, device=vulkan)
    assert x[:64].tolist() == x[65:].tolist()
    assert x[:64].max() > 1
