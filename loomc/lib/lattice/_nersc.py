"""Gauge configurations in the NERSC archive format.

A file is lines of KEY = VALUE and then the links. Its sites have x fastest, then y, z and t, and each has its links
along x, y, z and t, by rows. The checksum is the sum of the numbers' 32-bit words.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping
from decimal import Decimal
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from loomc.formats.files import PathLike
from loomc.lib.lattice import _arguments as arguments
from loomc.lib.lattice._numbering import Array, Dims, Numbering, Ordering
from loomc.lib.lattice._sites import Sites
from loomc.support.geometry import LEXICOGRAPHIC
from loomc.support.paths import replacing

_ROWS = {"4D_SU3_GAUGE": 2, "4D_SU3_GAUGE_3x3": 3}
_FLOATS = re.compile(r"IEEE(32|64)(BIG|LITTLE|SMALL)?")
#: What other programs add to a header, and would be wrong for other links.
_OTHER_SUMS = ("CRC32HASH", "SCIDAC_CHECKSUMA", "SCIDAC_CHECKSUMB")
_HEADER = re.compile(rb"\s*BEGIN_HEADER[ \t\r]*\n(.*?)^[ \t]*END_HEADER[ \t\r]*\n", re.DOTALL | re.MULTILINE)
_HEADER_BYTES = 1 << 16
#: Our axis for each of a file's.
_AXES = [1, 2, 3, 0]
#: Writers measure in single precision, or before they round the links to it.
_TOLERANCE = 2e-6
_LABELS = {"ENSEMBLE_ID": "loomc", "ENSEMBLE_LABEL": "loomc", "SEQUENCE_NUMBER": 0, "CREATOR": "loomc"}


class Configuration(NamedTuple):
    """What a NERSC file holds: its links, the lattice's extents, and its header's lines."""

    links: Array
    #: nt, nx, ny and nz.
    dims: tuple[int, ...]
    header: dict[str, str]


def read_nersc(path: PathLike, ordering: Ordering = LEXICOGRAPHIC) -> Configuration:
    """Read a NERSC file. It raises `ValueError` unless the header's checksum, plaquette and link trace are right."""
    with open(path, "rb") as stream:
        try:
            found = _HEADER.match(stream.read(_HEADER_BYTES))
            if found is None:
                raise ValueError("this is not a NERSC file: it does not start with BEGIN_HEADER ... END_HEADER")
            lines = (line.partition("=") for line in found[1].decode(errors="replace").split("\n"))
            header = {key.strip(): value.strip() for key, equals, value in lines if equals}
            dims, rows, dtypes = _layout(header)
            wanted = math.prod(dims) * 4 * rows * 3 * dtypes[0].itemsize
            if (size := stream.seek(0, os.SEEK_END) - found.end()) != wanted:
                raise ValueError(f"its header calls for {wanted:,} bytes of links, and it has {size:,}")
            stream.seek(found.end())
            links = _completed(_summed(stream.read(), dtypes, header).reshape(-1, 4, rows, 3))
            for key, measured in _measures(links, dims).items():
                _compare(header, key, measured)
        except ValueError as problem:
            raise ValueError(f"{os.fspath(path)}: {problem}") from None
    ours = np.empty_like(links)
    places = _places(Numbering(dims, ordering))
    for theirs, axis in enumerate(_AXES):
        ours[places, axis] = links[:, theirs]
    return Configuration(ours, dims, header)


def write_nersc(
    path: PathLike,
    links: ArrayLike,
    dims: Dims,
    ordering: Ordering = LEXICOGRAPHIC,
    *,
    rows: int = 3,
    bits: int = 64,
    header: Mapping[str, object] | None = None,
) -> None:
    """Write a NERSC file, whole or not at all. `header` adds lines, but cannot change those that describe the links."""
    given = arguments.matrices(links, "the links")
    numbering = Sites(dims, ordering, None, given).placed()
    if len(numbering.dims) != 4:
        raise ValueError(f"a NERSC file has four axes, not {len(numbering.dims)}")
    if arguments.whole(rows, "rows") not in (2, 3) or arguments.whole(bits, "bits") not in (32, 64):
        raise ValueError(f"a NERSC file has 2 or 3 rows of 32 or 64 bits, not {rows} of {bits}")
    arguments.check_group(given)
    stored = given[_places(numbering)[:, None], _AXES, :rows].astype(f">c{bits // 4}", order="C")
    lines: dict[str, object] = {
        "HDR_VERSION": "1.0",
        "DATATYPE": next(name for name, count in _ROWS.items() if count == rows),
        "STORAGE_FORMAT": "1.0",
        **{f"DIMENSION_{at}": numbering.dims[axis] for at, axis in enumerate(_AXES, 1)},
        **{key: f"{value:.15f}" for key, value in _measures(_completed(stored), numbering.dims).items()},
        **{f"BOUNDARY_{at}": "PERIODIC" for at in range(1, 5)},
        "CHECKSUM": f"{_checksum(stored):x}",
        "FLOATING_POINT": f"IEEE{bits}BIG",
    }
    further = {**_LABELS, **(header or {})}
    lines |= {key: value for key, value in further.items() if key not in lines and key not in _OTHER_SUMS}
    for key, value in lines.items():
        is_legal = re.fullmatch(r"[\w.-]+", str(key)) and str(value).replace("\t", " ").isprintable()
        if not is_legal or "END_HEADER" in f"{key} {value}":
            raise ValueError(f"a NERSC header cannot have the line {f'{key} = {value}'!r}")
    text = "".join(["BEGIN_HEADER\n", *(f"{key} = {value}\n" for key, value in lines.items()), "END_HEADER\n"]).encode()
    if len(text) > _HEADER_BYTES:
        raise ValueError(f"a NERSC header can have at most {_HEADER_BYTES:,} bytes")
    with replacing(Path(path), durable=True) as file:
        file.writelines([text, stored.view(np.uint8).data])


