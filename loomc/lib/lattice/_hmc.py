"""Hybrid Monte Carlo for Wilson's action, without quarks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from loomc.lib.lattice import _arguments as arguments
from loomc.lib.lattice._field import GaugeField, Placement, dynamics
from loomc.lib.lattice._numbering import Dims


class Trajectory(NamedTuple):
    """The outcome of one trajectory: whether it was accepted, its change in energy, and the plaquette after it."""

    accepted: bool
    delta_h: float
    #: Of the links that the chain has after it.
    plaquette: float


class HMC(GaugeField):
    """A gauge field that evolves by Hybrid Monte Carlo, under Wilson's action.

    `beta`, `length`, `steps` and `integrator` may be changed at any time. The random numbers depend only on the seed,
    the count of trajectories and the sites' coordinates.
    """

    def __init__(
        self,
        links: ArrayLike | str,
        beta: float,
        dims: Dims | None = None,
        *,
        length: float = 1.0,
        steps: int = 20,
        integrator: str = "omelyan",
        seed: int = 0,
        trajectories: int = 0,
        **options: Unpack[Placement],
    ) -> None:
        self.beta, self.length, self.steps, self.integrator = dynamics(beta, length, steps, integrator)
        self._trajectories = arguments.whole(trajectories, "trajectories")
        super().__init__(links, dims, seed=seed, **options)

    @property
    def trajectories(self) -> int:
        """The number of trajectories that the chain has made, accepted or not."""
        return self._trajectories

    def assign(self, links: ArrayLike) -> None:
        """Replace the links with those of the whole lattice, or of `sites`. They must be in SU(3)."""
        arguments.check_group(self._shaped(links, "the links"))
        super().assign(links)

    def state(self) -> dict[str, Any]:
        """Return a dict of arrays, numbers and strings, from which `HMC(**state)` continues as this chain would."""
        return {"links": self.numpy(), **self._sites.arguments(), "precision": self._precision, **self._parameters()}

    def prepare_restore(self, state: dict[str, Any]) -> Callable[[], None]:
        """Check a `state` of the same lattice, and return a function that makes this chain continue from it.

        Nothing changes until that function is called, so several things can be restored together or not at all.
        """
        own = {**self._sites.arguments(), "precision": self._precision}
        for key in sorted((own.keys() | state.keys()) - self._parameters().keys() - {"links"}):
            if not np.array_equal(np.asarray(own.get(key)), np.asarray(state.get(key))):
                raise ValueError(f"the chain differs from the checkpoint's in its {key}")
        motion = dynamics(state["beta"], state["length"], state["steps"], state["integrator"])
        counts = arguments.whole(state["seed"], "the seed"), arguments.whole(state["trajectories"], "trajectories")
        arguments.check_group(self._shaped(state["links"], "the links"))

        def restore() -> None:
            GaugeField.assign(self, state["links"])
            self.beta, self.length, self.steps, self.integrator = motion
            self._seed, self._trajectories = counts

        return restore

    def _parameters(self) -> dict[str, Any]:
        beta, length, steps, integrator = dynamics(self.beta, self.length, self.steps, self.integrator)
        motion = {"beta": beta, "length": length, "steps": steps, "integrator": integrator}
        return {**motion, "seed": self._seed, "trajectories": self._trajectories}

    def trajectory(self, *, metropolis: bool = True) -> Trajectory:
        """Draw momenta, integrate, and accept or reject. Without `metropolis` it accepts, which is for thermalising."""
        self._decomposition.agree("their parameters", (self._parameters(), metropolis))
        checked, before = dynamics(self.beta, self.length, self.steps, self.integrator), self._traces()
        domains, number, accepted = self._decomposition.domains.values(), self._trajectories, False
        for domain in domains:
            domain.spare().assign(domain.links())
        try:
            self._draw("refresh", number)
            delta_h = self._integrate(*checked, reunitarize=True)
            if not math.isfinite(delta_h):
                raise FloatingPointError(f"delta H is {delta_h} in trajectory {number}: take more steps")
            accepted = not metropolis or delta_h <= 0 or self._chance(number) < math.exp(-delta_h)
            self._trajectories = number + 1
        finally:
            # An error or Ctrl-C leaves the chain as it was before the trajectory.
            if not accepted or self._trajectories == number:
                self._changed()
                for domain in domains:
                    domain.links().assign(domain.spare())
                self._known = before
        return Trajectory(accepted, delta_h, self.plaquette())

    def run(self, count: int, *, metropolis: bool = True) -> np.recarray[Any, Any]:
        """Make `count` trajectories, and return a record for each, with the fields of `Trajectory`."""
        made = [self.trajectory(metropolis=metropolis) for _ in range(arguments.whole(count, "the count"))]
        return np.array(made, list(zip(Trajectory._fields, (bool, float, float), strict=True))).view(np.recarray)

    def _chance(self, trajectory: int) -> float:
        """NumPy promises that the raw words of a bit generator never change."""
        return (int(np.random.Philox(key=self._seed, counter=trajectory).random_raw()) >> 11) / (1 << 53)
