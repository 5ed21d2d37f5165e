"""From PyCDE to SystemVerilog, and from SystemVerilog to a simulator."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

from loomc.backends.fabric import contexts
from loomc.runtime.errors import DeviceError, DeviceUnavailable
from loomc.support import cache, cosim_ports
from loomc.support.children import python_environment

_HERE = Path(__file__).parent
_TOP = "ESI_Cosim_Top"
_SHOWN_LINES = 20
_NO_VERILATOR = """there is no Verilator 5 here, and it builds the simulator. Install it with one of
  apt install verilator g++ make
  conda install -c conda-forge verilator
If it is not on the PATH, put the path of its program in VERILATOR_PATH."""


def write_rtl(folder: str | os.PathLike[str], host_memory: bool = True) -> None:
    """Write the fabric as SystemVerilog files, into a folder that must be new or empty.

    Without `host_memory`, payloads reach it through channels.
    """
    _version("esiaccel"), _version("pycde")
    if os.path.lexists(folder) and os.listdir(folder):
        raise FileExistsError(f"{os.fspath(folder)} is not empty")
    with TemporaryDirectory(prefix="loomc-rtl-") as work:
        transport = "host_memory" if host_memory else "channels"
        _run([sys.executable, "-m", "loomc.cosim.rtl", transport], Path(work), python_environment(), "PyCDE")
        shutil.copytree(Path(work, "hw"), folder, dirs_exist_ok=True)


def simulator_program(rtl: Path | None, host_memory: bool) -> bytes:
    """The executable for a folder of RTL, or else for the fabric. It is built only if the disk cache lacks it."""
    if rtl is None:
        sources = [*sorted(_HERE.glob("rtl/*.py")), Path(contexts.__file__), Path(cosim_ports.__file__)]
        facts = [_version("pycde"), str(host_memory)]
    else:
        sources, facts = sorted(each for each in rtl.rglob("*") if each.is_file()), []
        if not any(each.suffix in (".sv", ".v") for each in sources):
            raise DeviceUnavailable(f"{rtl} is not a folder with .sv or .v files")
    parts = [part for each in (*sources, _HERE / "driver.cpp") for part in (each.name.encode(), each.read_bytes())]
    entry = cache.locate("simulators", cache.digest(repr([_version("esiaccel"), *facts]).encode(), *parts).hex())
    if entry and (program := cache.read(entry)):
        return program
    verilator = _verilator()
    with TemporaryDirectory(prefix="loomc-simulator-") as work:
        if rtl is None:
            write_rtl(Path(work, "rtl"), host_memory)
        else:
            shutil.copytree(rtl, Path(work, "rtl"))
        program = _verilate(verilator, Path(work))
    if entry:
        cache.write(entry, program)
    return program


def simulator_environment() -> dict[str, str]:
    """With the path of ESI's libraries."""
    from esiaccel.cosim.simulator import Simulator

    environment: dict[str, str] = Simulator.get_env()
    # An empty part, which esiaccel leaves, would stand for the current folder.
    return environment | {name: environment[name].strip(":") for name in ("LIBRARY_PATH", "LD_LIBRARY_PATH")}


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        raise DeviceUnavailable(f"simulation needs {package}: pip install '.[cosim]' in loomc's folder") from None


def _verilator() -> Path:
    """esiaccel's own tools take `verilator_bin` in VERILATOR_PATH. The script beside it finds Verilator's files."""
    named = os.environ.get("VERILATOR_PATH") or "verilator"
    if not (found := shutil.which(named.removesuffix("_bin"))):
        raise DeviceUnavailable(_NO_VERILATOR)
    return Path(found).absolute()


def _verilate(verilator: Path, work: Path) -> bytes:
    """Every path is relative to `work`, even make's own, since make cannot take one with a space."""
    from esiaccel.cosim.simulator import SourceFiles

    files = SourceFiles(_TOP)
    files.add_dir(work / "rtl")
    copied = [Path(shutil.copy(each, work)) for each in (*files.dpi_sv, _HERE / "driver.cpp")]
    command = [str(verilator), "--cc", "--exe", "--build", "-j", "0", "-MAKEFLAGS", "CURDIR=."]
    # Warnings would bury an error, delays need a scheduler, and the list of dependencies cannot hold a name's spaces.
    command += ["-Wno-fatal", "-Wno-lint", "-Wno-style", "--no-timing", "--no-MMD", "--trace", "-DSIMULATION"]
    command += ["--top-module", _TOP, "--prefix", "Vtop", "-LDFLAGS", "-s -lEsiCosimDpiServer", "-Irtl"]
    command += [str(each.relative_to(work)) for each in (*copied, *files.user)]
    environment = simulator_environment()
    # conda's Verilator builds with the compiler beside it.
    environment["PATH"] = os.pathsep.join((str(verilator.parent), environment.get("PATH", os.defpath)))
    _run(command, work, environment, "Verilator")
    return (work / "obj_dir" / "Vtop").read_bytes()


def _run(command: Sequence[str], folder: Path, environment: dict[str, str], tool: str) -> None:
    """Run a tool in a process group of its own, so that an interruption also ends the compilers that it has started."""
    with subprocess.Popen(
        command,
        cwd=folder,
        # A compiler that is killed leaves its temporary files.
        env=environment | {"TMPDIR": str(folder)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            said = process.communicate()[1]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise DeviceError("\n".join([f"{tool} could not build the design:", *said.splitlines()[-_SHOWN_LINES:]]))
