"""Streams: arrays that come from files and go to them, and the `|>` operator outside kernels."""

from __future__ import annotations

import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from loomc.formats import npy
from loomc.frontends.flow import library, values
from loomc.frontends.flow.operators import BINARY, UNARY
from loomc.frontends.flow.pipelines import OPERATOR_STAGES
from loomc.frontends.flow.values import Fault, Stage, f32, number, show
from loomc.script import algorithms, arrays, files
from loomc.script.arrays import F32, GpuArray, HostArray
from loomc.script.context import Host
from loomc.script.gpu import Gpu
from loomc.script.stages import Stages
from loomc.script.text import to_text
from loomc.support import limits
from loomc.support.diagnostics import CompileError, plural, suggest

_TEXT = (".csv", ".tsv", ".txt", "")
_Reader = Callable[[Host, Any, Any], HostArray | list[Any]]


class Streams:
    def __init__(self, host: Host) -> None:
        self._host, self._stages = host, Stages(host)
        gpu = Gpu(host)
        #: The stages that need the whole array.
        self._whole: dict[str, library.Builtin] = {
            **{name: partial(gpu.reduce, name) for name in ("sum", "mean", "min", "max")},
            **dict.fromkeys(("scan", "prefix_sum"), gpu.unary("cumsum")),
            "sort": gpu.unary("sort"),
            "count": library.BUILTINS["len"],
            "ema": gpu.ema,
            "decay": lambda x, keep: GpuArray(algorithms.recurrence(gpu.array(x), 1.0, f32(number(keep)))),
        }

    def pipe(self, value: Any, stages: list[Stage]) -> Any:
        """Elementwise stages are operations on a device array, so consecutive ones are fused into one kernel."""
        for stage in stages:
            name = stage.node.name
            is_whole = name in self._whole and name not in self._host.unit.definitions
            is_whole &= not (name in ("min", "max") and stage.args)
            try:
                if not isinstance(value, (list, GpuArray)):
                    value = self._on_host(value, stage)
                elif is_whole:
                    value = _called(self._whole[name], _evaluated(value), stage)
                else:
                    value = self._stages.apply(value, stage)
            except Fault as fault:
                raise CompileError(str(fault), stage.node.span, *fault.args[1:]) from None
        return _evaluated(value)

    def _on_host(self, value: Any, stage: Stage) -> Any:
        name, machine = stage.node.name, self._host.machine
        if name in machine.unit.definitions:
            return values.as_function(machine.function_value(name))(value, *stage.args)
        own: dict[str, library.Builtin] = {name: BINARY[operator] for name, operator in OPERATOR_STAGES.items()}
        own |= {"negate": UNARY["-"], "map": lambda x, function: values.as_function(function)(x)}
        if name not in own and name not in machine.builtins:
            raise Fault(f"unknown stage '{name}'", suggest(name, [*own, *machine.builtins, *machine.unit.definitions]))
        return _called(own.get(name) or machine.builtin(name), value, stage)


def _evaluated(value: Any) -> Any:
    """An error in a stage is to be raised by its own pipeline, and not where the result is used."""
    if arrays.is_resident(value):
        value.data._force()
    return value


def _called(function: Callable[..., Any], value: Any, stage: Stage) -> Any:
    if library.wrong_arity("", function, 1 + len(stage.args)):
        raise Fault(f"the stage '{stage.node.name}' cannot take {plural(len(stage.args), 'argument')}")
    return function(value, *stage.args)


def _is_npy(path: Any) -> bool:
    suffix = Path(values.expect(path, str)).suffix.lower()
    if suffix != ".npy" and suffix not in _TEXT:
        raise Fault(f"a stream's file must be .csv or .npy, not {suffix}")
    return suffix == ".npy"


def _read_npy(host: Host, path: Any, column: Any) -> HostArray | list[Any]:
    try:
        with files.reading_from(path):
            data = npy.memory_map(host.permissions.to_read(path))
    except ValueError as error:
        raise Fault(f"{path} is not a .npy file of numbers, or is cut short: {error}") from None
    if data.dtype.kind not in "fiub":
        raise Fault(f"{path} holds {data.dtype}, and a stream needs real numbers")
    if column is not None:
        if data.ndim != 2 or not 0 <= values.whole(column) < data.shape[1]:
            raise Fault(f"{path} has the shape {data.shape}, so it has no column {show(column)}")
        data = data[:, values.whole(column)]
    with np.errstate(over="ignore"):
        narrow = np.array(data, F32, order="C").reshape(-1)
    if np.isinf(narrow).sum() != np.isinf(data).sum():
        raise Fault(f"{path} has a number that is too large for a float")
    return _with_digits(path, data.reshape(-1), narrow)


