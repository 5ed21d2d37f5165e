"""Brings the halos of a rank's domains up to date."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from importlib import import_module
from typing import Any

from loomc.lib.lattice._domain import Domain
from loomc.runtime import Parcel, Words


def is_cuda_aware() -> bool:
    """Whether the MPI library says that it takes the memory of NVIDIA's GPUs, as Open MPI and MPICH can."""
    try:
        return bool(ctypes.CDLL(import_module("mpi4py.MPI").__file__).MPIX_Query_cuda_support())
    except (OSError, AttributeError):
        return False


class Halos:
    def __init__(self, domains: Mapping[int, Domain], comm: Any) -> None:
        """`domains` are this rank's, by their numbers in the lattice. Every rank has as many."""
        self._domains, self._comm = list(domains.values()), comm
        #: Where each halo goes and where it comes from: on one device, between two devices, and between two ranks.
        self._copies: list[tuple[Words, Words]] = []
        self._crossings: list[tuple[Words, Parcel]] = []
        self._sends: list[tuple[Parcel, int]] = []
        self._receives: list[tuple[Parcel, int]] = []
        pairs = {(own, peer) for own, domain in domains.items() for peer in domain.block.halos}
        on_one_gpu = all(
            each.device is self._domains[0].device and each.device.kind == "cuda" for each in self._domains
        )
        on_device = comm is not None and on_one_gpu and is_cuda_aware()
        # Messages between two ranks arrive in order, so both list them by source and then by target.
        for source, target in sorted(pairs | {(peer, own) for own, peer in pairs}):
            sender, receiver = domains.get(source), domains.get(target)
            if receiver is None:
                self._sends.append((Parcel(domains[source].packed(target), on_device), target // len(domains)))
                continue
            halo = receiver.links(receiver.block.halos[source])
            if sender is None:
                self._receives.append((Parcel(halo, on_device), source // len(domains)))
            elif sender.device is receiver.device:
                self._copies.append((halo, sender.packed(target)))
            else:
                self._crossings.append((halo, Parcel(sender.packed(target), on_device=False)))
        self._outgoing = [parcel for _, parcel in self._crossings] + [parcel for parcel, _ in self._sends]

    @property
    def travel(self) -> bool:
        """Whether any of them leaves its device."""
        return bool(self._outgoing)

    def exchange(self, during: Callable[[], None] = lambda: None) -> None:
        """The devices run what `during` dispatches while the halos travel. That must neither use nor change them."""
        for domain in self._domains:
            domain.pack()
            domain.launched()
        for parcel in self._outgoing:
            parcel.load()
        # A domain that receives from a peer also sends to it, so these follow the last use of every parcel.
        fences = [parcel.fence() for parcel in self._outgoing]
        for halo, message in self._copies:
            halo.assign(message)
        during()
        for domain in self._domains:
            domain.launched()
        for fence in fences:
            fence.wait()
        with self._sends[0][0].accessible() if self._sends else nullcontext():
            requests = [self._comm.Irecv(parcel.memory, rank) for parcel, rank in self._receives]
            requests += [self._comm.Isend(parcel.memory, rank) for parcel, rank in self._sends]
            for request in requests:
                request.Wait()
        for halo, parcel in self._crossings:
            halo.assign(parcel.memory)
        for parcel, _ in self._receives:
            parcel.store()
