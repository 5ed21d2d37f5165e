"""Finds the stiffness of each spring in a chain from where its masses are after 100 time steps."""

from collections.abc import Callable
from typing import Any

import numpy as np
from common import check, command_line, run

import loomc
from loomc import Array, DeviceArray, f32

STEPS, DT = 100, 0.005


def tension(stiffness, stretch):
    """The springs harden as they stretch."""
    return stiffness * (stretch + stretch**3)


@loomc.jit
def step(k: Array[f32], x: Array[f32], v: Array[f32], next_x: Array[f32], next_v: Array[f32]):
    """Spring i joins mass i to the one before it, or to a wall. The last mass is free."""
    i = loomc.global_id().x
    force = -tension(k[i], x[i] - (x[i - 1] if i > 0 else 0.0))
    if i + 1 < len(x):
        force += tension(k[i + 1], x[i + 1] - x[i])
    next_v[i] = v[i] + DT * force
    next_x[i] = x[i] + DT * (v[i] + DT * force)


def simulate(k: DeviceArray, x: DeviceArray) -> DeviceArray:
    v = x.device.zeros(x.shape)
    for _ in range(STEPS):
        following = x.device.empty(x.shape), x.device.empty(x.shape)
        step(k, x, v, *following, threads=len(x))
        x, v = following
    return x


def step_on_host(xp: Any, k: Any, x: Any, v: Any) -> tuple[Any, Any]:
    """`xp` is NumPy, or a library like it."""
    v = v + DT * xp.diff(tension(k, xp.diff(x, prepend=0.0)), append=0.0)
    return x + DT * v, v


def simulate_on_host(k: np.ndarray, x: np.ndarray) -> np.ndarray:
    state = x.astype(np.float64), np.zeros(len(x))
    for _ in range(STEPS):
        state = step_on_host(np, k, *state)
    return state[0]


def problem(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The true stiffnesses, and where the masses start and end."""
    truth = np.random.default_rng(0).uniform(0.7, 1.3, count)
    start = (0.3 * (-1) ** np.arange(count)).astype(np.float32)
    return truth, start, simulate_on_host(truth, start).astype(np.float32)


def gradient_graph(k: DeviceArray, start: DeviceArray, end: DeviceArray, gradient: DeviceArray) -> Callable[[], None]:
    """Record the simulation and its backward pass once, so that each later gradient is one submission."""

    def work() -> None:
        with loomc.Tape() as tape:
            loss = ((simulate(k, start) - end) ** 2).sum()
        tape.backward(loss, inputs=[k])
        gradient.assign(tape.grad(k))

    return k.device.record(work).replay


def main() -> None:
    small = command_line(__doc__, small="use a short chain").parse_args().small
    device, count = loomc.device(), 8 if small else 10_000
    print(f"device: {device.name}")
    truth, start, end = problem(count)
    k, gradient = device.array(np.ones(count, np.float32)), device.empty(count)
    find_gradient = gradient_graph(k, device.array(start), device.array(end), gradient)

    find_gradient()
    direction = truth - 1
    higher, lower = (((simulate_on_host(1 + by * direction, start) - end) ** 2).sum() for by in (1e-6, -1e-6))
    error = abs(gradient.numpy() @ direction / ((higher - lower) / 2e-6) - 1)
    check("the error of the first gradient, beside NumPy's differences", error, 1e-3)

    momentum = device.zeros(count)
    for _ in range(80):
        find_gradient()
        momentum.assign(0.8 * momentum + gradient)
        k -= 30 * momentum
    check("the root mean square error of the stiffnesses", float(np.sqrt(np.mean((k.numpy() - truth) ** 2))), 0.03)


if __name__ == "__main__":
    run(main)
