"""Renders the Mandelbrot set coarsely, then finely only where that was not enough, and compares every pixel."""

import numpy as np
from common import check, command_line, milliseconds, new_figure, run, save

import loomc
from loomc import Array, f32, i32, vec3f
from loomc.runtime import Pool

VIEWS = {"the whole set": (-0.75, 0, 3.6), "a detail": (-0.745, 0.113, 0.02)}  # The centre and the width.
LIMIT = 500  # Iterations.
TILE = 4  # The coarse pass has a sample at each corner of each square of this side.
VISIBLE = 2 / 255  # A difference in shade, which runs from 0 to 1.
GROUP = 256


def shade(column, row, view):
    """A view is the first pixel's place, then a pixel's size. With fma written out, every kernel rounds alike."""
    a, b = loomc.fma(f32(column), view.z, view.x), loomc.fma(f32(row), view.z, view.y)
    x, y = a, b
    for n in range(LIMIT):
        x, y = loomc.fma(x, x, loomc.fma(-y, y, a)), loomc.fma(x + x, y, b)
        size = loomc.fma(x, x, y * y)
        if size > 256:
            return loomc.sqrt(max(n + 4 - loomc.log2(loomc.log2(size)), 0) / LIMIT)
    return 1.0


@loomc.jit(workgroup=(16, 16))
def render(globals: Array[f32], view: vec3f, columns: i32, rows: i32, every: i32):
    x, y = loomc.global_id().x, loomc.global_id().y
    if x < columns and y < rows:
        globals[y * columns + x] = shade(x * every, y * every, view)


