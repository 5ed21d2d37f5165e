"""The parts of a SPIR-V module outside its functions: ids, types, constants and variables."""

from __future__ import annotations

import struct
from collections.abc import Collection, Mapping, Sequence
from itertools import product
from typing import Any

from loomc.backends.spirv import images, numbers
from loomc.backends.spirv.numbers import OPCODES
from loomc.dialects import loom
from loomc.ir import Value, constants, types
from loomc.ir.handles import Sampler, Texture
from loomc.ir.tiles import ROLES, Fragment
from loomc.ir.types import F16, F32, F64, HOST_SPACES, U32, Atomic, Scalar, Sequential, Struct, Type, Vector

_LONGEST_NAME = 1024


def put(words: list[int], instruction: str, *operands: int) -> None:
    words.append(len(operands) + 1 << 16 | OPCODES[instruction])
    words += operands


def text(string: str) -> tuple[int, ...]:
    raw = string[:_LONGEST_NAME].encode(errors="replace")
    return struct.unpack(f"<{len(raw) // 4 + 1}I", raw + bytes(4 - len(raw) % 4))


def literal(scalar: Scalar, value: Any) -> tuple[int, ...]:
    return struct.unpack(f"<{max(1, scalar.size // 4)}I", constants.to_bytes(scalar, value).ljust(4, b"\0"))


def _narrow_widths(type_: Type, *others: Scalar) -> set[int]:
    scalars = (each for each in types.component_types(type_) if isinstance(each, Scalar))
    return {each.bits for each in scalars if each.has_narrow or each in others}


