"""Domain decomposition: the blocks of one lattice, on this process's devices and on those of other MPI ranks."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

import loomc
from loomc.lib.lattice._domain import LINK, Domain, KernelVariant
from loomc.lib.lattice._halos import Halos
from loomc.lib.lattice._numbering import Array, Dims
from loomc.lib.lattice._partition import Block, Partition, best_grid, grid_of, most_slots, padded
from loomc.lib.lattice._sites import Sites
from loomc.runtime import OutOfMemory, Words

Devices = loomc.Device | str | Sequence[loomc.Device | str] | None

_MOST_DOMAINS_A_RANK = 256


class Decomposition:
    """A lattice's domains. Each rank holds a consecutive range of them, and every rank must make the same calls."""

    def __init__(self, sites: Sites, precision: str, device: Devices, domains: int | Dims | None, comm: Any) -> None:
        named = device if isinstance(device, Sequence) and not isinstance(device, str) else [device]
        devices = [loomc.device(each) for each in named]
        if not devices:
            raise ValueError("the list of devices is empty")
        if comm is not None and not hasattr(comm, "Dup"):
            raise TypeError(f"comm must be a communicator of mpi4py, not {type(comm).__name__}")
        # Its own communicator keeps its messages apart from the caller's.
        self._comm: Any = None if comm is None else comm.Dup()
        self.rank: int = 0 if comm is None else comm.Get_rank()
        self.ranks: int = 1 if comm is None else comm.Get_size()
        self.agree("the lattice, precision and domains", (sites.fingerprint, precision, np.asarray(domains).tolist()))
        self.volume, self.domains = sites.volume, dict[int, Domain]()
        grid = self._grid(sites, devices, domains)
        self._each, left = divmod(math.prod(grid), self.ranks)
        if left:
            raise ValueError(f"{math.prod(grid)} domains cannot be shared evenly by {self.ranks} ranks")
        self._partition = Partition(sites.placed(), grid) if math.prod(grid) > 1 else None
        variant = KernelVariant(sites.axes, precision, None if self._partition else sites.inline)
        for at in range(self._each):
            index = self.rank * self._each + at
            block = self._partition.block(index) if self._partition else Block(np.arange(sites.volume), sites.table)
            self.domains[index] = Domain(devices[at % len(devices)], variant, block)
        self._halos = Halos(self.domains, self._comm) if self._partition else None

    def _grid(self, sites: Sites, devices: list[loomc.Device], domains: int | Dims | None) -> tuple[int, ...]:
        """By default each device has one domain, or as few more as lets it bind their links."""
        site_bytes = 16 * LINK * sites.axes
        memory = sum(self.gather(sum(each.memory_bytes or math.inf for each in devices)))
        if sites.volume * site_bytes > memory:
            raise OutOfMemory(f"the links take {sites.volume * site_bytes:,} bytes, and the devices have {memory:,}")
        room = min(self.gather(min(each.max_binding_bytes for each in devices))) // site_bytes
        least = self.ranks * max(self.gather(len(devices)))
        if (least == 1 and padded(sites.volume) <= room) if domains is None else np.array_equal(domains, 1):
            return (1,)
        dims = sites.placed().dims
        if domains is not None:
            return grid_of(dims, domains)
        grids = (best_grid(dims, least * each) for each in range(1, _MOST_DOMAINS_A_RANK + 1))
        return next((each for each in grids if each and most_slots(dims, each) <= room), None) or grid_of(dims, least)

    def close(self) -> None:
        self._halos = None
        for domain in self.domains.values():
            domain.close()
        if self._comm is not None:
            self._comm.Free()
            self._comm = None

    def gather(self, value: Any) -> list[Any]:
        return [value] if self._comm is None else list(self._comm.allgather(value))

    def agree(self, what: str, value: Any) -> None:
        """Raise unless all ranks have the same value. Ranks that differed would hang, or be silently wrong."""
        values = self.gather(value)
        if (rank := next((rank for rank, each in enumerate(values) if each != values[0]), None)) is not None:
            raise ValueError(f"ranks 0 and {rank} differ in {what}: {values[0]} and {values[rank]}")

    def dispatch(self, name: str, **scalars: Any) -> None:
        for domain in self.domains.values():
            domain.dispatch(name, **scalars)

    def replay(self, key: Hashable, work: Callable[[], None]) -> None:
        """Do `work`, which the key stands for. Without halos to exchange it is one program, which can be kept."""
        if self._partition:
            work()
        else:
            self.domains[0].replay(key, work)

    def total(self, name: str) -> float:
        """Sum a kernel's results. Every rank adds the same numbers in the same order, so all get the same sum."""
        started = []
        for domain in self.domains.values():
            started.append((domain, domain.dispatch(name)))
            domain.launched()
        sums = self.gather([domain.total(groups) for domain, groups in started])
        return float(sum(each for rank in sums for each in rank))

    def exchange(self) -> None:
        """Bring the halos up to date."""
        if self._halos:
            self._halos.exchange()

    def kick(self, scale: float, stale: bool) -> None:
        """If the halos are `stale`, they are exchanged first, while the sites that need none are worked on."""

        def over(sites: Callable[[Domain], range]) -> None:
            for domain in self.domains.values():
                domain.dispatch("kick", len(sites(domain)), first=sites(domain).start, scale=scale)

        if stale and self._halos and self._halos.travel:
            self._halos.exchange(lambda: over(lambda domain: range(domain.block.interior)))
            over(lambda domain: range(domain.block.interior, domain.count))
            return
        if stale:
            self.exchange()
        over(lambda domain: range(domain.count))

    @property
    def sites(self) -> Array:
        return np.sort(np.concatenate([domain.block.sites for domain in self.domains.values()]))

    def write(self, field: Callable[[Domain], Words], rows: Array) -> None:
        """From a row for each site of the lattice, or of this rank."""
        own = self.sites if len(rows) != self.volume else None
        for domain in self.domains.values():
            places = domain.block.sites if own is None else np.searchsorted(own, domain.block.sites)
            domain.write(field(domain), rows[places] if self._partition else rows)

    def read(self, field: Callable[[Domain], Words], whole: bool = True) -> Array:
        parts = {index: domain.read(field(domain)) for index, domain in self.domains.items()}
        some = next(iter(parts.values()))
        if self._partition is None:
            return some
        wanted = np.arange(self.volume) if whole else self.sites
        rows = np.empty((len(wanted), *some.shape[1:]), some.dtype)
        for index in range(self._each * self.ranks) if whole else parts:
            sites = self._partition.sites(index)
            part = parts[index] if index in parts else np.empty((len(sites), *some.shape[1:]), some.dtype)
            if whole and self._comm is not None:
                self._comm.Bcast(part, index // self._each)
            rows[np.searchsorted(wanted, sites)] = part
        return rows