@loomc.jit(workgroup=(16, 16))
def judge(globals: Array[f32], columns: i32, rows: i32):
    """After the samples goes the mask: 1 for a tile near which one is visibly off the line between its neighbours."""
    x, y, bend = loomc.global_id().x, loomc.global_id().y, 0.0
    if x < columns and y < rows:
        for corner in range(4):
            at = loomc.clamp(y + corner // 2, 1, rows - 2) * columns + loomc.clamp(x + corner % 2, 1, columns - 2)
            for step in (1, columns):
                bend = max(bend, abs(globals[at] - (globals[at - step] + globals[at + step]) / 2))
        globals[(rows + y) * columns + x] = f32(bend > VISIBLE)


@loomc.jit(workgroup=(16, 16))
def enlarge(globals: Array[f32], registers: Array[i32], control: Array[i32], heap: Array[f32], columns: i32, rows: i32):
    """Interpolates the picture into the heap, lists the masked tiles, and sizes the dispatch that refines them."""
    x, y, width = loomc.global_id().x, loomc.global_id().y, (columns - 1) * TILE
    if x < width and y < (rows - 1) * TILE:
        at, across, down = y // TILE * columns + x // TILE, x % TILE / TILE, y % TILE / TILE
        above = loomc.mix(globals[at], globals[at + 1], across)
        below = loomc.mix(globals[at + columns], globals[at + columns + 1], across)
        heap[y * width + x] = loomc.mix(above, below, down)
        if x % TILE == 0 and y % TILE == 0 and globals[rows * columns + at] > 0:
            place = loomc.atomic_add(control[3], 1)
            registers[place] = y * width + x
            if place % (GROUP // TILE**2) == 0:
                loomc.atomic_add(control[0], 1)


@loomc.jit(workgroup=GROUP)
def refine(registers: Array[i32], control: Array[i32], heap: Array[f32], view: vec3f, width: i32):
    place, within = loomc.global_id().x // TILE**2, loomc.global_id().x % TILE**2
    if place < control[3]:
        at = registers[place] + within // TILE * width + within % TILE
        heap[at] = shade(at % width, at // width, view)


def share_apart(found: np.ndarray, expected: np.ndarray) -> float:
    return np.mean(~(abs(found - expected) <= VISIBLE))


def in_numpy(c: np.ndarray) -> np.ndarray:
    z, shades = c, np.full(c.shape, np.nan)
    for n in range(LIMIT):
        z = np.where(np.isnan(shades), z * z + c, 0)
        out = abs(z) > 16
        shades[out] = np.sqrt(np.maximum(n + 4 - np.log2(np.log2(abs(z[out]) ** 2)), 0) / LIMIT)
    return np.nan_to_num(shades, nan=1)


def compare(pool: Pool, width: int, height: int, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The picture and its mask."""
    x, y, span = VIEWS[name]
    view = np.float32([x - span / 2, y - span / width * height / 2, span / width])
    columns, rows = width // TILE + 1, height // TILE + 1
    samples, device = columns * rows, loomc.device()

    plain = device.empty((height, width))
    plainly = milliseconds(lambda: render(plain, view, width, height, 1, threads=(width, height)), recorded=False)

    coarse, box = pool.boot(globals_size=2 * samples), pool.mailbox(slot_size=2 * samples, slots=1)
    coarse.dispatch(render, view, columns, rows, TILE, threads=(columns, rows))
    coarse.dispatch(judge, columns, rows, threads=(columns, rows))
    fine, picture = pool.boot(reg_size=samples // 32 + 1, globals_size=2 * samples), device.empty((height, width))
    fine.set_heap(picture)
    fine.dispatch(enlarge, columns, rows, threads=(width, height))
    fine.dispatch(refine, view, width, groups=fine.control[0:3])
    first, second = coarse.build(), fine.build()

    def frame() -> None:
        first.launch()
        box.send(coarse.globals)
        box.receive(fine.globals)
        fine.control.bits[0:4] = [0, 1, 1, 0]  # The groups of `refine`, then the tiles in its list.
        second.launch()

    time = milliseconds(frame, recorded=False)
    second.wait()
    shaded = samples + TILE**2 * int(fine.control.bits.numpy()[3])
    print(f"{name}:\n  every pixel    {plainly:9.3f} ms {plain.size:12,} pixels in 1 dispatch")
    print(f"  coarse to fine {time:9.3f} ms {shaded:12,} pixels in {len(first) + len(second)} dispatches")
    print(f"  it shades {shaded / plain.size:.0%} as many, and is {plainly / time:.2f} times as fast")

    # Near the set's edge the iteration is chaotic, and a filament can pass between samples, so some pixels differ.
    found, expected = picture.numpy(), plain.numpy()
    down, across = np.random.default_rng(0).integers((height, width), size=(1000, 2)).T
    exact = in_numpy(view[0] + across * view[2] + 1j * (view[1] + down * view[2]))
    check("  the share of plain pixels that look unlike NumPy's", share_apart(expected[down, across], exact), 0.1)
    check("  the share of its pixels that look unlike the plain ones", share_apart(found, expected), 0.002)
    return found, fine.globals[samples:].numpy().reshape(rows, columns)[:-1, :-1]


def main() -> None:
    small = "128 pixels wide, not 4,096 on a GPU or 1,024 on a CPU"
    options, device = command_line(__doc__, small=small, picture="coarse_to_fine.png").parse_args(), loomc.device()
    width = 128 if options.small else 4096 if device.is_gpu else 1024
    height, every, figure = width * 3 // 4, max(width // 1024, 1), new_figure(10, 8)
    print(f"{width} x {height} pixels, on {device.name}")
    with Pool(device) as pool:
        for name, (left, right) in zip(VIEWS, figure.subplots(len(VIEWS), 2), strict=True):
            picture, mask = compare(pool, width, height, name)
            left.imshow(picture[::every, ::every], "magma", origin="lower")
            right.imshow(mask, "gray_r", origin="lower")
            left.set(title=name.capitalize(), xticks=[], yticks=[])
            right.set(title="The tiles that were refined", xticks=[], yticks=[])
    save(figure, options.output)


if __name__ == "__main__":
    run(main)
