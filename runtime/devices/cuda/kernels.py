"""Loads PTX or a cubin, and launches it."""

from __future__ import annotations

import ctypes
import re
import struct
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from loomc.runtime.device import Buffer, Device, Pipeline, Signature
from loomc.runtime.devices.cuda.api import check, cu
from loomc.runtime.devices.cuda.queue import Queue
from loomc.runtime.errors import DeviceError

_BINDING = struct.Struct("<QQ")
#: The words of `extra` that say where a launch's parameters are, and how long.
_PARAMETERS, _THEIR_SIZE = 1, 2
_DYNAMIC = rb"// Dynamic shared memory: (\d+)\n\.visible \.entry %b\("
_ATTRIBUTES = cu.CUfunction_attribute


class CudaPipeline(Pipeline):
    def __init__(self, device: Device, signature: Signature, queue: Queue, code: bytes) -> None:
        super().__init__(device, signature)
        self._queue = queue
        is_cubin = code.startswith(b"\x7fELF")
        if not is_cubin and (b".entry" not in code or b"\0" in code.rstrip(b"\0")):
            raise DeviceError(
                "the cuda device takes PTX, and this is not: an unchanged .spv file needs the vulkan device"
            )
        with queue:
            queue.collect()
            self._module = queue.own(check(cu.cuModuleLoadData(code + b"\0")), cu.cuModuleUnload)
            weakref.finalize(self, queue.drop, self._module).atexit = False
            outcome = cu.cuModuleGetFunction(self._module, signature.entry.encode())
            if outcome[0] == cu.CUresult.CUDA_ERROR_NOT_FOUND:
                raise DeviceError(f"the code has no entry '{signature.entry}'")
            self._function = check(outcome)
            # A kernel declares its workgroup memory, unless that is too large and its launch must give it.
            asked = re.search(_DYNAMIC % re.escape(signature.entry.encode()), code)
            self._shared = int(asked[1]) if asked else 0
            if is_cubin and not self._ask("SHARED_SIZE_BYTES"):
                self._shared = signature.workgroup_bytes
            most = _ATTRIBUTES.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            if self._shared:
                check(cu.cuFuncSetAttribute(self._function, most, self._shared))
        size = _BINDING.size * len(signature.bindings) + signature.immediate_bytes
        self._raw, self._size = ctypes.create_string_buffer(size), ctypes.c_size_t(size)
        words = _PARAMETERS, ctypes.addressof(self._raw), _THEIR_SIZE, ctypes.addressof(self._size), 0
        self._extra = (ctypes.c_void_p * len(words))(*words)
        extra = ctypes.addressof(self._extra) if size else 0
        self._fixed = self._function, *signature.workgroup_size, self._shared, extra
        self._packing = threading.Lock()

    def _ask(self, attribute: str) -> int:
        named = getattr(_ATTRIBUTES, f"CU_FUNC_ATTRIBUTE_{attribute}")
        return int(check(cu.cuFuncGetAttribute(named, self._function)))

    def statistics(self) -> dict[str, int]:
        with self._queue:
            return {"registers": self._ask("NUM_REGS"), "local_bytes": self._ask("LOCAL_SIZE_BYTES")}

    def launch(self, stream: Any, parameters: bytes, x: int, y: int, z: int) -> None:
        with self._packing:
            self._raw.raw = parameters
            function, width, height, depth, shared, extra = self._fixed
            outcome = cu.cuLaunchKernel(function, x, y, z, width, height, depth, shared, stream, 0, extra)
        if outcome[0]:
            check(outcome)


def packed(buffers: Sequence[Buffer]) -> bytes:
    """The parameters that come before the scalars."""
    return b"".join([_BINDING.pack(each.address, each.nbytes) for each in buffers])
