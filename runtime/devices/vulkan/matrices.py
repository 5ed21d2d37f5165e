"""The cooperative matrices that a physical device lists."""

from __future__ import annotations

from collections.abc import Collection

from loomc.runtime.devices.vulkan.api import NULL, Handle, check, ffi, lib, struct, vk
from loomc.support.resources import MatrixShape

#: The flag that a stage with cooperative matrices needs. It also keeps subgroups at the size that the device reports.
REQUIRE_FULL_SUBGROUPS = 0x2
BFLOAT16_EXTENSION = "VK_KHR_shader_bfloat16"
#: The number of both its structure of features and its component type, which the `vulkan` package is too old to have.
_BFLOAT16 = 1000141000
#: Our name for each `VkComponentTypeKHR`.
_COMPONENTS = {0: "f16", 1: "f32", 2: "f64", 3: "i8", 5: "i32", 7: "u8", 9: "u32", _BFLOAT16: "bf16"}
#: The features that each type of operand needs. There is no f32, which a driver might multiply with fewer digits.
_OPERANDS = {"f16": "f16", "f64": "f64", "i8": "int8", "u8": "int8", "bf16": "cooperative_bf16"}
_TOTALS = ("f16", "f32", "f64", "i32", "u32")


def bfloat16_features(following: Handle) -> Handle:
    """A `VkPhysicalDeviceShaderBfloat16FeaturesKHR`, in a structure with the same three flags under other names."""
    return struct("PhysicalDevice8BitStorageFeatures", sType=_BFLOAT16, pNext=following)


def multiplies_bfloat16(features: Handle) -> bool:
    """Its first flag is `shaderBFloat16Type`, and its last `shaderBFloat16CooperativeMatrix`."""
    return bool(features.storageBuffer8BitAccess and features.storagePushConstant8)


def shapes(instance: Handle, adapter: Handle, features: Collection[str]) -> tuple[str, ...]:
    """Those for a subgroup that have one type of operand and one of accumulator, and that do not saturate."""
    if "cooperative_matrix" not in features:
        return ()
    name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
    query, count = ffi.cast(f"PFN_{name}", lib.vkGetInstanceProcAddr(instance, name.encode())), ffi.new("uint32_t*")
    check(query(adapter, count, NULL), "count the cooperative matrices")
    listed = ffi.new("VkCooperativeMatrixPropertiesKHR[]", [struct("CooperativeMatrixPropertiesKHR")[0]] * count[0])
    check(query(adapter, count, listed), "list the cooperative matrices")
    found = []
    for each in listed:
        operand, total = _COMPONENTS.get(each.AType, ""), _COMPONENTS.get(each.CType, "")
        is_plain = each.AType == each.BType and each.CType == each.ResultType and not each.saturatingAccumulation
        if is_plain and each.scope == vk.VK_SCOPE_SUBGROUP_KHR and _OPERANDS.get(operand) in features:
            found += [MatrixShape(operand, total, (each.MSize, each.NSize, each.KSize))] * (total in _TOTALS)
    return tuple(dict.fromkeys(map(str, found)))
