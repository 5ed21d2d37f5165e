"""The raw Vulkan library, and helpers for its structures and result codes.

The wrappers of the `vulkan` package cost several microseconds a call, so only its constants and `lib` are used.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any

from loomc.runtime.errors import DeviceError, DeviceLost, DeviceUnavailable, OutOfMemory

try:
    import vulkan
except (ImportError, OSError) as error:
    raise DeviceUnavailable(
        "cannot load the Vulkan library: install a Vulkan loader and driver, and the `vulkan` Python package"
    ) from error

#: A cffi object: a Vulkan handle, or a pointer to a structure or an array.
Handle = Any

vk: Any = vulkan
ffi: Any = vulkan.ffi
lib: Any = vulkan.lib
NULL: Handle = ffi.NULL

_STRUCTURE_TYPES = {
    name.removeprefix("VK_STRUCTURE_TYPE_").replace("_", ""): value
    for name, value in vars(vulkan).items()
    if name.startswith("VK_STRUCTURE_TYPE_")
}
_ERRORS: dict[int, type[DeviceError]] = {
    vk.VK_ERROR_OUT_OF_HOST_MEMORY: OutOfMemory,
    vk.VK_ERROR_OUT_OF_DEVICE_MEMORY: OutOfMemory,
    vk.VK_ERROR_TOO_MANY_OBJECTS: OutOfMemory,
    vk.VK_ERROR_DEVICE_LOST: DeviceLost,
}


def version(major: int, minor: int) -> int:
    return major << 22 | minor << 12


def check(result: int, action: str) -> None:
    """Raise if a result code is an error. `action` completes "cannot ..."."""
    if result < 0:
        raise _ERRORS.get(result, DeviceError)(f"cannot {action}: {result_name(result)}")


def result_name(result: int) -> str:
    return str(ffi.typeof("VkResult").elements.get(result, result))


def struct(name: str, **fields: Any) -> Handle:
    """A pointer to a new `Vk<name>` with its `sType` set, which keeps alive what its fields point to.

    A field that is given a list gets an array, and the count field just before it gets the length.
    """
    values = {"sType": _STRUCTURE_TYPES[name.upper()], **fields}
    for field, items in fields.items():
        if isinstance(items, list):
            array_type, previous = _array_field(name, field)
            values[field] = ffi.new(array_type, items)
            if previous.endswith("Count"):
                values[previous] = len(items)
    return ffi.gc(ffi.new(f"Vk{name}*", values), lambda _: (fields, values))


@cache
def _array_field(name: str, field: str) -> tuple[str, str]:
    """The type of the array that a field points to, and the name of the field before it."""
    pairs = pairwise(ffi.typeof(f"Vk{name}").fields)
    return next((ffi.getctype(own.type.item, "[]"), previous) for (previous, _), (each, own) in pairs if each == field)


def strings(names: Sequence[str]) -> list[Handle]:
    return [ffi.new("char[]", name.encode()) for name in names]


def address_of(pointer: Handle) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def address_in(view: memoryview) -> int:
    """The address of a view's bytes. No variable holds the export, since CPython 3.12 crashes if a cycle keeps one."""
    return int(ffi.cast("uintptr_t", ffi.from_buffer(view)))


def text(characters: Handle) -> str:
    return str(ffi.string(characters).decode(errors="replace"))


def create(device: Handle, noun: str, **fields: Any) -> Handle:
    """A new `Vk<noun>`, from the fields of its create info."""
    made = ffi.new(f"Vk{noun}*")
    result = getattr(lib, f"vkCreate{noun}")(device, struct(f"{noun}CreateInfo", **fields), NULL, made)
    check(result, f"create a Vk{noun}")
    return made[0]


def listed(function: Any, element: str, *args: Any) -> list[Handle]:
    """Pointers to the items of a query that is called once for the count and once for the contents."""
    count = ffi.new("uint32_t*")
    check(function(*args, count, NULL) or 0, f"list each {element}")
    items = ffi.new(f"{element}[]", count[0])
    check(function(*args, count, items) or 0, f"list each {element}")
    # An item of an array does not keep the array alive, so each is copied out.
    return [ffi.new(f"{element}*", items[index]) for index in range(count[0])]
