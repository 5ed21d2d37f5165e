"""Smoothed-particle hydrodynamics: a block of water collapses in a box.

Each particle finds its neighbours through a spatial hash, which every step builds again with one atomic exchange for
each particle. The first step is checked against all pairs in NumPy.
"""

import math
from typing import NamedTuple

import numpy as np
from common import check, command_line, milliseconds, run

import loomc
from loomc import Array, f32, i32, vec3f

#: Lengths are in units of the smoothing radius, which is also the side of a cell.
SPACING, STIFFNESS, VISCOSITY, GRAVITY, DT = 0.5, 400.0, 2.0, 1.0, 0.01
MASS = SPACING**3
POLY6, SPIKY = 315 / (64 * math.pi), 45 / math.pi


class Grid(NamedTuple):
    """A linked list of particles for each bucket. It counts from 1, so that 0 ends a list."""

    positions: Array[vec3f]
    heads: Array[i32]
    links: Array[i32]

    def cell(self, i):
        return loomc.vec3i(loomc.floor(self.positions[i]))

    def bucket(self, cell):
        return (cell.x * 73856093 ^ cell.y * 19349663 ^ cell.z * 83492791) % len(self.heads)

    def for_neighbours(self, i, visit):
        for k in range(27):
            cell = self.cell(i) + loomc.vec3i(k % 3, k // 3 % 3, k // 9) - 1
            link = self.heads[self.bucket(cell)]
            while link:
                j, link = link - 1, self.links[link - 1]
                offset = self.positions[i] - self.positions[j]
                # Two cells may share a bucket, and a particle must count only once.
                if all(self.cell(j) == cell) and offset @ offset < 1:
                    visit(j, offset)


@loomc.jit
def insert(grid: Grid):
    i = loomc.global_id().x
    grid.links[i] = loomc.atomic_exchange(grid.heads[grid.bucket(grid.cell(i))], i + 1)


@loomc.jit
def find_densities(grid: Grid, densities: Array[f32]):
    i, total = loomc.global_id().x, [0.0]

    def add(j, offset):
        total[0] += MASS * POLY6 * (1 - offset @ offset) ** 3

    grid.for_neighbours(i, add)
    densities[i] = total[0]


def pressure(density):
    return STIFFNESS * np.maximum(density - 1, 0)


@loomc.jit
def find_accelerations(grid: Grid, densities: Array[f32], velocities: Array[vec3f], accelerations: Array[vec3f]):
    i, force = loomc.global_id().x, [vec3f(0)]

    def add(j, offset):
        r = loomc.length(offset)
        push = (pressure(densities[i]) + pressure(densities[j])) / 2 * (1 - r) * offset / max(r, 1e-6)
        force[0] += MASS * SPIKY * (1 - r) / densities[j] * (push + VISCOSITY * (velocities[j] - velocities[i]))

    grid.for_neighbours(i, add)
    accelerations[i] = force[0] / densities[i] - vec3f(0, 0, GRAVITY)


@loomc.jit
def advance(positions: Array[vec3f], velocities: Array[vec3f], accelerations: Array[vec3f], box: f32):
    i = loomc.global_id().x
    free = positions[i] + DT * (velocities[i] + DT * accelerations[i])
    velocities[i] = (loomc.clamp(free, 0, box) - positions[i]) / DT
    positions[i] = loomc.clamp(free, 0, box)


def all_pairs(x: np.ndarray, v: np.ndarray, chosen: np.ndarray, densities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The densities and the accelerations of some particles, the latter given every density."""
    offsets = x[chosen, None] - x
    r = np.linalg.norm(offsets, axis=2, keepdims=True)
    near, own = np.maximum(1 - r, 0), densities[chosen, None]
    push = (pressure(own) + pressure(densities))[..., None] / 2 * near * offsets / np.maximum(r, 1e-6)
    force = MASS * SPIKY * near / densities[:, None] * (push + VISCOSITY * (v - v[chosen, None]))
    return (MASS * POLY6 * np.maximum(1 - r**2, 0) ** 3).sum((1, 2)), force.sum(1) / own - [0, 0, GRAVITY]


def main() -> None:
    small = command_line(__doc__, small="512 particles and 50 steps, in place of 32,768 and 500").parse_args().small
    side, steps = (8, 50) if small else (32, 500)
    count, rng, device = side**3, np.random.default_rng(0), loomc.device()
    x = (np.indices((side,) * 3).reshape(3, -1).T + rng.uniform(0.3, 0.7, (count, 3))) * SPACING
    v = rng.normal(0, 0.1, (count, 3))
    # On the device, a vec3f takes the room of four numbers.
    positions, velocities, accelerations = (
        device.array(np.pad(each, ((0, 0), (0, 1))).astype("f4")) for each in (x, v, v)
    )
    grid = Grid(positions, device.zeros(2 * count, np.int32), device.zeros(count, np.int32))
    densities, empty = device.zeros(count, np.float32), device.zeros(2 * count, np.int32)

    def step() -> None:
        grid.heads.assign(empty)
        insert(grid, threads=count)
        find_densities(grid, densities, threads=count)
        find_accelerations(grid, densities, velocities, accelerations, threads=count)
        advance(positions, velocities, accelerations, 2 * side * SPACING, threads=count)

    step()
    chosen = rng.choice(count, 64)
    expected = all_pairs(x, v, chosen, densities.numpy().astype(float))
    for name, found, wanted in zip(("density", "acceleration"), (densities, accelerations), expected, strict=True):
        error = found.numpy()[chosen].reshape(64, -1)[:, :3] - wanted.reshape(64, -1)
        check(f"the error in the {name}", abs(error).max() / abs(wanted).max(), 1e-3)
    for _ in range(steps):
        step()
    print(f"the mean height has gone from {x[:, 2].mean():.2f} to {positions.numpy()[:, 2].mean():.2f}")
    print(f"a step of {count:,} particles takes {milliseconds(step):.2f} ms")


if __name__ == "__main__":
    run(main)
