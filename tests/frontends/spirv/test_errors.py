"""Damaged modules, and valid ones that the IR cannot express."""

import random

import numpy as np
import pytest

import loomc
from loomc.cli.main import main
from loomc.driver.compiler import Compilation
from loomc.driver.options import Options
from loomc.support.sources import binary_source
from loomc.support.spirv_words import instructions
from tests.frontends.spirv.test_control_flow import SOURCE
from tests.frontends.spirv.test_interface import CONSTANTS, LAYOUTS

BUFFER = "layout(binding = 0) buffer B { uint x[]; };"


@pytest.mark.parametrize(
    ("text", "what"),
    [
        ("layout(binding = 0) volatile buffer B { uint x[]; }; void main() { x[0] += 2; }", "volatile memory"),
        (
            "#extension GL_KHR_shader_subgroup_arithmetic : require\n"
            f"{BUFFER} void main() {{ x[0] += subgroupInclusiveMax(x[0]) + 1; }}",
            "OpGroupNonUniformUMax as a scan",
        ),
        (
            "#extension GL_EXT_shader_explicit_arithmetic_types_int16 : require\n"
            f"{BUFFER} void main() {{ x[0] = uint16_t(x[0]) + 2us; }}",
            "the type u16",
        ),
    ],
    ids=["volatile", "scan", "int16"],
)
def test_what_cannot_be_compiled_runs_unchanged(vulkan, glsl, capsys, text, what):
    path, x = glsl(text), np.uint32([1])
    with pytest.warns(loomc.KernelWarning, match=rf"k\.spv:\d+:1: warning: loomc cannot compile {what}.*\n.*unchanged"):
        module = loomc.load(path)
    assert module.spirv == path.read_bytes()
    with pytest.raises(loomc.CompileError, match=what):
        loomc.load(path, opt=1)
    assert main(["check", str(path)]) == 1 and what in capsys.readouterr().err
    if set(module.reflection["features"]) <= vulkan.features:
        module["main"](x, groups=1, device=vulkan)
        assert x[0] == 3


def test_an_image_is_refused(glsl):
    path = glsl(
        "layout(binding = 0, r32f) uniform image2D i; void main() { imageStore(i, ivec2(0), imageLoad(i, ivec2(1))); }"
    )
    with pytest.raises(loomc.CompileError, match="'main' uses an image or a sampler"):
        loomc.load(path)


def test_a_message_has_the_sources_line_if_the_binary_does(glsl, reference):
    kernel = loomc.load(glsl(f"{BUFFER}\nvoid main() {{\n  x[5] = 1;\n}}", "-g"))["main"]
    with pytest.warns(loomc.KernelWarning, match=r"k\.comp:4:.*out-of-bounds"):
        kernel(np.uint32([1]), groups=1, device=reference)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (
            "%y = OpFAdd %uint %x %x; OpReturn",
            r"k\.spv:30:1: error: this SPIR-V is damaged: OpFAdd has the wrong operands",
        ),
        ("%y = OpIAdd %uint %y %x; OpReturn", "is not defined before it is used"),
        ("%y = OpFunctionCall %void %main; OpReturn", "calls itself"),
        ("OpStore %first %x", "lacks its terminator"),
        ("OpBranch %a; %a = OpLabel; OpBranch %a", "not structured"),
        (
            "%c = OpIEqual %bool %x %c0; OpSelectionMerge %b None; OpBranchConditional %c %a %b;"
            "%a = OpLabel; %y = OpNot %uint %x; OpBranch %b; %b = OpLabel; OpStore %first %y; OpReturn",
            "is not defined on every path",
        ),
        (
            "OpSelectionMerge %m None; OpSwitch %x %m 0 %a 1 %b;"
            "%a = OpLabel; OpBranch %b; %b = OpLabel; OpBranch %a; %m = OpLabel; OpReturn",
            "not structured",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_module(assembly, code, message):
    with pytest.raises(loomc.CompileError, match=message):
        loomc.load(assembly(code))


def mutant(code, rng):
    words = memoryview(code).cast("I").tolist()
    _, start, end = rng.choice(found := instructions(words))
    kind, at = rng.randrange(8), rng.randrange(start - 1, end)
    if kind == 0:
        del words[start - 1 : end]
    elif kind == 1:
        _, first, last = rng.choice(found)
        words[start - 1 : end] = words[first - 1 : last]
    elif kind == 2:
        words[start - 1] = words[start - 1] & 0xFFFF0000 | rng.choice(found)[0]
    elif kind == 3:
        words[at] = rng.choice([0, 1 << 16, 1 << 28, 1 << 31, (1 << 32) - 1, words[at] ^ 1 << rng.randrange(32)])
    else:
        words[max(at, min(start, end - 1))] = rng.choice(
            [rng.randrange(words[3]), max(words[at] + rng.randint(-2, 2), 0)]
        )
    return np.array(words, np.uint64).astype(np.uint32).tobytes()


@pytest.mark.parametrize(
    ("text", "optimized"),
    [(SOURCE, False), (SOURCE, True), (LAYOUTS.format(layout="std140", space="uniform"), False), (CONSTANTS, False)],
    ids=["control", "phis", "layouts", "constants"],
)
def test_a_mutant_compiles_or_gets_an_error(glsl, text, optimized):
    code, rng, refused = glsl(text, optimized=optimized).read_bytes(), random.Random(0), 0
    for _ in range(50):
        try:
            Compilation(binary_source("k.spv", mutant(code, rng)), "spv", Options(opt=0)).artifact()
        except loomc.CompileError as error:
            assert str(error).startswith("k.spv")
            refused += 1
    assert 10 < refused < 50
