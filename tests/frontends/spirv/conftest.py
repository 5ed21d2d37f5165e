import shutil
import subprocess

import pytest

from tests.conftest import lacking


@pytest.fixture
def glsl(tmp_path):
    """Compiles GLSL to a file. With `optimized`, its variables have become phis and its calls are inlined."""
    if not shutil.which("glslangValidator") or not shutil.which("spirv-opt"):
        lacking("glslang with spirv-tools")

    def compile(text, *flags, environment="vulkan1.1", optimized=False):
        (tmp_path / "k.comp").write_text(text if text.startswith("#version") else f"#version 450\n{text}")
        command = ["glslangValidator", "-V", "--quiet", "--target-env", environment, *flags, "k.comp", "-o", "k.spv"]
        subprocess.run(command, cwd=tmp_path, check=True)
        if optimized:
            subprocess.run(["spirv-opt", "-O", "k.spv", "-o", "k.spv"], cwd=tmp_path, check=True)
        return tmp_path / "k.spv"

    return compile


_FRAME = """OpCapability Shader
OpCapability Float64
%glsl = OpExtInstImport "GLSL.std.450"
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %main "main"
OpExecutionMode %main LocalSize 1 1 1
OpDecorate %array ArrayStride {stride}
OpDecorate %block Block
OpMemberDecorate %block 0 Offset 0
OpDecorate %data DescriptorSet 0
OpDecorate %data Binding 0
%void = OpTypeVoid
%bool = OpTypeBool
%uint = OpTypeInt 32 0
%double = OpTypeFloat 64
%array = OpTypeRuntimeArray %{element}
%block = OpTypeStruct %array
%to_block = OpTypePointer StorageBuffer %block
%pointer = OpTypePointer StorageBuffer %{element}
%data = OpVariable %to_block StorageBuffer
%c0 = OpConstant %uint 0
%c1 = OpConstant %uint 1
%c2 = OpConstant %uint 2
%c3 = OpConstant %uint 3
%prototype = OpTypeFunction %void
%main = OpFunction %void None %prototype
%entry = OpLabel
%first = OpAccessChain %pointer %data %c0 %c0
%x = OpLoad %{element} %first
{code}
OpFunctionEnd
"""


@pytest.fixture
def assembly(tmp_path, spirv_tools):
    """Assembles the rest of a kernel that has loaded %x through %first, a pointer into its one buffer."""

    def assemble(code, element="uint"):
        text = _FRAME.format(code=code.replace(";", "\n"), element=element, stride=4 if element == "uint" else 8)
        command = ["spirv-as", "--target-env", "vulkan1.1", "-o", tmp_path / "k.spv", "-"]
        subprocess.run(command, input=text, text=True, check=True)
        return tmp_path / "k.spv"

    return assemble
