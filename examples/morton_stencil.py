"""Times a diffusion stencil in Morton and Hilbert order against the same one in row-major order."""

from pathlib import Path

import numpy as np
from common import check, command_line, milliseconds, new_figure, run, save

import loomc
from loomc import Array, Const, f32, u32, vec2u

# In the second, only the threads follow the curve. In the third, the cells are also kept along it.
# The fourth is as the second, but on Hilbert's curve.
ORDERS = ROWS, THREADS, MEMORY, HILBERT = range(4)
NAMES = "row-major", "Morton threads", "Morton memory", "Hilbert threads"
RADII = 1, 4  # A step gives each cell the mean of a cross with arms of this length. The edges wrap around.
STEPS = 8
X, Y = 0x55555555, 0xAAAAAAAA  # Each axis's bits in a Morton code.


def neighbour(i, dx, dy, side, order):
    """Where the cell is kept that lies (dx, dy) from thread i's."""
    offset = vec2u(dx % side, dy % side)
    if order == MEMORY:
        # With the other axis's bits set, a carry runs across them, so a code moves without being decoded.
        step = loomc.morton_encode(offset)
        return (((i | Y) + (step & X)) & X | ((i | X) + (step & Y)) & Y) % (side * side)
    here = loomc.morton_decode2(i) if order == THREADS else vec2u(i % side, i // side)
    here = loomc.hilbert_decode2(i) if order == HILBERT else here
    there = (here + offset) % side
    return there.y * side + there.x


@loomc.jit(workgroup=512)
def diffuse(old: Array[f32], new: Array[f32], SIDE: Const, RADIUS: Const, ORDER: Const):
    i = u32(loomc.global_id().x)
    total = old[neighbour(i, 0, 0, SIDE, ORDER)]
    for d in range(1, RADIUS + 1):
        total += old[neighbour(i, d, 0, SIDE, ORDER)] + old[neighbour(i, -d, 0, SIDE, ORDER)]
        total += old[neighbour(i, 0, d, SIDE, ORDER)] + old[neighbour(i, 0, -d, SIDE, ORDER)]
    new[neighbour(i, 0, 0, SIDE, ORDER)] = total * (1 / (4 * RADIUS + 1))


@loomc.jit(workgroup=512)
def reorder(source: Array[f32], target: Array[f32], SIDE: Const, FROM: Const, TO: Const):
    i = u32(loomc.global_id().x)
    target[neighbour(i, 0, 0, SIDE, TO)] = source[neighbour(i, 0, 0, SIDE, FROM)]


def simulate(start: loomc.DeviceArray, radius: int, order: int) -> tuple[np.ndarray, float]:
    """The grid after STEPS, in rows, and the milliseconds of one step."""
    device, side = start.device, start.shape[0]
    first, *pair = (device.empty(start.shape) for _ in range(3))

    def steps() -> None:
        for step in range(STEPS):
            diffuse(pair[step % 2] if step else first, pair[1 - step % 2], side, radius, order, threads=start.size)

    if order == MEMORY:
        reorder(start, first, side, THREADS, MEMORY, threads=start.size)
    else:
        first.assign(start)
    time, result = milliseconds(steps) / STEPS, pair[STEPS % 2]
    if order == MEMORY:
        reorder(result, first, side, MEMORY, THREADS, threads=start.size)
    return (first if order == MEMORY else result).numpy(), time


def around_corner(start: np.ndarray, radius: int) -> np.ndarray:
    """NumPy's result for the cells from -16 to 15 on both axes. Each step uses up some of a margin."""
    near = np.arange(-16 - STEPS * radius, 16 + STEPS * radius) % len(start)
    patch = start[np.ix_(near, near)].astype(float)
    for _ in range(STEPS):
        cross = sum(np.roll(patch, d, axis) for d in range(-radius, radius + 1) for axis in (0, 1)) - patch
        patch = cross[radius:-radius, radius:-radius] / (4 * radius + 1)
    return patch


def compare(device: loomc.Device, side: int, output: Path) -> None:
    """The side is a power of two, from 32."""
    values = np.random.default_rng(0).random((side, side), np.float32)
    start, corner, errors = device.array(values), np.ix_(range(-16, 16), range(-16, 16)), []
    figure = new_figure(9, 4)
    curve, bars = figure.subplots(1, 2)
    print(f"{side} x {side} cells, on {device.name}")
    print("points  order            ms a step    GB/s  speed against rows")
    for radius in RADII:
        results, times = zip(*(simulate(start, radius, order) for order in ORDERS), strict=True)
        errors.append(abs(results[0][corner] - around_corner(values, radius)).max())
        for name, result, time in zip(NAMES, results, times, strict=True):
            errors.append(abs(result - results[0]).max())
            print(f"{4 * radius + 1:6}  {name:15} {time:10.4f} {8e-6 * side**2 / time:7.2f}  {times[0] / time:.2f}")
        bars.barh([f"{name}, {4 * radius + 1} points" for name in NAMES], times, color=["C7", "C0", "C1", "C2"])
    scratch = device.empty((side, side))
    time = milliseconds(lambda: reorder(start, scratch, side, THREADS, MEMORY, threads=start.size))
    print(f"putting the grid in Morton order takes {time:.4f} ms more, once")
    check(f"the worst error after {STEPS} steps, against NumPy or rows", np.max(errors), 1e-5)

    x, y = (sum((np.arange(256) >> 2 * bit + axis & 1) << bit for bit in range(4)) for axis in (0, 1))
    curve.plot(x, y, "C1.-")
    curve.set(aspect=1, ylim=(16, -1), title="The first 256 cells in Morton order")
    bars.set(xlabel="Milliseconds a step", ylim=bars.get_ylim()[::-1], title=f"{side} x {side} cells")
    save(figure, output)


def main() -> None:
    small = "64 cells a side, not 4,096 on a GPU or 512 on a CPU"
    options, device = command_line(__doc__, small=small, picture="morton_stencil.png").parse_args(), loomc.device()
    compare(device, 64 if options.small else 4096 if device.is_gpu else 512, options.output)


if __name__ == "__main__":
    run(main)
