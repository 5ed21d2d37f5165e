"""A simulator's process."""

from __future__ import annotations

import os
import re
import subprocess
import time
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from loomc.cosim.build import last_lines, simulator_environment, simulator_program
from loomc.runtime.errors import DeviceError

_START_SECONDS = 60.0
#: How long a simulator gets to finish its waveform.
_STOP_SECONDS = 2.0


class Simulator:
    """A running simulation of the fabric, or of the SystemVerilog in the folder `rtl`.

    Verilator builds it the first time, and the disk cache keeps it. Without `host_memory`, the fabric takes its
    payloads through channels. `waveform` is a VCD file to write. The simulation ends with `close`, with a `with`
    block, or with this process, however that ends.
    """

    def __init__(
        self,
        rtl: str | os.PathLike[str] | None = None,
        *,
        host_memory: bool = True,
        waveform: str | os.PathLike[str] | None = None,
    ) -> None:
        code = simulator_program(None if rtl is None else Path(rtl), host_memory)
        with ExitStack() as stack:
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="loomc-cosim-")))
            program, log = folder / "simulator", folder / "log"
            program.write_bytes(code)
            program.chmod(0o700)
            if waveform is not None:
                Path(waveform).write_bytes(b"")
            command = [str(program), *([] if waveform is None else [os.path.abspath(waveform)])]
            with log.open("wb") as output:
                self._process = subprocess.Popen(
                    command,
                    cwd=folder,
                    env=simulator_environment(),
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            stack.callback(_stop, self._process)
            self._port = self._await_port(folder / "cosim.cfg", log)
            self._finalizer = weakref.finalize(self, stack.pop_all().close)

    def _await_port(self, announcement: Path, log: Path) -> int:
        deadline = time.monotonic() + _START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            if announcement.exists() and (found := re.search(r"port: (\d+)\n", announcement.read_text())):
                return int(found[1])
            time.sleep(0.01)
        raise DeviceError(f"the simulator did not start:\n{last_lines(log.read_text(errors='replace').splitlines())}")

    @property
    def address(self) -> str:
        """What to give `Session`, such as "cosim:127.0.0.1:40123". The simulator serves one session at a time."""
        return f"cosim:127.0.0.1:{self._port}"

    @property
    def pid(self) -> int:
        """The id of its process."""
        return self._process.pid

    def close(self) -> None:
        """End the simulation, and finish its waveform."""
        self._finalizer()

    def __enter__(self) -> Self:
        """Use the simulator in a `with` block, which closes it."""
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=_STOP_SECONDS)
    finally:
        process.kill()
        process.wait()
