"""Reads the interface of a SPIR-V binary, so that other compilers' kernels can be called like loomc's."""

from __future__ import annotations

import shutil
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from loomc.backends import spirv_tools
from loomc.backends.reflection import describe_type
from loomc.backends.spirv import numbers
from loomc.driver.artifacts import Artifact, Build
from loomc.ir import round_up, types
from loomc.jit.spirv_constants import Constants
from loomc.runtime.devices.spirv import instructions, string
from loomc.runtime.errors import DeviceError
from loomc.support.diagnostics import CompileError

Json = dict[str, Any]

_NAMES = {code: name for name, code in numbers.OPCODES.items()}
_NAMES |= {24: "OpTypeMatrix", 50: "OpConstant", 51: "OpConstantComposite", 57: "OpFunctionCall"}
_NAMES |= {63: "OpCopyMemory", 66: "OpAccessChain", 83: "OpAccessChain", 331: "OpExecutionModeId"}
_NAMES |= {12: "OpExtInst", 41: "OpConstantTrue", 42: "OpConstantFalse", 48: "OpConstantTrue", 49: "OpConstantFalse"}
_NAMES |= {52: "OpConstantOp", 55: "OpFunctionParameter"}
_FEATURES = {code: name for name, code in numbers.CAPABILITIES.items() if "atomics" not in name}
_FEATURES |= {22: "int16", 39: "int8", 4448: "storage8", 6019: "integer_dot"}
_DECORATIONS = {code: name for name, code in numbers.DECORATIONS.items()}
_DECORATIONS |= {3: "BufferBlock", 4: "RowMajor", 7: "MatrixStride"}
_SPACES = {code: name for name, code in numbers.STORAGE_CLASSES.items()} | {0: "opaque"}
_KINDS = {"OpTypeVector": "vector", "OpTypeMatrix": "matrix", "OpTypeArray": "array", "OpTypeRuntimeArray": "array"}
_WORKGROUP_SIZE, _LOCAL_SIZE_ID = 25, 38
_ATOMICS = range(numbers.OPCODES["OpAtomicLoad"], numbers.OPCODES["OpAtomicXor"] + 1)


def read_binary(name: str, code: bytes) -> Build:
    if len(code) < 20 or len(code) % 4 or struct.unpack_from("<I", code)[0] != numbers.MAGIC:
        raise CompileError("this is not a SPIR-V binary", name)
    # A driver may crash on invalid code, so use the validator where there is one.
    if shutil.which("spirv-val") and (complaint := spirv_tools.complaint(code, "vulkan1.3", "--scalar-block-layout")):
        raise CompileError("this SPIR-V is invalid", name, complaint)
    try:
        reader = _Reader(name, code)
        entries = [reader.describe(*each) for each in reader.entries]
    except (DeviceError, LookupError, ValueError, TypeError, ZeroDivisionError, RecursionError):
        raise CompileError("this SPIR-V is damaged, or has a type that loomc cannot bind", name) from None
    if not entries:
        raise CompileError("this SPIR-V has no compute entry point", name)

    def artifact(chosen: list[Json]) -> Artifact:
        return Artifact(code, {"features": sorted(reader.features), "entry_points": chosen})

    return Build(name, {entry["name"]: artifact([entry]) for entry in entries}, artifact(entries))


def reads_lengths(code: bytes) -> bool:
    """Whether a binary asks for the length of a buffer's array."""
    return any(_NAMES.get(opcode) == "OpArrayLength" for opcode, _ in _instructions(code))


def _instructions(code: bytes) -> Iterator[tuple[int, tuple[int, ...]]]:
    words = struct.unpack(f"<{len(code) // 4}I", code)
    return ((opcode, words[start:end]) for opcode, start, end in instructions(words))


