"""`octozip_checkpoint` and `octozip_resume`. A program's state is {"members": [...], "value": ...}."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from loomc import DeviceArray
from loomc.frontends.flow import values
from loomc.frontends.flow.values import Exact, Fault, Record, Sized
from loomc.ir.types import ALL_SCALARS
from loomc.jit.layouts import kind_of
from loomc.lib import octozip
from loomc.lib.octozip._checkpoints import MOST_DEPTH, Snapshot
from loomc.runtime.looms.resource import Resource
from loomc.script import arrays
from loomc.script.arrays import GpuArray
from loomc.script.engine import Engine, Task

#: A shorter array of floats takes less room as text.
_LEAST_ARRAY = 64


def _members(engine: Engine, given: Any) -> list[Resource]:
    listed = [given] if isinstance(given, (int, float)) else values.array(given)
    return [engine.handles.get(each, Resource, "loom, mailbox or stack") for each in listed]  # type: ignore[type-abstract]


def _to_state(value: Any, depth: int = 1) -> Any:
    """A struct is the tuple of its title and fields, an `Exact` a tuple of one, and a `Sized` a NumPy scalar."""
    if depth > MOST_DEPTH:
        raise Fault(f"the value holds itself, or nests more than {MOST_DEPTH} deep")
    if isinstance(value, GpuArray):
        return _to_state(value.items(), depth) if value.data is None else value.data
    if isinstance(value, list):
        if len(value) >= _LEAST_ARRAY and all(type(each) is float for each in value):
            return arrays.to_numpy(value)
        return [_to_state(each, depth + 1) for each in value]
    if isinstance(value, dict):
        return {key: _to_state(each, depth + 1) for key, each in value.items()}
    if isinstance(value, Record):
        return value.title, _to_state(value.fields, depth + 1)
    if type(value) is Exact:
        return (int(value),)
    if isinstance(value, Sized):
        return np.dtype(f"{value.scalar.kind}{value.scalar.bits // 8}").type(value)
    if value is None or isinstance(value, (int, float, str)):
        return value
    raise Fault(f"a checkpoint cannot hold {values.article(value)}")


def _from_state(value: Any) -> Any:
    """It may have been saved from Python."""
    match value:
        case list():
            return list(map(_from_state, value))
        case dict():
            return {key: _from_state(each) for key, each in value.items()}
        case tuple((str(title), dict(fields))):
            return Record(title, _from_state(fields))
        case tuple((int(digits),)):
            return values.exact(digits)
        case DeviceArray() if kind_of(value.dtype) in "biuf":
            return GpuArray(value)
        case np.ndarray() if value.dtype.kind in "biuf":
            values.check_length(value.size)
            return arrays.from_numpy(value)
        case np.integer() if scalar := ALL_SCALARS.get(f"{value.dtype.kind}{8 * value.itemsize}"):
            return values.sized(scalar, int(value))
        case bool() | float() | np.floating() | np.bool_():
            return values.from_bits(values.to_bits(float(value)))
        case int() if value != values.wrap(value):
            raise Fault(f"the checkpoint has {value}, which an int cannot hold")
        case None | int() | str():
            return value
    raise Fault(f"the checkpoint has a value of Python's type {type(value).__name__}, which a program cannot hold")


def checkpointing(engine: Engine, path: Any, members: Any, value: Any = None) -> Task:
    """The state is that of now, whenever the task is done."""
    allowed = engine.host.permissions.to_write(path)
    snapshot = Snapshot({"members": _members(engine, members), "value": _to_state(value)}, engine.host.device)
    return engine.writing(allowed, snapshot.save, 0.0)


def table(engine: Engine) -> dict[str, Callable[..., Any]]:
    host = engine.host

    def resume(path: Any, members: Any) -> Any:
        allowed, state = host.permissions.to_read(path), {"members": _members(engine, members)}
        return _from_state(octozip.resume(allowed, state, device=host.device).get("value"))

    def checkpoint(path: Any, members: Any, value: Any = None) -> None:
        checkpointing(engine, path, members, value)()
        host.kernels.forget_paths()

    return {"checkpoint": checkpoint, "resume": resume}
