"""Measures OctoZip's ratios beside zstd and zfp, and its decoding beside zstd."""

from __future__ import annotations

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from environment import default_device, sized_parser
from numpy.typing import NDArray

import loomc
from loomc.lib import octozip

Array = NDArray[Any]

#: A GPU lowers its clock while the host encodes, so it works this long before it is timed.
_WARM_UP_SECONDS = 0.15
_COLUMNS = "ratio", "zstd -3", "zfp", "decode GB/s", "unzstd GB/s"


class Case(NamedTuple):
    name: str
    path: Path
    rel_error: float | None = None


def optional(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        print(f"{name} is not installed, so its column is empty", file=sys.stderr)
        return None


def random_field(shape: tuple[int, ...], slope: float, cutoff: float) -> Array:
    """Gaussian, with amplitudes that fall as a power of the wave number, and then die out at `cutoff` waves a side."""
    axes = np.meshgrid(*(np.fft.fftfreq(n, 1 / n).astype(np.float32) for n in shape), indexing="ij", sparse=True)
    waves = np.sqrt(sum(each**2 for each in axes))[..., : shape[-1] // 2 + 1]
    noise = np.fft.rfftn(np.random.default_rng(1).standard_normal(shape, np.float32))
    shaped = noise * np.maximum(waves, 1) ** -slope * np.exp(-((waves / cutoff) ** 2))
    return np.fft.irfftn(shaped, shape, range(len(shape))).astype(np.float32)


def takagi(count: int, roughness: float) -> Array:
    """A self-affine curve: each half is a sheared copy of the whole. It repeats 65,536 samples, with a growing gain."""
    t = np.arange(65536) / 65536
    curve = sum(roughness**k * np.abs((2**k * t + 0.5) % 1 - 0.5) for k in range(16))
    return np.outer(np.linspace(1, 2, max(count // 65536, 1)), curve).astype(np.float32).ravel()


def made(side: int) -> Iterator[tuple[str, Array, tuple[float | None, ...]]]:
    """Each has about side * side elements, and is tried at these errors."""
    random, count, edge = np.random.default_rng(0), side * side, round(side ** (2 / 3))
    y, x = np.ogrid[0 : 1 : side * 1j, 0 : 1 : side * 1j]
    waves = np.sin(19 * x + 3 * y) * np.cos(13 * y) + np.exp(-20 * ((x - 0.4) ** 2 + (y - 0.6) ** 2))
    yield "waves, 2D f32", waves.astype(np.float32), (None, 1e-3)
    yield "waves, 2D f64", waves, (None, 1e-6)
    smooth = random_field((edge,) * 3, 11 / 6, edge / 16)
    yield "smooth random field, 3D f32", smooth, (None, 1e-3)
    half = smooth[: edge // 2, ::2, ::2]
    yield "its gradient on a coarser grid, 3D x 3 f32", np.stack(np.gradient(half), -1), (1e-3,)
    yield "turbulent field, 3D f32", random_field((edge,) * 3, 11 / 6, edge), (None, 1e-3)
    yield "Takagi curve, f32", takagi(count, 0.75), (1e-3,)
    yield "normal noise, f16", random.standard_normal(2 * count, np.float32).astype(np.float16), (None,)
    yield "5-bit integers, i32", random.integers(0, 32, count, np.int32), (None,)
    yield "pattern of 1,000 f32", np.resize(random.random(1000, np.float32), count), (None,)
    yield "random bytes", random.integers(0, 256, 4 * count, np.uint8), (None,)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def on_device(device: loomc.Device, work: Callable[[], object]) -> float:
    work()
    graph, until = device.record(work), time.perf_counter() + _WARM_UP_SECONDS * device._backend.is_gpu
    while time.perf_counter() < until:
        device.time(graph.replay)
    return min(device.time(graph.replay) for _ in range(3))


def decoding_rate(device: loomc.Device, archive: octozip.Archive, names: list[str]) -> float:
    """From encoded blocks in the device's memory."""
    encoded = archive.upload(names)
    out = device.empty(encoded.nbytes // 4, np.uint32)
    rate = encoded.nbytes / on_device(device, lambda: encoded.decode(out))
    name = max(archive, key=lambda each: archive[each].nbytes)
    last = out.numpy().view(np.uint8)[encoded.offsets[name] :][: archive[name].nbytes]
    assert last.tobytes() == archive[name].numpy().tobytes()
    return rate


def measure(device: loomc.Device, case: Case, folder: Path, least_bytes: int, zstd: Any, zfp: Any) -> str:
    packed, original = folder / "case.octozip", case.path.read_bytes()
    figures: dict[str, float] = {}
    octozip.zip_file(case.path, packed, rel_error=case.rel_error, device=device)
    with octozip.open(packed, device=device) as archive:
        archive.verify()
        figures["ratio"] = archive.ratio
        # A small archive is decoded several times over.
        names = list(archive) * max(least_bytes // archive.nbytes, 1)
        figures["decode GB/s"] = decoding_rate(device, archive, names) / 1e9
        codecs = Counter(codec for entry in archive.values() for codec in entry.codecs)
        if case.path.suffix == ".npy":
            values, entry = np.load(case.path), archive["array"]
            assert np.abs(entry.numpy() - values.astype(np.float64)).max() <= entry.bound
            if zfp and values.dtype in (np.float32, np.float64):
                figures["zfp"] = values.nbytes / len(zfp.compress_numpy(values, tolerance=entry.bound or -1))
    if zstd and case.rel_error is None:
        squeezed = zstd.compress(original, 3)
        figures["zstd -3"] = len(original) / len(squeezed)
        figures["unzstd GB/s"] = len(original) / seconds(lambda: zstd.decompress(squeezed)) / 1e9
    cells = (f"{figures[each]:.4g}" if each in figures else "" for each in _COLUMNS)
    blocks = ", ".join(f"{count} {codec}" for codec, count in codecs.most_common())
    return f"| {case.name} | {case.rel_error or ''} | {' | '.join(cells)} | {blocks} |"


def main() -> None:
    parser = sized_parser(__doc__)
    parser.add_argument("files", metavar="FILE", nargs="*", type=Path, help="measure these too, without loss")
    parser.add_argument("--side", type=int, help="made arrays have the square of this many elements")
    arguments = parser.parse_args()
    device, zstd, zfp = default_device(), optional("zstandard"), optional("zfpy")
    least_bytes = 1 << (12 if arguments.small else 29)
    source, target = device.zeros(least_bytes // 4), device.empty(least_bytes // 4)
    rate = least_bytes / on_device(device, lambda: target.assign(source)) / 1e9
    print(f"{device.name}: a copy of {least_bytes:,} bytes writes {rate:.4g} GB/s")
    print(f"| Data | Error | {' | '.join(_COLUMNS)} | Blocks |\n{'|---' * (len(_COLUMNS) + 3)}|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for path in arguments.files:
            print(measure(device, Case(path.name, path), folder, least_bytes, zstd, zfp), flush=True)
        for label, values, errors in made(arguments.side or (256 if arguments.small else 2048)):
            np.save(path := folder / "case.npy", values)
            for error in errors:
                print(measure(device, Case(label, path, error), folder, least_bytes, zstd, zfp), flush=True)


if __name__ == "__main__":
    main()