class _Reader:
    def __init__(self, name: str, code: bytes) -> None:
        self.name = name
        self.features: set[str] = set()
        self.entries: list[tuple[int, str]] = []
        self.sizes: dict[int, tuple[bool, tuple[int, ...]]] = {}
        #: Keyed by an id, or by a struct's id and a member's index.
        self.names: dict[object, str] = {}
        self.decorations: defaultdict[object, dict[str, int]] = defaultdict(dict)
        self.definitions: dict[int, tuple[str, tuple[int, ...]]] = {}
        self.variables: dict[int, tuple[str, int]] = {}
        #: For each function, the variables and functions that it mentions, and whether it may write there.
        self.reach: defaultdict[int, dict[int, bool]] = defaultdict(dict)
        self._roots: dict[int, int] = {}
        #: The type of each pointer.
        self._pointers: dict[int, int] = {}
        self._function = 0
        self.may_contract = False
        self._constants = Constants(name, self.definitions)
        for opcode, operands in _instructions(code):
            read = self._code if self._function else self._declaration
            read(_NAMES.get(opcode, ""), opcode, operands)

    def _declaration(self, kind: str, opcode: int, operands: tuple[int, ...]) -> None:
        if kind == "OpCapability" and operands[0] in _FEATURES:
            self.features.add(_FEATURES[operands[0]])
        elif kind == "OpSourceExtension":
            self.may_contract |= string(operands) == numbers.MAY_CONTRACT
            self.features.update(["fused_fma"] * (string(operands) == numbers.FUSED_FMA))
        elif kind == "OpEntryPoint" and operands[0] == numbers.GL_COMPUTE:
            self.entries.append((operands[1], string(operands[2:])))
        elif kind.startswith("OpExecutionMode") and operands[1] in (numbers.LOCAL_SIZE, _LOCAL_SIZE_ID):
            self.sizes[operands[0]] = operands[1] == _LOCAL_SIZE_ID, operands[2:]
        elif kind in ("OpName", "OpMemberName", "OpDecorate", "OpMemberDecorate"):
            target, rest = (operands[:2], operands[2:]) if "Member" in kind else (operands[0], operands[1:])
            if "Name" in kind:
                self.names[target] = string(rest)
            else:
                self.decorations[target][_DECORATIONS.get(rest[0], "")] = rest[1] if rest[1:] else 1
        elif kind.startswith("OpType"):
            self.definitions[operands[0]] = kind, operands[1:]
        elif kind.startswith("OpConstant"):
            self.definitions[operands[1]] = kind, operands[2:]
            self._constants.types[operands[1]] = operands[0]
        elif kind == "OpVariable":
            self.variables[operands[1]] = _SPACES.get(operands[2], ""), self.definitions[operands[0]][1][1]
            self._roots[operands[1]] = operands[1]
            self._pointers[operands[1]] = operands[0]
        elif kind == "OpFunction":
            self._function = operands[1]

    def _code(self, kind: str, opcode: int, operands: tuple[int, ...]) -> None:
        reach, roots = self.reach[self._function], self._roots
        read: tuple[int, ...] = ()
        written: tuple[int, ...] = ()
        if is_atomic := opcode in _ATOMICS or kind == "OpAtomicFAddEXT":
            self._atomic(operands[0 if kind == "OpAtomicStore" else 2])
        if kind == "OpFunctionEnd":
            self._function = 0
        elif kind in ("OpAccessChain", "OpFunctionParameter"):
            self._pointers[operands[1]] = operands[0]
            if kind == "OpAccessChain" and operands[2] in roots:
                roots[operands[1]] = roots[operands[2]]
        elif kind in ("OpLoad", "OpArrayLength", "OpAtomicLoad"):
            read = operands[2:3]
        elif kind in ("OpStore", "OpAtomicStore", "OpCopyMemory"):
            written, read = operands[:1], operands[1:2]
        elif is_atomic:
            written = operands[2:3]
        elif kind == "OpExtInst":
            # `modf` and `frexp` write through a pointer.
            written = operands[4:]
        elif kind in ("OpFunctionCall", "OpSelect", "OpPhi"):
            # Where a pointer is passed on, assume the worst.
            written = operands[2:]
            if kind == "OpFunctionCall":
                reach.setdefault(operands[2], False)
        reach.update({roots[each]: False for each in read if each in roots and roots[each] not in reach})
        reach.update({roots[each]: True for each in written if each in roots})

    def _atomic(self, pointer: int) -> None:
        """One capability covers buffers and workgroup memory, but a device has a feature for each."""
        if pointer not in self._pointers:
            return
        space, held = self.definitions[self._pointers[pointer]][1]
        kind, (bits, *_) = self.definitions[held]
        if name := {("OpTypeInt", 64): "int64_atomics", ("OpTypeFloat", 32): "f32_atomics"}.get((kind, bits)):
            self.features.add("workgroup_" * (_SPACES.get(space) == "workgroup") + name)

    def describe(self, function: int, name: str) -> Json:
        used: dict[int, bool] = {}
        pending = [function]
        while pending:
            for each, written in self.reach[pending.pop()].items():
                pending += [each] if each not in used and each not in self.variables else []
                used[each] = used.get(each, False) or written
        bindings: dict[tuple[int, int], Json] = {}
        immediates, shared = None, 0
        for variable, (space, held) in self.variables.items():
            marks = self.decorations[variable]
            # A file's one kernel takes every buffer that it declares, as its author would expect.
            if variable not in used and (len(self.entries) > 1 or space in ("opaque", "workgroup")):
                continue
            if space == "opaque":
                raise CompileError(f"'{name}' uses an image or a sampler, which loomc cannot bind", self.name)
            if space == "workgroup":
                shared += self._layout(held, {})["size"]
            elif space == "immediate":
                immediates = self._variable(variable, held, "scalars")
            elif "Binding" in marks:
                self._bind(bindings, variable, space, held, used.get(variable, False))
        by_id, size = self.sizes.get(function, (False, ()))
        for target, marks in self.decorations.items():
            if marks.get("BuiltIn") == _WORKGROUP_SIZE and isinstance(target, int):
                by_id, size = True, self.definitions[target][1]
        x, y, z = map(self._constants.number, size) if by_id else size
        return {
            "name": name,
            "workgroup_size": [x, y, z],
            "workgroup_bytes": shared,
            "bindings": [bindings[slot] for slot in sorted(bindings)],
            "immediates": immediates,
            "exact": not self.may_contract and any("NoContraction" in marks for marks in self.decorations.values()),
        }

    def _bind(self, bindings: dict[tuple[int, int], Json], variable: int, space: str, held: int, written: bool) -> None:
        marks = self.decorations[variable]
        slot = marks.get("DescriptorSet", 0), marks["Binding"]
        if self.definitions[held][0] != "OpTypeStruct":
            raise CompileError(f"binding {slot[1]} is an array of buffers, which loomc cannot bind", self.name)
        if slot in bindings:
            # Two views of one buffer.
            bindings[slot] |= {"untyped": True, "written": written or bindings[slot]["written"]}
            return
        space = "storage" if "BufferBlock" in self.decorations[held] else space
        read_only = space == "uniform" or "NonWritable" in marks or "NonWritable" in self.decorations[held, 0]
        bindings[slot] = {
            "group": slot[0],
            "binding": slot[1],
            "space": space,
            "access": "read" if read_only and not written else "read_write",
            "written": written,
            "untyped": False,
            **self._variable(variable, held, f"binding{slot[1]}"),
        }

    def _variable(self, variable: int, held: int, fallback: str) -> Json:
        layout = self._layout(held, {})
        first, *others = layout["members"]
        member = None if others else self.names.get((held, 0))
        name = self.names.get(variable) or member or self.names.get(held) or fallback
        # A block with one member is mostly a wrapper that a compiler has added.
        is_alone = not others and not first["offset"]
        wraps = is_alone and (member in (None, name) or first["layout"]["type"] in ("array", "struct"))
        return {"name": name, "layout": first["layout"] if wraps else layout}

    def _layout(self, held: int, marks: dict[str, int]) -> Json:
        """`marks` are the decorations of the member that has this type."""
        kind, operands = self.definitions[held]
        if kind == "OpTypeBool":
            return describe_type(types.BOOL)
        if kind in ("OpTypeInt", "OpTypeFloat"):
            letter = "f" if kind == "OpTypeFloat" else "i" if operands[1] else "u"
            return {"type": f"{letter}{operands[0]}", "size": operands[0] // 8, "align": operands[0] // 8}
        if kind == "OpTypeStruct":
            members: list[Json] = []
            end: int | None = 0
            for index, each in enumerate(operands):
                own = self.decorations[held, index]
                layout = self._layout(each, own)
                offset = own.get("Offset", end or 0)
                name = self.names.get((held, index)) or f"m{index}"
                members.append({"name": name, "offset": offset, "layout": layout})
                end = None if layout["size"] is None else max(end or 0, offset + layout["size"])
            members.sort(key=lambda member: member["offset"])
            align = max(member["layout"]["align"] for member in members)
            name = self.names.get(held) or "struct"
            return {"type": "struct", "size": end, "align": align, "name": name, "members": members}
        if "RowMajor" in marks:
            raise CompileError("a buffer has a row-major matrix, which loomc cannot bind", self.name)
        element, kind = self._layout(operands[0], marks), _KINDS[kind]
        count = None if not operands[1:] else self._constants.number(operands[1]) if kind == "array" else operands[1]
        given = marks.get("MatrixStride") if kind == "matrix" else self.decorations[held].get("ArrayStride")
        stride = given or round_up(element["size"], element["align"])
        if element["type"] == "struct":
            element["size"] = stride
        size, align = count and count * stride, element["align"]
        return {"type": kind, "size": size, "align": align, "count": count, "stride": stride, "element": element}
