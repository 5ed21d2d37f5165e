"""Runs the example kernels on the best device there is, and checks them against NumPy."""

from pathlib import Path

import numpy as np

import loomc

HERE = Path(__file__).parent
COUNT = 100_000


def main() -> None:
    print(f"device: {loomc.device().name}")
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, COUNT), np.float32)

    expected = 2 * x + y
    loomc.load(HERE / "saxpy.flow")["saxpy"](x, y, 2.0, threads=COUNT)
    report("saxpy", y, expected)

    loomc.load(HERE / "filters.flow")["warm"](x, y, threads=COUNT)
    report("warm", y, np.clip(2 * x, 0, 1))

    loomc.load(HERE / "polynomial.flow")["polynomial"](x[:1024], y[:1024], threads=1024)
    report("polynomial", y[:1024], np.polyval([2, -3, 0.5, 1], x[:1024]))

    words, counts = rng.integers(0, 2**32, COUNT, np.uint32), np.zeros(256, np.uint32)
    loomc.load(HERE / "histogram.flow")["histogram"](words, counts, threads=COUNT)
    report("histogram", counts, np.bincount(words.view(np.uint8)))


def report(name: str, found: np.ndarray, expected: np.ndarray) -> None:
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
    print(f"{name}: {found.size:,} results match NumPy")


if __name__ == "__main__":
    main()
