"""Functions, phis, switches and loops, against the same code in Python."""

import numpy as np
import pytest

import loomc

pytestmark = pytest.mark.filterwarnings("error::loomc.KernelWarning")

SOURCE = """layout(local_size_x = 32) in;
layout(binding = 0) buffer Data { int data[]; };
const int PRIMES[5] = int[](2, 3, 5, 7, 11);
int calls = 100;
bool step(inout int k, out int twice) { calls++; twice = 2 * k++; return k < 6; }
int search(int x) {
  for (int a = 0; a < 5; a++) for (int b = 0; b < 5; b++) if (PRIMES[a] * PRIMES[b] == x) return a * 5 + b;
  return -1;
}
void main() {
  int x = data[gl_LocalInvocationIndex], sum = search(x), k = 0, twice;
  do {
    switch ((x + k) % 7) {
      case 0: sum += 1;
      default: sum *= 3; if (x > 20) break;
      case 1: case 2: sum += 5; if (k == 2) continue; break;
      case 3: if (x == 9 || sum > 900) { data[gl_LocalInvocationIndex] = -sum; return; }
      case 4: sum ^= x;
    }
    sum += k;
  } while (step(k, twice) && twice != x);
  data[gl_LocalInvocationIndex] = sum * 1000 + calls;
}"""


def expected(x):
    primes = 2, 3, 5, 7, 11
    total = next((a * 5 + b for a in range(5) for b in range(5) if primes[a] * primes[b] == x), -1)
    for k in range(6):
        case, skips = (x + k) % 7, False
        if case in (0, 5, 6):
            total = (total + (case == 0)) * 3
        if case in (1, 2) or (case in (0, 5, 6) and x <= 20):
            total, skips = total + 5, k == 2
        if case == 3 and (x == 9 or total > 900):
            return -total
        total ^= x if case in (3, 4) else 0
        total += 0 if skips else k
        if 2 * k == x:
            break
    return total * 1000 + 101 + k


@pytest.mark.parametrize(
    ("flags", "optimized", "opt"),
    [([], False, 2), (["-g"], False, 0), ([], True, 2)],
    ids=["plain", "debug", "phis"],
)
def test_glslangs_control_flow(device, glsl, flags, optimized, opt):
    data = np.arange(32, dtype=np.int32)
    loomc.load(glsl(SOURCE, *flags, optimized=optimized), opt=opt)["main"](data, groups=1, device=device)
    assert data.tolist() == list(map(expected, range(32)))


def test_nonsemantic_instructions_are_passed_over(reference, glsl):
    text = (
        "layout(binding = 0) buffer B { int x; }; int f(int a) { int b = a + 1; return b; } void main() { x = f(x); }"
    )
    path, x = glsl(text, "-gV"), np.int32([4])
    assert b"NonSemantic" in path.read_bytes()
    loomc.load(path)["main"](x, groups=1, device=reference)
    assert x[0] == 5


SWAP = """OpBranch %loop
%loop = OpLabel; %a = OpPhi %uint %c1 %entry %b %loop; %b = OpPhi %uint %c2 %entry %a %loop
%n = OpPhi %uint %c0 %entry %next %loop; %next = OpIAdd %uint %n %c1; %more = OpULessThan %bool %next %x
OpLoopMerge %end %loop None; OpBranchConditional %more %loop %end
%end = OpLabel; OpStore %first %a; OpReturn"""

# The inner loop is left from within a switch, in the outer loop's first and later iterations.
LEAVE = """OpBranch %outer
%outer = OpLabel; %i = OpPhi %uint %c0 %entry %i1 %after; %s = OpPhi %uint %c0 %entry %s1 %after
OpLoopMerge %end %after None; OpBranch %loop
%loop = OpLabel; %n = OpPhi %uint %c0 %outer %next %step; OpLoopMerge %left %step None; OpBranch %test
%test = OpLabel; OpSelectionMerge %join None; OpSwitch %n %check 0 %step 3 %left
%check = OpLabel; %same = OpIEqual %bool %n %x; OpBranchConditional %same %left %join
%join = OpLabel; OpBranch %step
%step = OpLabel; %next = OpIAdd %uint %n %c1; OpBranch %loop
%left = OpLabel; %got = OpPhi %uint %c0 %test %n %check; OpBranch %after
%after = OpLabel; %s1 = OpIAdd %uint %s %got; %i1 = OpIAdd %uint %i %c1; %more = OpULessThan %bool %i1 %c3
OpBranchConditional %more %outer %end
%end = OpLabel; OpStore %first %s1; OpReturn"""


@pytest.mark.parametrize(
    ("code", "results"), [(SWAP, [1, 1, 2, 1, 2]), (LEAVE, [0, 3, 6, 0, 0])], ids=["swap", "leave"]
)
def test_what_only_an_optimiser_writes(device, assembly, code, results):
    kernel, data = loomc.load(assembly(code))["main"], np.arange(5, dtype=np.uint32)
    for at in range(5):
        kernel(data[at : at + 1], groups=1, device=device)
    assert data.tolist() == results
