"""Single steps on host arrays. Each copies its fields to the device, and its result back."""

from __future__ import annotations

from typing import Unpack

from numpy.typing import ArrayLike

from loomc.lib.lattice import _arguments as arguments
from loomc.lib.lattice._decomposition import Devices
from loomc.lib.lattice._field import GaugeField, Placement, dynamics
from loomc.lib.lattice._numbering import Array, Dims


def _field(links: ArrayLike, dims: Dims | None, options: Placement) -> GaugeField:
    return GaugeField(arguments.matrices(links, "the links"), dims, **options)


def _in_a_row(shaped: Array) -> Dims:
    """A lattice for the steps that take no neighbours."""
    return len(shaped), *[1] * (shaped.shape[1] - 1)


def plaquette(links: ArrayLike, dims: Dims | None = None, **options: Unpack[Placement]) -> float:
    """The mean of Re Tr P / 3, for links of the shape (volume, 4, 3, 3). Give `dims` or `neighbors`."""
    with _field(links, dims, options) as field:
        return field.plaquette()


def force(links: ArrayLike, beta: float, dims: Dims | None = None, **options: Unpack[Placement]) -> Array:
    """Return the force F on each link, which is traceless and anti-Hermitian.

    Turning each link U into exp(X) U, for a small X, changes Wilson's action by the sum of Tr X F.
    """
    with _field(links, dims, options) as field:
        return field.force(beta)


def kinetic_energy(momenta: ArrayLike, *, precision: str = "f64", device: Devices = None) -> float:
    """The sum of -Tr P P / 2, for traceless anti-Hermitian momenta."""
    given = arguments.matrices(momenta, "the momenta")
    with GaugeField("cold", _in_a_row(given), precision=precision, device=device) as field:
        field._set_momenta(given)
        return field._decomposition.total("kinetic")


def update_links(
    links: ArrayLike, momenta: ArrayLike, step: float, *, precision: str = "f64", device: Devices = None
) -> Array:
    """Return each link U as exp(step P) U, where P is its momentum."""
    given = arguments.matrices(links, "the links")
    with GaugeField(given, _in_a_row(given), precision=precision, device=device) as field:
        field._set_momenta(momenta)
        field._drift(arguments.finite(step, "the step"))
        return field.numpy()


def update_momenta(
    links: ArrayLike,
    momenta: ArrayLike,
    beta: float,
    step: float,
    dims: Dims | None = None,
    **options: Unpack[Placement],
) -> Array:
    """Return each momentum P as P + step F, where F is the force on its link."""
    with _field(links, dims, options) as field:
        field._set_momenta(momenta)
        field._kick(arguments.finite(beta, "beta"), arguments.finite(step, "the step"))
        return field._momenta()


def integrate(
    links: ArrayLike,
    momenta: ArrayLike,
    beta: float,
    dims: Dims | None = None,
    *,
    length: float = 1.0,
    steps: int = 20,
    integrator: str = "omelyan",
    **options: Unpack[Placement],
) -> tuple[Array, Array, float]:
    """Integrate one trajectory, and return the links and the momenta at its end, and its change in energy."""
    checked = dynamics(beta, length, steps, integrator)
    with _field(links, dims, options) as field:
        field._set_momenta(momenta)
        delta_h = field._integrate(*checked)
        return field.numpy(), field._momenta(), delta_h
