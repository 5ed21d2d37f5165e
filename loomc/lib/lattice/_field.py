"""A gauge field that stays on its devices, and its molecular dynamics."""

from __future__ import annotations

import math
import weakref
from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from loomc import Device
from loomc.formats.files import PathLike
from loomc.lib.lattice import _arguments as arguments
from loomc.lib.lattice._decomposition import Decomposition, Devices
from loomc.lib.lattice._domain import PRECISIONS, Domain
from loomc.lib.lattice._nersc import write_nersc
from loomc.lib.lattice._numbering import Array, Dims, Ordering
from loomc.lib.lattice._sites import Sites
from loomc.support.closing import Closing

#: The share of a step that Omelyan, Mryglod and Folk found to make the error least.
_LAMBDA = 0.1931833275037836
#: One step's kicks, with an equal drift between each and the next.
INTEGRATORS = {"leapfrog": (0.5, 0.5), "omelyan": (_LAMBDA, 1 - 2 * _LAMBDA, _LAMBDA)}


class Placement(TypedDict, total=False):
    """The options of `GaugeField` that the functions and `HMC` pass on."""

    neighbors: ArrayLike | None
    ordering: Ordering | None
    precision: str
    device: Devices
    domains: int | Dims | None
    comm: Any


class GaugeField(Closing):
    """SU(3) link matrices on a lattice, kept on one or more devices.

    `links` is an array by site and axis, or "cold" for unit matrices, or "hot" for random ones from `seed`.
    """

    def __init__(
        self,
        links: ArrayLike | str,
        dims: Dims | None = None,
        *,
        neighbors: ArrayLike | None = None,
        ordering: Ordering | None = None,
        precision: str = "f64",
        device: Devices = None,
        domains: int | Dims | None = None,
        comm: Any = None,
        seed: int = 0,
    ) -> None:
        start = arguments.one_of(links, "a start", ("cold", "hot")) if isinstance(links, str) else None
        given = None if start else arguments.matrices(links, "the links")
        self._sites = Sites(dims, ordering, neighbors, given)
        self._precision = arguments.one_of(precision, "precision", PRECISIONS)
        self._seed = arguments.whole(seed, "the seed")
        self._decomposition = decomposition = Decomposition(self._sites, precision, device, domains, comm)
        #: The number of MPI's processes that share it, which is 1 without a `comm`.
        self.ranks = decomposition.ranks
        weakref.finalize(self, _close, list(decomposition.domains.values()))
        decomposition.agree("the start and the seed", (start, self._seed))
        self._keyed = False
        self._changed()
        if given is not None:
            self.assign(given)
        elif start == "hot":
            self._draw("scramble", 0)
            decomposition.dispatch("reunitarize")
        else:
            for domain in decomposition.domains.values():
                domain.write(domain.links(), np.broadcast_to(np.eye(3), (domain.count, self._sites.axes, 3, 3)))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._sites.volume} sites, in {self._precision}>"

    def close(self) -> None:
        """Free the field's device memory now, rather than when the field becomes unreachable."""
        self._changed()
        self._decomposition.close()

    @property
    def sites(self) -> Array:
        """The numbers of the sites that this process holds, in rising order."""
        return self._decomposition.sites

    @property
    def devices(self) -> list[Device]:
        """The device of each domain that this process holds."""
        return [each.device for each in self._decomposition.domains.values()]

    def numpy(self, *, local: bool = False) -> Array:
        """Return the links of the whole lattice, or with `local` only those of `sites`."""
        return self._decomposition.read(Domain.links, whole=not local).reshape(-1, self._sites.axes, 3, 3)

    def assign(self, links: ArrayLike) -> None:
        """Replace the links with those of the whole lattice, or of `sites`."""
        given = self._shaped(links, "the links")
        self._changed()
        self._decomposition.write(Domain.links, given)

    def write_nersc(
        self, path: PathLike, *, rows: int = 3, bits: int = 64, header: Mapping[str, object] | None = None
    ) -> None:
        """Write the links as the function `write_nersc` does, with the field's own extents and ordering."""
        numbering = self._sites.placed()
        write_nersc(path, self.numpy(), numbering.dims, numbering.ordering, rows=rows, bits=bits, header=header)

    def plaquette(self) -> float:
        """Return the mean of Re Tr P / 3 over all plaquettes P."""
        return self._traces() / (3 * self._sites.volume * math.comb(self._sites.axes, 2))

    def force(self, beta: float) -> Array:
        """Return the rate of change of each link's momentum under Wilson's action."""
        beta = arguments.finite(beta, "beta")
        for domain in self._decomposition.domains.values():
            domain.momenta().assign(0)
        self._kick(beta, 1)
        return self._momenta()

    def _shaped(self, given: ArrayLike, what: str) -> Array:
        found, sites = arguments.matrices(given, what), self._sites
        own = sum(domain.count for domain in self._decomposition.domains.values())
        if found.shape[1] != sites.axes or len(found) not in (sites.volume, own):
            raise ValueError(f"{what} must have the shape {(sites.volume, sites.axes, 3, 3)}, not {found.shape}")
        return found

    def _changed(self) -> None:
        self._stale = True
        self._known: float | None = None

    def _traces(self) -> float:
        """The sum of Re Tr P."""
        if self._known is None:
            if self._stale:
                self._decomposition.exchange()
                self._stale = False
            self._known = self._decomposition.total("plaquette")
        return self._known

    def _draw(self, kernel: str, trajectory: int) -> None:
        if not self._keyed:
            for domain in self._decomposition.domains.values():
                domain.set_keys(self._sites.keys(domain.block.sites))
            self._keyed = True
        self._decomposition.dispatch(kernel, key=np.array([self._seed, trajectory], "<u8").view("<u4"))

    def _momenta(self) -> Array:
        return arguments.from_parts(self._decomposition.read(Domain.momenta))

    def _set_momenta(self, momenta: ArrayLike) -> None:
        self._decomposition.write(Domain.momenta, arguments.to_parts(self._shaped(momenta, "the momenta")))

    def _kick(self, beta: float, step: float) -> None:
        self._decomposition.kick(-beta / 3 * step, self._stale)
        self._stale = False

    def _drift(self, step: float) -> None:
        self._changed()
        self._decomposition.dispatch("drift", step=step)

    def _move(self, beta: float, length: float, steps: int, integrator: str) -> None:
        (first, *kicks), step = INTEGRATORS[integrator], length / steps
        self._kick(beta, first * step)
        for left in reversed(range(steps * len(kicks))):
            self._drift(step / len(kicks))
            # A step's last kick is joined with the next one's first.
            kick = kicks[-1 - left % len(kicks)] + first * (left > 0 and left % len(kicks) == 0)
            self._kick(beta, kick * step)

    def _integrate(self, beta: float, length: float, steps: int, integrator: str, reunitarize: bool = False) -> float:
        """Move the links and the momenta, and give the change in the energy."""
        traces, kinetic = self._traces(), self._decomposition.total("kinetic")
        motion = beta, length, steps, integrator
        self._decomposition.replay(motion, lambda: self._move(*motion))
        self._changed()
        if reunitarize:
            self._decomposition.dispatch("reunitarize")
        return (self._decomposition.total("kinetic") - kinetic) - beta / 3 * (self._traces() - traces)


def dynamics(beta: float, length: float, steps: int, integrator: str) -> tuple[float, float, int, str]:
    """The arguments of `GaugeField._integrate`, checked."""
    numbers = arguments.finite(beta, "beta"), arguments.finite(length, "length"), arguments.whole(steps, "steps", 1)
    return *numbers, arguments.one_of(integrator, "the integrator", INTEGRATORS)


def _close(domains: list[Domain]) -> None:
    """A pool's members refer to one another, so they would wait for the collector."""
    for domain in domains:
        domain.close()
