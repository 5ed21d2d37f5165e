"""What the longer examples share: their command line, their timer, their checks and their error messages."""

import argparse
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import loomc
from loomc.runtime import DeviceError, LoomError


def need(*packages: str) -> None:
    if missing := [name for name in packages if not find_spec(name)]:
        sys.exit(f"error: this example needs more packages: pip install {' '.join(missing)}")


def _picture(text: str) -> Path:
    if (path := Path(text)).suffix not in (".png", ".svg", ".pdf") or not path.parent.is_dir():
        raise argparse.ArgumentTypeError("name a .png, .svg or .pdf file in a folder that exists")
    need("matplotlib")
    return path


def command_line(about: str | None, *, small: str = "", picture: str = "") -> argparse.ArgumentParser:
    """`small` says what `--small` does, and `picture` is the default of `-o`."""
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    if small:
        parser.add_argument("--small", action="store_true", help=small)
    if picture:
        parser.add_argument("-o", dest="output", type=_picture, default=picture, help=f"default: {picture}")
    return parser


def new_figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def save(figure: Any, path: Path) -> None:
    figure.savefig(path, dpi=130)
    print(f"wrote {path}")


def milliseconds(work: Callable[[], object], *, recorded: bool = True) -> float:
    """The least of up to 20 runs, after one that compiles. Unless it is recorded, it includes waits for the host."""
    device, times = loomc.device(), []
    work()
    again = device.record(work).replay if recorded else work
    while len(times) < 20 and sum(times) < 0.1:
        times.append(device.time(again))
    return 1e3 * min(times)


def check(what: str, error: float, tolerance: float) -> None:
    if not error <= tolerance:
        sys.exit(f"error: {what} is {error:.1e}, and may be at most {tolerance:g}")
    print(f"{what}: {error:.1e} (at most {tolerance:g})")


def run(main: Callable[[], None]) -> None:
    try:
        main()
    except (ValueError, OSError, FloatingPointError, DeviceError, LoomError) as error:
        sys.exit(f"error: {error}")