class ModuleWriter:
    """Declares each thing when it is first asked for, so the same IR always gives the same words."""

    def __init__(self, sharing: Mapping[Value, Sequence[str]], fast: bool, vulkan_model: bool = False) -> None:
        """`sharing` has the decorations of each image, and of each storage buffer, which its views get too."""
        self.sharing, self.fast, self.vulkan_model = sharing, fast, vulkan_model
        #: The capabilities of the float controls that are set.
        self._controls: set[int] = set()
        #: Those that its images need.
        self.image_capabilities: set[int] = set()
        self.features: set[str] = set()
        self.entry_points: list[int] = []
        self.modes: list[int] = []
        self.names: list[int] = []
        self.decorations: list[int] = []
        self.declarations: list[int] = []
        self.code: list[int] = []
        self._bound = 1
        self._ids: dict[object, int] = {}
        self.glsl = self.fresh()

    def fresh(self) -> int:
        self._bound += 1
        return self._bound - 1

    def name(self, target: int, name: str) -> None:
        put(self.names, "OpName", target, *text(name))

    def decorate(self, target: int, decoration: str, *operands: int) -> None:
        put(self.decorations, "OpDecorate", target, numbers.DECORATIONS[decoration], *operands)

    def _declare(self, key: object, instruction: str, before: tuple[int, ...], *after: int) -> int:
        """The id of a declaration. It stands between the operands `before` and `after`."""
        if key not in self._ids:
            self._ids[key] = self.fresh()
            put(self.declarations, instruction, *before, self._ids[key], *after)
        return self._ids[key]

    def unique(self, instruction: str, *operands: int) -> int:
        return self._declare((instruction, *operands), instruction, (), *operands)

    def type(self, type_: Type, laid_out: bool = False) -> int:
        """Only the host's memory has a layout, so an aggregate there is another type than elsewhere."""
        laid_out = laid_out and type_.is_aggregate
        key = (type_, True) if laid_out else type_
        known = self._ids.get(key)
        if known is not None:
            return known
        if isinstance(type_, Atomic):
            return self.type(type_.element)
        if isinstance(type_, Scalar):
            return self._scalar(type_)
        if isinstance(type_, Vector):
            made = self._ids[key] = self.unique("OpTypeVector", self.type(type_.element), type_.count)
            return made
        if isinstance(type_, Struct):
            return self._struct(key, type_, laid_out)
        if isinstance(type_, Fragment):
            return self._matrix(type_)
        if isinstance(type_, Sampler):
            return self.unique("OpTypeSampler")
        if isinstance(type_, Texture):
            self.image_capabilities |= images.capabilities(type_)
            return self.unique("OpTypeImage", self.type(type_.channel), *images.type_operands(type_))
        assert isinstance(type_, Sequential)
        element = self.type(type_.element, laid_out)
        if type_.count:
            made = self._declare(key, "OpTypeArray", (), element, self.constant(U32, type_.count))
        else:
            made = self._declare(key, "OpTypeRuntimeArray", (), element)
        if laid_out:
            self.decorate(made, "ArrayStride", type_.stride)
        return made

    def _scalar(self, scalar: Scalar) -> int:
        if scalar.kind == "b":
            return self._declare(scalar, "OpTypeBool", ())
        if scalar.bits != 32 and not scalar.has_narrow:
            self.features.add(scalar.text if scalar.kind == "f" else "int64")
        if scalar.kind == "f":
            return self._declare(scalar, "OpTypeFloat", (), scalar.bits)
        return self._declare(scalar, "OpTypeInt", (), scalar.bits, int(scalar.kind == "i"))

    def _matrix(self, type_: Fragment) -> int:
        self.features.add("cooperative_matrix")
        element, sizes = self.component(type_), (numbers.SCOPES["subgroup"], *type_.shape, ROLES.index(type_.role))
        return self.unique("OpTypeCooperativeMatrixKHR", element, *[self.constant(U32, each) for each in sizes])

    def component(self, type_: Fragment) -> int:
        """The type of a matrix's elements. Nothing else has SPIR-V's bf16."""
        if type_.element is types.BF16:
            self.features.add("cooperative_bf16")
            return self.unique("OpTypeFloat", 16, numbers.BFLOAT16)
        self.need_integers(type_.element)
        return self.type(type_.element)

    def scope(self, space: str) -> int:
        """The invocations that can reach an address space."""
        return numbers.QUEUE_FAMILY if self.vulkan_model and space == "storage" else numbers.SCOPES[space]

    def semantics(self, bits: int) -> int:
        """In Vulkan's memory model, a release and an acquire must also ask for what they imply in GLSL's."""
        if self.vulkan_model:
            bits |= numbers.MAKE_AVAILABLE * bool(bits & (numbers.RELEASE | numbers.ACQUIRE_RELEASE))
            bits |= numbers.MAKE_VISIBLE * bool(bits & (numbers.ACQUIRE | numbers.ACQUIRE_RELEASE))
        return bits

    def memory_operands(self, pointer: Value) -> list[int]:
        is_shared = self.vulkan_model and loom.space_of(pointer) in ("storage", "workgroup")
        return [numbers.NON_PRIVATE_POINTER] * is_shared

    def need_integers(self, type_: Type) -> None:
        """Narrow integers need a feature of their own for anything but a conversion on the way to or from a buffer."""
        if type_.has_narrow:
            self.features.update(f"int{bits}" for bits in _narrow_widths(type_))

    def _struct(self, key: object, type_: Struct, laid_out: bool) -> int:
        made = self._declare(key, "OpTypeStruct", (), *[self.type(each.type, laid_out) for each in type_.members])
        self.name(made, type_.title)
        for index, member in enumerate(type_.members):
            put(self.names, "OpMemberName", made, index, *text(member.name))
            if laid_out:
                self._place(made, index, member.offset)
        return made

    def _place(self, struct_id: int, index: int, offset: int) -> None:
        put(self.decorations, "OpMemberDecorate", struct_id, index, numbers.DECORATIONS["Offset"], offset)

    def pointer(self, space: str, pointee: Type) -> int:
        return self.unique("OpTypePointer", numbers.STORAGE_CLASSES[space], self.type(pointee, space in HOST_SPACES))

    def constant(self, type_: Type, value: Any) -> int:
        key = "constant", type_, constants.key(value)
        known = self._ids.get(key)
        if known is not None:
            return known
        typed = (self.type(type_),)
        self.need_integers(type_)
        if isinstance(type_, Scalar):
            if type_.kind == "b":
                return self._declare(key, "OpConstantTrue" if value else "OpConstantFalse", typed)
            return self._declare(key, "OpConstant", typed, *literal(type_, value))
        if isinstance(type_, Fragment):
            zero = self.constant(type_.element, constants.zero(type_.element))
            return self._declare(key, "OpConstantComposite", typed, zero)
        if not value:
            return self._declare(key, "OpConstantNull", typed)
        parts = [self.constant(type_.part(index), each) for index, each in enumerate(value)]
        return self._declare(key, "OpConstantComposite", typed, *parts)

    def builtin(self, name: str) -> int:
        if name not in self._ids:
            typed = (self.pointer("input", loom.BUILTINS[name]),)
            made = self._declare(name, "OpVariable", typed, numbers.STORAGE_CLASSES["input"])
            self.decorate(made, "BuiltIn", numbers.BUILTINS[name])
            self.name(made, name)
            if "subgroup" in name:
                self.features.add("subgroup_basic")
        return self._ids[name]

    @staticmethod
    def is_wrapped(variable: Value) -> bool:
        """A buffer must be a struct, so any other type becomes the one member of a struct."""
        held = loom.pointer_type(variable)
        return held.space in HOST_SPACES and not isinstance(held.pointee, Struct)

    def variable(self, variable: Value) -> int:
        if variable in self._ids:
            return self._ids[variable]
        held, op = loom.pointer_type(variable), loom.global_of(variable)
        storage_class = images.UNIFORM_CONSTANT if held.space == "handle" else numbers.STORAGE_CLASSES[held.space]
        if held.space in HOST_SPACES:
            typed = self.unique("OpTypePointer", storage_class, self._block(variable))
            self.features.update(f"{held.space}{bits}" for bits in _narrow_widths(held.pointee, F16))
        else:
            self.need_integers(held.pointee)
            typed = self.unique("OpTypePointer", storage_class, self.type(held.pointee))
        initial = [self.constant(held.pointee, op.initial_value)] if held.space == "private" else []
        made = self._declare(variable, "OpVariable", (typed,), storage_class, *initial)
        self.name(made, op.symbol)
        if op.slot:
            self.decorate(made, "DescriptorSet", op.group)
            self.decorate(made, "Binding", op.binding)
        for decoration in self.sharing.get(loom.buffer_of(variable), ()):
            if not (self.vulkan_model and decoration == "Coherent"):
                self.decorate(made, decoration)
        return made

    def _block(self, variable: Value) -> int:
        """A buffer's struct type. It is never shared: with a shared one, NVIDIA's driver reads stale
        data, as if one variable's NonWritable held for every variable of that type.
        """
        held, key = loom.pointee_of(variable), (variable, "block")
        if isinstance(held, Struct):
            self._struct(key, held, True)
        else:
            self._place(self._declare(key, "OpTypeStruct", (), self.type(held, True)), 0, 0)
        self.decorate(self._ids[key], "Block")
        return self._ids[key]

    def control_floats(self, functions: Sequence[int], controls: Collection[str]) -> None:
        """Those of f16 go with any floats, since on NVIDIA they govern the subnormals of f32 too."""
        widths = [16, 32, *[64] * (F64 in self._ids)] if self._ids.keys() & {F16, F32, F64} else []
        for bits, (kind, (mode, capability)) in product(widths, numbers.FLOAT_CONTROLS.items()):
            if f"{kind}{bits}" in controls:
                self._controls.add(capability)
                for function in functions:
                    put(self.modes, "OpExecutionMode", function, mode, bits)

    def assemble(self, exact: bool) -> bytes:
        words = [numbers.MAGIC, numbers.VERSION_1_3, 0, self._bound, 0]
        needed = [numbers.CAPABILITIES[each] for each in self.features if each in numbers.CAPABILITIES]
        needed += [numbers.DOT_OF_PACKED_BYTES] * ("integer_dot" in self.features)
        needed += [numbers.VULKAN_MEMORY_MODEL] * self.vulkan_model
        needed += [numbers.BFLOAT16_TYPE] * ("cooperative_bf16" in self.features)
        for capability in (numbers.SHADER, *sorted({*needed, *self._controls, *self.image_capabilities})):
            put(words, "OpCapability", capability)
        if self.features & {"f32_atomics", "workgroup_f32_atomics"}:
            put(words, "OpExtension", *text("SPV_EXT_shader_atomic_float_add"))
        if "integer_dot" in self.features:
            put(words, "OpExtension", *text("SPV_KHR_integer_dot_product"))
        if "storage8" in self.features:
            put(words, "OpExtension", *text("SPV_KHR_8bit_storage"))
        if self.vulkan_model:
            put(words, "OpExtension", *text("SPV_KHR_cooperative_matrix"))
            put(words, "OpExtension", *text("SPV_KHR_vulkan_memory_model"))
        if "cooperative_bf16" in self.features:
            put(words, "OpExtension", *text("SPV_KHR_bfloat16"))
        if self._controls:
            put(words, "OpExtension", *text("SPV_KHR_float_controls"))
        put(words, "OpExtInstImport", self.glsl, *text("GLSL.std.450"))
        put(words, "OpMemoryModel", numbers.LOGICAL, numbers.VULKAN if self.vulkan_model else numbers.GLSL450)
        words += self.entry_points + self.modes
        if not exact:
            put(words, "OpSourceExtension", *text(numbers.MAY_CONTRACT))
        if "fused_fma" in self.features:
            put(words, "OpSourceExtension", *text(numbers.FUSED_FMA))
        for section in (self.names, self.decorations, self.declarations, self.code):
            words += section
        return struct.pack(f"<{len(words)}I", *words)
