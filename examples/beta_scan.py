"""Scans the coupling of SU(3) gauge theory with hybrid Monte Carlo, and plots the mean plaquette."""

import argparse

import numpy as np
from common import command_line, need, new_figure, run, save

from loomc.lib import lattice


def scan(options: argparse.Namespace) -> list[lattice.Estimate]:
    """Each coupling starts from the last one's links."""
    from tqdm import tqdm

    found, settling = [], max(options.trajectories // 4, 1)
    hmc = lattice.HMC("hot", options.betas[0], options.dims, steps=options.steps, precision=options.precision)
    with hmc, tqdm(total=len(options.betas) * (settling + options.trajectories), unit="trajectory") as progress:
        for hmc.beta in options.betas:
            progress.set_description(f"beta {hmc.beta:g}")
            made = []
            for number in range(-settling, options.trajectories):
                made.append(hmc.trajectory(metropolis=number >= -settling // 2))
                progress.update()
            accepted, _, plaquettes = zip(*made[settling:], strict=True)
            found.append(mean := lattice.estimate(plaquettes))
            figures = f"plaquette {mean.mean:.5f} +- {mean.error:.5f}, {np.mean(accepted):.0%} accepted"
            progress.write(f"beta {hmc.beta:5.2f}: {figures}")
    return found


def plot(options: argparse.Namespace, found: list[lattice.Estimate]) -> None:
    figure = new_figure(6, 4)
    axes = figure.subplots()
    strong, weak = np.linspace(0, 5.5), np.linspace(5.5, max(9, *options.betas))
    axes.plot(strong, strong / 18 + strong**2 / 216, "--", label="Strong coupling, second order")
    axes.plot(weak, 1 - 2 / weak, ":", label="Weak coupling, first order")
    means, errors, _ = zip(*found, strict=True)
    axes.errorbar(options.betas, means, errors, fmt="ko", markersize=3, label=" x ".join(map(str, options.dims)))
    axes.set(xlabel="beta", ylabel="Mean plaquette")
    axes.legend()
    save(figure, options.output)


def main() -> None:
    parser = command_line(__doc__, picture="beta_scan.png")
    add = parser.add_argument
    add("--dims", type=int, nargs=4, default=[4] * 4, metavar="N", help="nt, nx, ny and nz (default: 4 each)")
    add("--betas", type=float, nargs="+", default=[1, 2, 3, 4, 5, 5.4, 5.7, 6, 6.5, 7, 8], metavar="BETA")
    add("--trajectories", type=int, default=100, metavar="N", help="to measure at each beta (default: 100)")
    add("--steps", type=int, default=10, metavar="N", help="in a trajectory (default: 10)")
    add("--precision", choices=("f64", "df64"), default="f64")
    options = parser.parse_args()
    if options.trajectories < 2:
        parser.error("--trajectories must be at least 2")
    need("tqdm")
    plot(options, scan(options))


if __name__ == "__main__":
    run(main)
