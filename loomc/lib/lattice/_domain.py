"""One block of a gauge field, on a loom."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

import loomc
from loomc.lib._kernels import grid, load
from loomc.lib.lattice._numbering import Array
from loomc.lib.lattice._partition import TILE, Block, padded
from loomc.runtime import Loom, Pool, Program, Words
from loomc.support.sizes import ceil_div

PRECISIONS = ("f64", "f64-fused", "df64")
#: The complex numbers of a link, and of a momentum as su3.flow keeps it.
LINK, MOMENTUM = 9, 4

_ASK_FOR_NEIGHBORS = ("plaquette", "kick")
#: A loom has eight words of control for each instance, and a domain needs a word for each site that it lists.
_SITES_AN_INSTANCE, _REGISTERS = 8, 32


class KernelVariant(NamedTuple):
    """What kernels are compiled for."""

    axes: int
    precision: str
    #: The extents and the ordering, in inline mode.
    inline: tuple[tuple[int, ...], str] | None = None


@lru_cache(256)
def _kernel(name: str, variant: KernelVariant) -> loomc.Kernel:
    options: dict[str, Any] = {"fp": "strict"}
    if variant.inline:
        options["lattice"], options["ordering"] = variant.inline
    else:
        options |= {"lattice": (1,) * variant.axes, "neighbors": "table"}
    options["f64"] = "df64" if variant.precision == "df64" else "native"
    options["defines"] = {"AXES": variant.axes, "FUSED": variant.precision != "f64"}
    # Every index comes from a table that has been validated.
    return load("lattice/gauge", name, ["lattice/su3", "lattice/random"], unchecked=True, **options)[name]


class Domain:
    """Its loom's registers are the links, its globals the momenta and then the room for outgoing halos, and its metrics
    the sums of workgroups. Its control has the sites' keys and then the borders' slots, and its heap is the table.

    Launches gather in one program until the host needs the words.
    """

    def __init__(self, device: loomc.Device, variant: KernelVariant, block: Block) -> None:
        self.device, self.block, self.count = device, block, len(block.sites)
        self._variant, self._pool, self._own = variant, Pool(device), padded(self.count)
        self._link_words, self._momentum_words = 4 * LINK * variant.axes, 4 * MOMENTUM * variant.axes
        borders = [np.resize(each, padded(len(each))) for each in block.borders.values()]
        ends = np.cumsum([0, *map(len, borders)]).tolist()
        self._outgoing = {peer: slice(*ends[at : at + 2]) for at, peer in enumerate(block.borders)}
        self._sent = ends[-1]
        instances = max(block.slots, self._own + self._sent) // _SITES_AN_INSTANCE
        size = ceil_div(block.slots * self._link_words, instances * _REGISTERS)
        self._loom = self._pool.boot(instances, size, self._room + self._sent * self._link_words, "u32")
        self._spare: Loom | None = None
        self._pending = False
        self._kept: tuple[Hashable, Program] | None = None
        if block.table is not None:
            self._loom.set_heap(block.table.reshape(-1))
        if borders:
            self._loom.control.bits[self._own : self._own + self._sent] = np.concatenate(borders).astype(np.uint32)

    @property
    def _room(self) -> int:
        return self._own * self._momentum_words

    def close(self) -> None:
        self._pool.close()

    def dispatch(self, name: str, count: int | None = None, **scalars: Any) -> int:
        """Dispatch a kernel over `count` sites, by default its own, and return how many workgroups have sites."""
        variant = self._variant if name in _ASK_FOR_NEIGHBORS else self._variant._replace(inline=None)
        kernel = _kernel(name, variant)
        count = self.count if count is None else count
        groups = ceil_div(count, kernel.workgroup_size[0])
        self._pending = True
        self._loom.dispatch(kernel, count=count, groups=grid(groups), **scalars)
        return groups

    def launched(self) -> Loom:
        if self._pending:
            self._pending = False
            self._loom.build().launch()
        return self._loom

    def replay(self, key: Hashable, work: Callable[[], None]) -> None:
        """Launch what `work` dispatches. Until the key changes, that is not recorded again."""
        loom = self.launched()
        if self._kept is None or self._kept[0] != key:
            work()
            self._kept, self._pending = (key, loom.build()), False
        self._kept[1].launch()

    def total(self, groups: int) -> float:
        """Add up the partial sums that the last kernel's workgroups left."""
        return float(self.launched().metrics.bits[: 2 * groups].numpy().view(np.float64).sum())

    def set_keys(self, keys: Array) -> None:
        self.launched().control.bits[: self.count] = keys.astype(np.uint32)

    def links(self, slots: slice | None = None) -> Words:
        first, end = (slots.start, slots.stop) if slots else (0, self._own)
        return self.launched().registers[first * self._link_words : end * self._link_words]

    def momenta(self) -> Words:
        return self.launched().globals[: self._room]

    def pack(self) -> None:
        if self._sent:
            self.dispatch("pack", self._sent, listed=self._own, room=self._room // 4)

    def packed(self, peer: int) -> Words:
        part = self._outgoing[peer]
        return self.launched().globals[self._room :][part.start * self._link_words : part.stop * self._link_words]

    def spare(self) -> Words:
        """Room for a copy of its own links."""
        self._spare = self._spare or self._pool.boot(globals_size=self._own * self._link_words, precision="u32")
        return self._spare.globals

    def write(self, words: Words, rows: Array) -> None:
        """From a row of complex numbers for each own site."""
        rows, whole = rows.reshape(self.count, -1), self.count // TILE
        tiles = np.zeros((self._own // TILE, rows.shape[1], TILE), np.complex128)
        tiles[:whole] = rows[: whole * TILE].reshape(whole, TILE, rows.shape[1]).mT
        tiles[whole:, :, : self.count % TILE] = rows[whole * TILE :].T
        words.assign(tiles.view(np.uint32).reshape(-1))

    def read(self, words: Words) -> Array:
        """By site, axis and number."""
        tiles = words.numpy().view(np.complex128).reshape(self._own // TILE, -1, TILE)
        return np.ascontiguousarray(tiles.mT).reshape(self._own, self._variant.axes, -1)[: self.count]