def _field(header: Mapping[str, str], key: str, pattern: str) -> str:
    if key not in header:
        raise ValueError(f"its header has no {key}")
    if not re.fullmatch(pattern, header[key]):
        raise ValueError(f"its header has {key} = {header[key][:40]}, which cannot be read")
    return header[key]


def _layout(header: Mapping[str, str]) -> tuple[tuple[int, ...], int, list[np.dtype[np.generic]]]:
    """The extents, the rows of a link, and what its numbers may be: programs differ on a name without a byte order."""
    dims = tuple(int(_field(header, f"DIMENSION_{at}", r"0*[1-9][0-9]{0,9}")) for at in (4, 1, 2, 3))
    rows = _ROWS[_field(header, "DATATYPE", "4D_SU3_GAUGE(_3[xX]3)?").replace("X", "x")]
    floats = _FLOATS.fullmatch(_field({"FLOATING_POINT": "IEEE32", **header}, "FLOATING_POINT", _FLOATS.pattern))
    assert floats is not None
    orders = {"BIG": ">", "LITTLE": "<", "SMALL": "<"}.get(floats[2], "><")
    return dims, rows, [np.dtype(f"{order}c{int(floats[1]) // 4}") for order in orders]


def _checksum(stored: Array) -> int:
    return int(stored.view(np.dtype(np.uint32).newbyteorder(stored.dtype.byteorder)).sum(dtype=np.uint32))


def _summed(raw: bytes, dtypes: list[np.dtype[np.generic]], header: Mapping[str, str]) -> Array:
    recorded = int(_field(header, "CHECKSUM", r"(0[xX])?[0-9a-fA-F]{1,8}"), 16)
    readings = {_checksum(each): each for each in (np.frombuffer(raw, dtype) for dtype in dtypes)}
    if recorded not in readings:
        raise ValueError(f"it is damaged: the checksum of its links is {next(iter(readings)):x}, not {recorded:x}")
    return readings[recorded]


def _completed(stored: Array) -> Array:
    links = np.empty((len(stored), 4, 3, 3), np.complex128)
    with np.errstate(all="ignore"):
        links[:, :, : stored.shape[2]] = stored
        for part in arguments.chunks(len(links)) if stored.shape[2] == 2 else ():
            links[part, :, 2] = arguments.third_row(links[part])
    return links


def _places(numbering: Numbering) -> Array:
    """Our site for each of a file's."""
    return numbering.sites(Numbering(numbering.dims, "tzyx").points())


def _measures(links: Array, dims: Dims) -> dict[str, float]:
    """The plaquette and the link trace of links in a file's order. The host computes them, so no device is needed."""
    forward, total = Numbering(dims, "tzyx").table()[:, _AXES, 0], 0.0
    with np.errstate(all="ignore"):
        for part in arguments.chunks(len(links)):
            for mu, nu in combinations(range(4), 2):
                there, back = (links[part, p] @ links[forward[part, p], q] for p, q in ((mu, nu), (nu, mu)))
                total += np.vdot(back, there).real
        trace = float(np.einsum("smii->", links).real)
    return {"PLAQUETTE": total / (18 * len(links)), "LINK_TRACE": trace / (12 * len(links))}


def _compare(header: Mapping[str, str], key: str, measured: float) -> None:
    if key == "LINK_TRACE" and key not in header:
        return
    recorded = Decimal(_field(header, key, r"[-+]?([0-9]{1,20}\.?[0-9]{0,60}|\.[0-9]{1,60})([eE][-+]?[0-9]{1,2})?"))
    # A figure with few digits stands for any that rounds to it, but "1" or "0.6" has only lost its trailing zeros.
    rounding = min(0.5 * 10.0 ** int(recorded.as_tuple().exponent), 5e-5)
    if not abs(measured - float(recorded)) <= _TOLERANCE + rounding:
        found = f"the {key.lower().replace('_', ' ')} of its links is {measured:.9f}, and its header records {recorded}"
        raise ValueError(f"{found}: the sites or the directions may be in another order")
