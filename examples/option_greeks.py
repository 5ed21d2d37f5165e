"""Prices an Asian call option by Monte Carlo, and finds its sensitivities with a tape in one backward pass."""

import math

import numpy as np
from common import check, command_line, run

import loomc
from loomc import Array, f32, i32

SEED, STRIKE = 7, 100.0
MARKET = {"spot": 100.0, "volatility": 0.2, "rate": 0.05, "years": 1.0}


@loomc.jit
def payoffs(out: Array[f32], spot: f32, volatility: f32, rate: f32, years: f32, steps: i32):
    """Each invocation follows one path, and is paid on the average of its prices."""
    path, dt = loomc.global_id().x, years / steps
    price, total = spot, 0.0
    for step in range(steps):
        shock = loomc.random_normal(SEED, path * steps + step)
        price *= math.exp((rate - volatility**2 / 2) * dt + volatility * math.sqrt(dt) * shock)
        total += price
    out[path] = math.exp(-rate * years) * max(total / steps - STRIKE, 0.0)


@loomc.jit
def draw(shocks: Array[f32]):
    shocks[loomc.global_id().x] = loomc.random_normal(SEED, loomc.global_id().x)


def price_on_host(shocks: np.ndarray, spot: float, volatility: float, rate: float, years: float) -> float:
    dt = years / shocks.shape[1]
    prices = spot * np.exp(np.cumsum((rate - volatility**2 / 2) * dt + volatility * math.sqrt(dt) * shocks, axis=1))
    return math.exp(-rate * years) * float(np.maximum(prices.mean(axis=1) - STRIKE, 0).mean())


def main() -> None:
    small = command_line(__doc__, small="follow few paths").parse_args().small
    device, (paths, steps) = loomc.device(), (4096, 12) if small else (1 << 18, 52)
    print(f"device: {device.name}")

    out = device.empty(paths)
    with loomc.Tape() as tape:
        market = {name: tape.scalar(value) for name, value in MARKET.items()}
        payoffs(out, **market, steps=steps, threads=paths)
        price = out.mean()
    tape.backward(price)
    print(f"price: {float(price):.4f}")

    draw(shocks := device.empty((paths * steps,)), threads=paths * steps)
    same = shocks.numpy().astype(np.float64).reshape(paths, steps)
    for name, value in MARKET.items():
        higher, lower = (price_on_host(same, **MARKET | {name: value * (1 + by)}) for by in (1e-6, -1e-6))
        found, expected = tape.grad(market[name]), (higher - lower) / (2e-6 * value)
        check(f"d price / d {name} is {found:.4f}, and its error beside NumPy", abs(found / expected - 1), 2e-3)


if __name__ == "__main__":
    run(main)
