"""The builtins for files."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from loomc.formats import csv
from loomc.frontends.flow import values
from loomc.frontends.flow.library import Builtin
from loomc.frontends.flow.operators import UNARY
from loomc.frontends.flow.parser import parse
from loomc.frontends.flow.values import Fault, array, article, check_length, counted, expect, show
from loomc.frontends.kernels import nodes
from loomc.script import arrays
from loomc.script.context import Host
from loomc.script.text import from_text, to_text
from loomc.support import limits
from loomc.support.diagnostics import CompileError
from loomc.support.paths import write_to_output
from loomc.support.sources import decode, make_source

_QUOTED = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t", "\0": "\\0"})


@contextmanager
def reading_from(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Fault(f"cannot read {path}: {error.strerror}") from None


def read(host: Host, path: Any, most: int = limits.FLOW_FILE_BYTES) -> bytes:
    with reading_from(path), host.permissions.to_read(path).open("rb") as file:
        # A pipe has no size.
        if os.fstat(file.fileno()).st_size <= most and len(raw := file.read(most + 1)) <= most:
            return raw
    raise Fault(f"{path} is too large: this reads at most {most:,} bytes")


def _decoded(path: str, raw: bytes) -> str:
    try:
        return decode(path, raw)
    except CompileError as error:
        _, message, where, notes = error.diagnostic
        raise Fault(f"{where}: {message}", *notes) from None


def _read_text(host: Host, path: Any) -> str:
    return _decoded(path, read(host, path, limits.FLOW_VALUE_LENGTH))


def read_numbers(host: Host, path: Any, column: Any) -> arrays.HostArray | list[Any]:
    """A list if some have more digits than f32."""
    raw = read(host, path)
    if column is None and (plain := csv.plain_numbers(raw)) is not None:
        return plain
    with _table(host, path, raw) as table:
        numbers = table.numbers(column if column is None or type(column) is str else values.whole(column))
    return numbers if values.Exact in map(type, numbers) else np.array(numbers, arrays.F32)


def _cell_number(digits: str) -> Any:
    try:
        return from_text(digits)
    except Fault as fault:
        raise csv.CsvError(str(fault)) from None


@contextmanager
def _table(host: Host, path: str, raw: bytes) -> Iterator[csv.Table]:
    if raw.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise Fault(f"{path} is a workbook or an archive, not CSV", "export it as CSV")
    try:
        yield csv.Table(path, _decoded(path, raw), _cell_number, host.warn)
    except csv.CsvError as error:
        raise Fault(*error.args) from None


def _read_lines(host: Host, path: Any) -> list[str]:
    text = _read_text(host, path).replace("\r\n", "\n").replace("\r", "\n")
    return text.removesuffix("\n").split("\n") if text else []


def append(host: Host, path: Any, data: bytes) -> float:
    allowed = host.permissions.to_write(path)
    if write_to_output(allowed, data):
        return 0.0
    with allowed.open("ab", buffering=0) as file:
        size, rest = os.fstat(file.fileno()).st_size, memoryview(data)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            with suppress(OSError):
                file.truncate(size)
            raise
    return 0.0


def _append(host: Host, path: Any, text: Any) -> float:
    return append(host, path, show(text).encode())


def _delete(host: Host, path: Any) -> float:
    host.permissions.to_write(path, entry=True).unlink()
    host.kernels.forget_paths()
    return 0.0


def _csv(rows: Any) -> bytes:
    """Maps and structs go under a header of all their keys. Any other row is an array, or one value."""
    rows = [each.fields if isinstance(each, values.Record) else each for each in array(rows)]
    if rows and any(type(each) is dict for each in rows):
        header = list(dict.fromkeys(key for each in rows for key in expect(each, dict)))
        return csv.encode([header, *([each.get(key) for key in header] for each in rows)], to_text)
    return csv.encode((array(each) if values.kind_of(each) == "array" else [each] for each in rows), to_text)


def _literal(value: Any, inner: bool = False) -> str:
    if type(value) is str:
        return f'"{value.translate(_QUOTED)}"'
    if isinstance(value, (int, float)) and math.isfinite(value):
        return show(value) + ".0" * (type(value) is float and value.is_integer())
    if values.kind_of(value) != "array" or inner:
        raise Fault(f"a data file holds finite numbers, strings and arrays of them, not {article(value)}")
    return f"[{', '.join(_literal(each, True) for each in array(value))}]"


def _data(table: Any) -> bytes:
    """A .od file is .flow with nothing but `let`s of literals."""
    lines = [f"let {key} = {_literal(value)}\n" for key, value in expect(table, dict).items()]
    for key, line in zip(table, lines, strict=True):
        try:
            readable = key.isidentifier() and parse(make_source("", line))
        except CompileError:
            readable = False
        if not readable:
            raise Fault(f"the key '{key}' is not a name, so a data file cannot hold it")
    return "".join(lines).encode()


def _value(node: Any, item: nodes.Item) -> Any:
    if isinstance(node, nodes.Array):
        return [_value(each, item) for each in node.elements]
    if isinstance(node, nodes.Unary) and node.operator == "-":
        return UNARY["-"](_value(node.operand, item))
    if not isinstance(node, nodes.Literal):
        raise CompileError("a data file can have only lets of numbers, strings and arrays", item.span)
    return values.of_literal(node.value)


def _load_data(host: Host, path: Any) -> dict[str, Any]:
    items = parse(make_source(path, _read_text(host, path)))
    return {each.span.text: _value(each.value if isinstance(each, nodes.Let) else None, each) for each in items}


def builtins(host: Host) -> dict[str, Builtin]:
    readable = host.permissions.to_read

    def writer(encode: Callable[[Any], bytes]) -> Builtin:
        return lambda path, value: host.write(path, encode(value))

    def asking(question: Callable[[Any], bool]) -> Builtin:
        return lambda path: float(path != "" and question(readable(path)))

    def read_csv(path: Any) -> list[dict[str, Any]]:
        with _table(host, path, read(host, path)) as table:
            records = table.records()
        check_length(len(records))
        return records

    return {
        "read_file": partial(_read_text, host),
        "read_lines": partial(_read_lines, host),
        "read_bytes": lambda path: arrays.from_bytes(read(host, path, limits.FLOW_VALUE_LENGTH)),
        "read_csv": read_csv,
        "load_data": partial(_load_data, host),
        "write_file": writer(lambda text: show(text).encode()),
        "write_bytes": writer(arrays.to_bytes),
        "write_csv": writer(_csv),
        "save_data": writer(_data),
        "append_file": partial(_append, host),
        "delete_file": partial(_delete, host),
        "file_exists": asking(os.path.exists),
        "is_file": asking(os.path.isfile),
        **dict.fromkeys(("is_dir", "is_directory"), asking(os.path.isdir)),
        "file_size": lambda path: counted(readable(path).stat().st_size),
        "file_mtime": lambda path: int(readable(path).stat().st_mtime),
        "list_dir": lambda path: sorted(os.listdir(readable(path))),
        "canonicalize_path": lambda path: os.path.realpath(readable(path), strict=True),
    }
