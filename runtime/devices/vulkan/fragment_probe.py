"""Finds out which invocation holds each element of a cooperative matrix, which Vulkan leaves to the driver."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Iterator
from typing import Any

from loomc.runtime.device import Binding, Device, Signature, upload
from loomc.support.spirv_words import join

#: A number near 1 in each type that is probed. Element `i` of a matrix has those bits, plus `i`.
_ONES = {"f32": 0x3F800000, "f16": 0x3C00, "bf16": 0x3F80}
_LANES, _SIDE, _HELD = 32, 16, 8
# fmt: off
_OPCODES = {
    "Extension": 10, "MemoryModel": 14, "EntryPoint": 15, "ExecutionMode": 16, "Capability": 17, "TypeVoid": 19,
    "TypeInt": 21, "TypeFloat": 22, "TypeVector": 23, "TypeRuntimeArray": 29, "TypeStruct": 30, "TypePointer": 32,
    "TypeFunction": 33, "Constant": 43, "Function": 54, "FunctionEnd": 56, "Variable": 59, "Load": 61, "Store": 62,
    "AccessChain": 65, "Decorate": 71, "MemberDecorate": 72, "CompositeConstruct": 80, "CompositeExtract": 81,
    "Bitcast": 124, "IAdd": 128, "Label": 248, "Return": 253, "TypeCooperativeMatrixKHR": 4456,
    "CooperativeMatrixLoadKHR": 4457,
}
# fmt: on
#: Each instruction has a name and operands. An operand is a literal, a string, or the name of an id.
_Instruction = tuple[Any, ...]


def holds_as_mma(device: Device) -> bool:
    """Whether its sums and left operands of 16 x 16 lie in a subgroup as those of NVIDIA's `mma` do, row by row."""
    names = [each for each in _ONES if each != "bf16" or "cooperative_bf16" in device.features]
    return device.limits.subgroup_size == _LANES and all(_held(device, each) == _as_mma(each) for each in names)


def _as_mma(name: str) -> list[list[int]]:
    places = [(row, left + column) for row in (0, 8) for left in (0, 8) for column in (0, 1)]
    return [[_ONES[name] + (i // 4 + y) * _SIDE + i % 4 * 2 + x for y, x in places] for i in range(_LANES)]


def _held(device: Device, name: str) -> list[list[int]]:
    """The bits of the first elements that each invocation has."""
    numbers = array("I" if name == "f32" else "H", range(_ONES[name], _ONES[name] + _SIDE * _SIDE))
    bindings = tuple([Binding(each, 0, at, False, each == "out") for at, each in enumerate(("in", "out"))])
    signature = Signature("main", (_LANES, 1, 1), 0, bindings, 0, frozenset(["cooperative_matrix"]))
    buffers = [upload(device, numbers.tobytes(), False) for _ in bindings]
    device.dispatch(device.load(assembled(name), signature), buffers, b"", (1, 1, 1))
    device.read(buffers[1], memoryview(numbers))
    per = 4 // numbers.itemsize
    return [[numbers[(at // per * _LANES + i) * per + at % per] for at in range(_HELD)] for i in range(_LANES)]


def assembled(name: str) -> bytes:
    """A kernel that loads a matrix of a type, and stores the word `w` of invocation `i` at `32 * w + i`."""
    ids, body = dict[str, int](), list[list[int]]()
    for opcode, *operands in (*_declarations(name), *_function(name)):
        own = list[int]()
        for each in operands:
            if isinstance(each, bytes):
                own += struct.unpack(f"<{len(each) // 4 + 1}I", each + bytes(4 - len(each) % 4))
            else:
                own.append(each if isinstance(each, int) else ids.setdefault(each, len(ids) + 1))
        body.append([_OPCODES[opcode], *own])
    return join([0x07230203, 0x10300, 0, len(ids) + 1, 0], body)


def _declarations(name: str) -> Iterator[_Instruction]:
    # Shader, VulkanMemoryModel, CooperativeMatrixKHR, and those of the type.
    for capability in 1, 5345, 6022, *{"f32": (), "f16": (9,), "bf16": (5116, 5118)}[name]:
        yield "Capability", capability
    for extension in b"vulkan_memory_model", b"cooperative_matrix", *[b"bfloat16"] * (name == "bf16"):
        yield "Extension", b"SPV_KHR_" + extension
    yield from [("MemoryModel", 0, 3), ("EntryPoint", 5, "main", b"main", "index")]
    yield "ExecutionMode", "main", 17, _LANES, 1, 1
    # LocalInvocationIndex, ArrayStride, Block and Offset, and then DescriptorSet and Binding.
    yield from [("Decorate", "index", 11, 29), ("Decorate", "words", 6, 4), ("Decorate", "block", 2)]
    yield "MemberDecorate", "block", 0, 35, 0
    for binding, buffer in enumerate(("in", "out")):
        yield from [("Decorate", buffer, 34, 0), ("Decorate", buffer, 33, binding)]
    yield from [("TypeVoid", "void"), ("TypeFunction", "kernel", "void"), ("TypeInt", "u32", 32, 0)]
    for number in 0, 2, 3, 8, _SIDE, _LANES:
        yield "Constant", "u32", str(number), number
    yield "TypeFloat", "element", *{"f32": (32,), "f16": (16,), "bf16": (16, 0)}[name]
    yield "TypeCooperativeMatrixKHR", "matrix", "element", "3", "16", "16", "2" if name == "f32" else "0"
    yield from [("TypeVector", "pair", "element", 2), ("TypeRuntimeArray", "words", "u32")]
    yield from [("TypeStruct", "block", "words"), ("TypePointer", "buffer", 12, "block")]
    yield from [("TypePointer", "word", 12, "u32"), ("TypePointer", "input", 1, "u32")]
    yield from [("Variable", "buffer", "in", 12), ("Variable", "buffer", "out", 12), ("Variable", "input", "index", 1)]


def _function(name: str) -> Iterator[_Instruction]:
    per = 1 if name == "f32" else 2
    yield from [("Function", "void", "main", 0, "kernel"), ("Label", "entry"), ("Load", "u32", "at0", "index")]
    yield "AccessChain", "word", "start", "in", "0", "0"
    yield "CooperativeMatrixLoadKHR", "matrix", "loaded", "start", "0", str(_SIDE // per)
    for at in range(_HELD):
        yield "CompositeExtract", "element", f"element{at}", "loaded", at
    for at in range(_HELD // per):
        if per > 1:
            yield "CompositeConstruct", "pair", f"pair{at}", f"element{2 * at}", f"element{2 * at + 1}"
        yield "Bitcast", "u32", f"bits{at}", f"pair{at}" if per > 1 else f"element{at}"
        yield "AccessChain", "word", f"place{at}", "out", "0", f"at{at}"
        yield from [("Store", f"place{at}", f"bits{at}"), ("IAdd", "u32", f"at{at + 1}", f"at{at}", str(_LANES))]
    yield from [("Return",), ("FunctionEnd",)]
