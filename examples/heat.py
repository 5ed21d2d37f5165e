"""Lets heat spread through a plate until it settles, with array expressions on views and no kernel of its own."""

import numpy as np
from common import check, command_line, run

import loomc

TOLERANCE = 1e-3  # It has settled once no cell changes by more than this in STEPS.
STEPS = 50


def settle(u):
    """Step a grid whose edges are held fixed, and return the count of steps. It takes NumPy's arrays or loomc's."""
    for steps in range(STEPS, 1_000_000, STEPS):
        before = u.copy()
        for _ in range(STEPS):
            u[1:-1, 1:-1] = 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        if abs(u - before).max() < TOLERANCE:
            return steps
    raise ValueError("the plate does not settle")


def main() -> None:
    side = 17 if command_line(__doc__, small="17 cells a side, not 65").parse_args().small else 65
    expected = np.zeros((side, side), np.float32)
    expected[0] = 100
    plate = loomc.device().array(expected)
    steps = settle(plate)
    print(f"{side} x {side} cells settle in {steps} steps, on {plate.device.name}")
    check("the difference from NumPy's count of steps", abs(steps - settle(expected)), 0)
    check("the worst difference from NumPy", abs(plate - expected).max().item(), 1e-4)
    # Four such plates, each turned a quarter further, add up to one that is 100 everywhere.
    check("the centre's distance from 25 degrees", abs(plate[side // 2, side // 2].item() - 25), 0.5)


if __name__ == "__main__":
    run(main)
