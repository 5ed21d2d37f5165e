"""Times the gradients of some kernels beside their forward runs, and the spring example beside `jax.jit`.

A gradient is all that `Tape.backward` does, by every float array: clearing the gradients, any run that measures a
stack, and the adjoints. The times are the host's, from an idle device to an idle device.
"""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from environment import default_device, sized_parser

import loomc
from loomc import Array, DeviceArray, f32, i32, vec4f
from loomc.lib import ops

sys.path.append(str(Path(__file__).parents[1] / "examples"))
greeks, springs, tiles = map(import_module, ("option_greeks", "spring_fit", "tile_kernels"))


@loomc.jit
def elementwise(a: Array[f32], b: Array[f32], y: Array[f32]):
    i = loomc.global_id().x
    y[i] = math.tanh(a[i]) * b[i]


@loomc.jit(workgroup=(32, 8))
def stencil(u: Array[f32, 2], y: Array[f32, 2]):
    j, i = loomc.global_id().x, loomc.global_id().y
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        y[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]


@loomc.jit
def recurrence(x: Array[f32], y: Array[f32], steps: i32):
    i = loomc.global_id().x
    state = x[i]
    for _ in range(steps):
        state += 0.01 * math.sin(state)
    y[i] = state


@loomc.jit
def nbody(bodies: Array[vec4f], potential: Array[f32]):
    i, total = loomc.global_id().x, 0.0
    for j in range(len(bodies)):
        apart = bodies[j].xyz - bodies[i].xyz
        total += bodies[j].w * loomc.rsqrt(loomc.dot(apart, apart) + 0.01)
    potential[i] = total


def problems(device: loomc.Device, small: bool) -> Iterator[tuple[str, Callable[[Any], object], DeviceArray]]:
    """Each has a name, what launches it given a way to make scalars, and its output."""
    seeds, side = itertools.count(), 512 if small else 8192

    def random(*shape: int) -> DeviceArray:
        return ops.random(shape, -2.0, 2.0, seed=next(seeds), device=device)

    a, b, y, count = random(side, side), random(side, side), device.zeros((side, side)), side * side
    flat, part = [each.reshape(-1) for each in (a, b, y)], count // 64
    yield "elementwise", lambda _: elementwise(*flat, threads=count), y
    yield "stencil", lambda _: stencil(a, y, threads=(side, side)), y
    yield "softmax on tiles", lambda _: tiles.softmax(a, y, N=side, W=128, groups=side), y
    x, out = random(part), device.zeros(part)
    yield "a loop of 100 steps", lambda _: recurrence(x, out, 100, threads=part), out

    def paths(scalar: Any) -> None:
        greeks.payoffs(out, **{name: scalar(each) for name, each in greeks.MARKET.items()}, steps=52, threads=part)

    yield "Monte Carlo", paths, out
    bodies, potential = random(2 * side, 4), device.zeros(2 * side)
    yield "n-body", lambda _: nbody(bodies, potential, threads=2 * side), potential
    n = side // 4
    left, right, product = random(n, n), random(n, n), device.zeros((n, n))
    sizes = {"M": 32, "N": 32, "K": 16, "W": 128, "groups": (n // 32, n // 32)}
    yield "product of tiles", lambda _: tiles.matmul(left, right, product, **sizes), product


def milliseconds(work: Callable[[], object], wait: Callable[[], object], budget: float) -> float:
    """The least of the runs that fit in a budget of seconds, after one that compiles."""
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < budget:
        start = perf_counter()
        work()
        wait()
        times.append(perf_counter() - start)
    return 1e3 * min(times[1:])


def springs_in_jax(start: np.ndarray, end: np.ndarray) -> Callable[[], Any]:
    jax, jnp = import_module("jax"), import_module("jax.numpy")

    def loss(k: Any) -> Any:
        def advance(state: Any, _: None) -> tuple[Any, None]:
            return springs.step_on_host(jnp, k, *state), None

        (x, _), _ = jax.lax.scan(advance, (jnp.asarray(start), jnp.zeros(len(start))), length=springs.STEPS)
        return ((x - end) ** 2).sum()

    gradient, k = jax.jit(jax.grad(loss)), jnp.ones(len(start))
    return lambda: gradient(k).block_until_ready()


def main() -> None:
    small, device = sized_parser(__doc__).parse_args().small, default_device()
    time = partial(milliseconds, wait=device.synchronize, budget=0.02 if small else 0.5)
    print(f"{device.name[:24]:24} {'forward ms':>11} {'gradient ms':>12} {'ratio':>6}")
    for name, launch, output in problems(device, small):
        forward = time(partial(launch, float))
        with loomc.Tape() as tape:
            launch(tape.scalar)
        backward = time(partial(tape.backward, output, ops.random(output.shape, seed=99, device=device), keep=True))
        print(f"{name:24} {forward:11.3f} {backward:12.3f} {backward / forward:6.1f}", flush=True)
        del tape

    _, start, end = springs.problem(count := 10_000)
    k, first, gradient = device.array(np.ones(count, np.float32)), device.array(start), device.empty(count)
    forward = time(device.record(lambda: springs.simulate(k, first)).replay)
    both = time(springs.gradient_graph(k, first, device.array(end), gradient))
    print(f"\n{count} springs, {springs.STEPS} steps: {forward:.2f} ms forward, and {both:.2f} ms with the gradient")
    if find_spec("jax"):
        theirs = springs_in_jax(start, end)
        np.testing.assert_allclose(gradient.numpy(), theirs(), atol=1e-5)
        peer = time(theirs)
        print(f"jax.jit on {theirs().device}: {peer:.2f} ms, so loomc takes {both / peer:.2f} times as long")


if __name__ == "__main__":
    main()