def _with_digits(path: str, data: HostArray, narrow: HostArray) -> HostArray | list[Any]:
    """Integers keep their digits. So do whole doubles, up to where every double is whole."""
    if data.itemsize < 4 or data.dtype.newbyteorder("=") == F32:
        return narrow
    large = np.abs(narrow) >= values.EXACT_FLOATS
    if data.dtype.kind == "f":
        large &= (np.abs(data) <= 2**53) & (np.rint(data) == data)
        if len(data) > limits.FLOW_VALUE_LENGTH:
            large &= narrow != data
    if not large.any():
        return narrow
    _check_kept(path, len(data))
    items = arrays.from_numpy(narrow)
    for index in np.flatnonzero(large).tolist():
        items[index] = values.exact(int(data[index]))
    return items


def _check_kept(path: str, count: int) -> None:
    if count > limits.FLOW_VALUE_LENGTH:
        problem = f"{path} has whole numbers that are too long for f32"
        raise Fault(f"{problem}, and a stream of such numbers can have at most {limits.FLOW_VALUE_LENGTH:,}")


def _stream(read: _Reader, host: Host, path: Any, column: Any = None) -> GpuArray | list[Any]:
    """Numbers that have more digits than f32 stay on the host."""
    numbers = read(host, path, column)
    if not isinstance(numbers, list):
        return GpuArray(host.device.array(numbers))
    _check_kept(path, len(numbers))
    return numbers


def _tap(host: Host, path: Any, column: Any = None) -> GpuArray | list[Any]:
    return _stream(_read_npy if _is_npy(path) else files.read_numbers, host, path, column)


def _read_binary(host: Host, path: Any) -> GpuArray:
    raw = files.read(host, path)
    if len(raw) % 4:
        raise Fault(f"{path} has {len(raw):,} bytes, which is no whole number of f32s")
    return GpuArray(host.device.array(np.frombuffer(raw, "<f4")))


def _numbers(value: Any) -> HostArray:
    """Integers stay integers if a kernel wrote them, or if f32 would round one."""
    if isinstance(value, GpuArray) and value.data is not None:
        return value.numpy()
    items = [value] if isinstance(value, (int, float)) else values.array(value)
    numbers = arrays.rounded(items)
    large = np.flatnonzero(abs(numbers) >= values.EXACT_FLOATS).tolist()
    if all(isinstance(items[at], float) or items[at] == numbers.item(at) for at in large):
        return numbers
    if not all(isinstance(each, int) or (each.is_integer() and abs(each) < 2**63) for each in items):
        return np.array(items, np.float64)
    return arrays.to_numpy(items, np.dtype(np.int64 if max(items) < 2**63 else np.uint64))


def _as_csv(value: Any) -> bytes:
    numbers = _numbers(value)
    is_mixed = numbers.dtype == np.float64 and (type(value) is list or value.data is None)
    lines = list(map(to_text, values.array(value))) if is_mixed else numbers.astype(str).tolist()
    if numbers.dtype == F32:
        for index in np.flatnonzero(np.abs(numbers) > values.EXACT_FLOATS).tolist():
            lines[index] = to_text(numbers.item(index))
    return "".join([f"{line.removesuffix('.0')}\n" for line in lines]).encode()


def _as_npy(value: Any) -> bytes:
    file = io.BytesIO()
    np.save(file, _numbers(value))
    return file.getvalue()


def builtins(host: Host) -> dict[str, library.Builtin]:
    def writer(encode: Callable[[Any], bytes]) -> library.Builtin:
        return lambda value, path: host.write(path, encode(value))

    return {
        "tap": partial(_tap, host),
        "emit": lambda value, path: writer(_as_npy if _is_npy(path) else _as_csv)(value, path),
        "random_stream": Gpu(host).random,
        "gpu_load_csv": partial(_stream, files.read_numbers, host),
        "gpu_load_binary": partial(_read_binary, host),
        "gpu_save_csv": writer(_as_csv),
        "gpu_save_binary": writer(lambda value: arrays.to_words(value).astype("<f4", copy=False).tobytes()),
    }
