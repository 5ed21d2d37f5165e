"""Moves clusters of stars with a Barnes-Hut octree that the device builds at each step, and compares all pairs."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import check, command_line, milliseconds, new_figure, run, save

import loomc
from loomc import Array, f32, i32, u32, vec4f
from loomc.lib import ops

LEVELS = 11  # The root, and one for each of a Morton code's 10 bits an axis.
LEAF = 32  # A cell with more bodies is split.
ANGLE = 0.5  # A cell that looks smaller than this pulls as one body.
SOFTENING, STEP = 0.01, 0.001
BATCH = 16384  # Sources in one launch of all_pairs: lavapipe cuts long loops short.
Rows = Array[vec4f]  # One for each body: a position and a mass, a speed, or what `pull` gives.


class Cell(NamedTuple):
    centre: vec4f  # Like a body: a position, then a mass.
    width: f32
    child: i32  # The first, or 0 in a leaf.
    after: i32  # Where a walk goes once it is done with this cell: a sibling, or the parent's `after`. 0 ends it.
    first: i32  # Its run of the sorted bodies.
    end: i32


def pull(source, body):
    """The acceleration, then the depth of the potential."""
    apart = source.xyz - body.xyz
    inverse = loomc.inverse_sqrt(apart @ apart + SOFTENING**2)
    return vec4f(apart * (inverse * inverse), 1) * (source.w * inverse)


@loomc.jit
def all_pairs(bodies: Rows, field: Rows, first: i32):
    i = loomc.global_id().x
    if i < len(bodies):
        body, total = bodies[i], vec4f(0)
        for j in range(first, min(first + BATCH, len(bodies))):
            total += pull(bodies[j], body)
        field[i] = field[i] + total if first > 0 else total


@loomc.jit
def encode(bodies: Rows, reach: Array[i32], codes: Array[u32]):
    i = loomc.global_id().x
    if i < len(bodies):
        codes[i] = loomc.morton_encode(loomc.vec3u(loomc.clamp((bodies[i].xyz / reach[0] + 1) * 512, 0, 1023)))


@loomc.jit
def plant(bodies: Rows, order: Array[u32], ordered: Rows, reach: Array[i32], cells: Array[Cell], counts: Array[i32]):
    i = loomc.global_id().x
    if i < len(bodies):
        ordered[i] = bodies[order[i]]
    if i < LEVELS:
        counts[i] = 1 if i == 0 else 0
    if i == 0:
        cells[0] = Cell(vec4f(0), 2.0 * reach[0], 0, 0, 0, len(bodies))


@loomc.jit
def split(codes: Array[u32], order: Array[u32], cells: Array[Cell], counts: Array[i32], level: i32):
    """Each level has an equal part of `cells`, and `counts` says how much of it is in use."""
    i, room = loomc.global_id().x, len(cells) // LEVELS
    at = level * room + i
    if i < counts[level] and cells[at].end - cells[at].first > LEAF:
        first, end, child, shift = cells[at].first, cells[at].end, cells[at].after, u32(27 - 3 * level)
        while end > first:  # Each octant that has bodies, from the last, by bisection.
            low, high = first, end - 1
            while low < high:
                middle = (low + high) // 2
                same = codes[order[middle]] >> shift == codes[order[high]] >> shift
                low, high = (low, middle) if same else (middle + 1, high)
            new = (level + 1) * room + loomc.atomic_add(counts[level + 1], 1)
            cells[new] = Cell(vec4f(0), cells[at].width / 2, 0, child, low, end)
            child, end = new, low
        cells[at].child = child


@loomc.jit
def weigh(ordered: Rows, cells: Array[Cell], counts: Array[i32], level: i32):
    """A leaf sums its bodies, and any other cell its children."""
    i, total = loomc.global_id().x, vec4f(0)
    if i < counts[level]:
        at = level * (len(cells) // LEVELS) + i
        cell = cells[at]
        for j in range(cell.first, cell.end if cell.child == 0 else cell.first):
            total += vec4f(ordered[j].xyz, 1) * ordered[j].w
        part = cell.child if cell.child else cell.after
        while part != cell.after:
            total += vec4f(cells[part].centre.xyz, 1) * cells[part].centre.w
            part = cells[part].after
        cells[at].centre = vec4f(total.xyz / total.w, total.w)


@loomc.jit
def walk(ordered: Rows, order: Array[u32], cells: Array[Cell], field: Rows, pulls: Array[u32]):
    i, total, count = loomc.global_id().x, vec4f(0), 0
    if i < len(ordered):
        body, at = ordered[i], cells[0].child
        while at:
            cell = cells[at]
            if cell.width < ANGLE * loomc.distance(cell.centre.xyz, body.xyz):
                total, count, at = total + pull(cell.centre, body), count + 1, cell.after
            elif cell.child:
                at = cell.child
            else:
                for j in range(cell.first, cell.end):
                    total += pull(ordered[j], body)
                count, at = count + cell.end - cell.first, cell.after
        field[order[i]], pulls[i] = total, u32(count)


@loomc.jit
def advance(bodies: Rows, speeds: Rows, field: Rows, reach: Array[i32], kick: f32, drift: f32):
    """Part of a leapfrog step. The root cell, from -reach to reach, grows to hold every body."""
    i = loomc.global_id().x
    if i < len(bodies):
        speeds[i] += vec4f(field[i].xyz * kick, 0)
        bodies[i] += speeds[i] * drift
        far = abs(bodies[i])
        loomc.atomic_max(reach[0], i32(max(far.x, far.y, far.z)) + 1)


def clusters(count: int) -> np.ndarray:
    """The bodies and the speeds of six Plummer spheres, cut off at ten radii, with a mass of 1 in all."""
    rng, (bodies, speeds) = np.random.default_rng(0), np.zeros((2, count, 4), np.float32)
    centres, radii, which = rng.uniform(-1, 1, (6, 3)), rng.uniform(0.03, 0.12, (6, 1)), np.arange(count) % 6
    out = (rng.uniform(1e-9, 0.985, (count, 1)) ** (-2 / 3) - 1) ** -0.5
    ways = rng.standard_normal((count, 3))
    bodies[:, :3] = centres[which] + radii[which] * out * ways / np.linalg.norm(ways, axis=1, keepdims=True)
    bodies[:, 3] = 1 / count
    speeds[:, :3] = rng.standard_normal((count, 3)) / np.sqrt(36 * radii[which] * np.hypot(1, out))
    return bodies, speeds


def draw(places: np.ndarray, levels: list[np.ndarray], reach: int, output: Path) -> None:
    """A level is a point in each of its cells."""
    figure, plane = new_figure(7, 7), np.median(places[::6, 2])
    axes = figure.subplots(subplot_kw={"aspect": 1, "title": "The bodies, and the cells in a plane through a cluster"})
    axes.plot(*places[:30_000, :2].T, "k.", markersize=1.5, markeredgewidth=0)
    outline = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0], [np.nan, np.nan]])
    for level, points in enumerate(levels):
        width = 2 * reach / 2**level
        corners = (points + reach) // width * width - reach
        cut = corners[(corners[:, 2] <= plane) & (plane < corners[:, 2] + width), None, :2]
        axes.plot(*(cut + width * outline).reshape(-1, 2).T, "C1", linewidth=0.3)
    save(figure, output)


def simulate(device: loomc.Device, count: int, steps: int, output: Path) -> None:
    bodies, speeds = map(device.array, clusters(count))
    ordered, field, plain = (device.zeros((count, 4)) for _ in range(3))
    codes, order, pulls = (device.empty(count, u32) for _ in range(3))
    room = 8 * count // LEAF  # No level can have more cells.
    cells = device.zeros(LEVELS * room, walk.compile()["walk"].dtype("cells"))
    counts, reach = device.zeros(LEVELS, i32), device.zeros(1, i32)

    def build() -> None:
        encode(bodies, reach, codes, threads=count)
        plant(bodies, ops.argsort(codes, out=order), ordered, reach, cells, counts, threads=count)
        for level in range(LEVELS - 1):
            split(codes, order, cells, counts, level, threads=min(8**level, room))
        for level in reversed(range(LEVELS)):
            weigh(ordered, cells, counts, level, threads=min(8**level, room))

    def forces() -> None:
        walk(ordered, order, cells, field, pulls, threads=count)

    def energy() -> float:
        potential = field.numpy()[:, 3] - 1 / count / SOFTENING  # Without each body's own.
        return np.mean((speeds.numpy() ** 2).sum(1) - potential, dtype=float) / 2

    def step(time: float) -> None:
        advance(bodies, speeds, field, reach, time / 2, time, threads=count)
        build()
        forces()
        advance(bodies, speeds, field, reach, time / 2, 0, threads=count)

    step(0)
    before = energy()
    for _ in range(steps):
        step(STEP)

    building, walking = milliseconds(build), milliseconds(forces)
    pairing = milliseconds(lambda: [all_pairs(bodies, plain, at, threads=count) for at in range(0, count, BATCH)])
    print(f"{count:,} bodies after {steps} steps, on {device.name}")
    print(f"all pairs {pairing:9.2f} ms {count:9,} pulls on a body")
    print(f"octree    {building + walking:9.2f} ms {pulls.numpy().mean():9,.0f} pulls on a body")
    print(f"the octree is {pairing / (building + walking):.2f} times as fast, with {building:.2f} ms to build it")
    depth, used = np.count_nonzero(counts.numpy()) - 1, counts.numpy().sum()
    filled = len(np.unique(codes.numpy() >> 30 - 3 * depth))
    print(f"it has {used:,} cells; a flat grid as fine has {8**depth:,}, and {filled:,} of those hold a body")

    places, found, expected = bodies.numpy()[:, :3].astype(float), field.numpy()[:, :3], plain.numpy()[:, :3]
    sample, typical = np.linspace(0, count - 1, 16, dtype=int), np.linalg.norm(expected, axis=1).mean()
    exact = [(((d := places - places[i]) ** 2).sum(1) + SOFTENING**2) ** -1.5 @ d / count for i in sample]
    errors = np.linalg.norm(found - expected, axis=1) / typical
    check("the worst error of all pairs against NumPy", abs(expected[sample] - exact).max() / typical, 1e-3)
    check("the octree's mean error against all pairs", errors.mean(), 0.01)
    check("its worst error", errors.max(), 0.1)
    check("the change in energy", abs(energy() / before - 1), 1e-3)

    members = ordered.numpy()[cells.numpy()["first"].reshape(LEVELS, room), :3]
    draw(places, [each[:n] for each, n in zip(members, counts.numpy(), strict=True)], reach.numpy()[0], output)


def main() -> None:
    small = "600 bodies, not 262,144 on a GPU or 8,192 on a CPU"
    options, device = command_line(__doc__, small=small, picture="octree_nbody.png").parse_args(), loomc.device()
    count, steps = (600, 3) if options.small else (1 << 18 if device.is_gpu else 1 << 13, 20)
    simulate(device, count, steps, options.output)


if __name__ == "__main__":
    run(main)
