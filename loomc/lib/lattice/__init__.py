"""SU(3) gauge fields on a lattice in any site ordering. `docs/guides/lattice.md` describes them."""

from loomc.lib.lattice._field import GaugeField
from loomc.lib.lattice._functions import force, integrate, kinetic_energy, plaquette, update_links, update_momenta
from loomc.lib.lattice._hmc import HMC, Trajectory
from loomc.lib.lattice._nersc import Configuration, read_nersc, write_nersc
from loomc.lib.lattice._statistics import Estimate, estimate
from loomc.lib.lattice._tables import TableError, neighbor_table, site_coordinates, validate_table

__all__ = [
    "HMC",
    "Configuration",
    "Estimate",
    "GaugeField",
    "TableError",
    "Trajectory",
    "estimate",
    "force",
    "integrate",
    "kinetic_energy",
    "neighbor_table",
    "plaquette",
    "read_nersc",
    "site_coordinates",
    "update_links",
    "update_momenta",
    "validate_table",
    "write_nersc",
]
