"""A simulator's process."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import threading
import time
import weakref
from contextlib import ExitStack, suppress
from itertools import filterfalse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self, TextIO

from loomc.cosim.build import simulator_environment, simulator_program
from loomc.runtime.errors import DeviceError

#: ESI's server writes its port to this file.
_ANNOUNCEMENT = "cosim.cfg"
#: It also logs each connection, in colour.
_ROUTINE = re.compile(r"(\x1b\[[0-9;]*m)?\[ *(INFO|DEBUG)\] (\x1b\[0m)?\[cosim\]")
_START_SECONDS = 60.0
#: How long a simulator gets to finish its waveform.
_STOP_SECONDS = 2.0


class Simulator:
    """A running simulation of the fabric, or of the SystemVerilog in the folder `rtl`.

    Verilator builds it the first time, and the disk cache keeps it. Without `host_memory`, the fabric takes its
    payloads through channels. `waveform` is a VCD file to write. What the design prints goes to the standard error.
    The simulation ends with `close`, with a `with` block, or with this process, however that ends.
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
            work = Path(stack.enter_context(TemporaryDirectory(prefix="loomc-cosim-")))
            program, folder = work / "simulator", work / "run"
            program.write_bytes(code)
            program.chmod(0o700)
            folder.mkdir()
            # A design may read files of its own, as with `$readmemh`.
            for each in () if rtl is None else Path(rtl).absolute().iterdir():
                if each.name != _ANNOUNCEMENT:
                    (folder / each.name).symlink_to(each)
            if waveform is not None:
                Path(waveform).write_bytes(b"")
            command = [str(program), *([] if waveform is None else [os.path.abspath(waveform)])]
            self._process = subprocess.Popen(
                command,
                cwd=folder,
                env=simulator_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                start_new_session=True,
            )
            relay = threading.Thread(target=_relay, args=[self._process.stdout], daemon=True)
            relay.start()
            stack.callback(_stop, self._process, relay)
            self._port = self._await_port(folder / _ANNOUNCEMENT)
            self._finalizer = weakref.finalize(self, stack.pop_all().close)

    def _await_port(self, announcement: Path) -> int:
        deadline = time.monotonic() + _START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            if announcement.exists() and (found := re.search(r"port: (\d+)\n", announcement.read_text())):
                return int(found[1])
            time.sleep(0.01)
        raise DeviceError("the simulator did not start")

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


def _relay(output: TextIO) -> None:
    with output:
        for line in filterfalse(_ROUTINE.match, output):
            # A full pipe would stop the simulator, so this goes on reading even if it cannot write.
            with suppress(OSError, ValueError):
                print(line, end="", file=sys.stderr, flush=True)


def _stop(process: subprocess.Popen[str], relay: threading.Thread) -> None:
    assert process.stdin
    try:
        process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_SECONDS)
    finally:
        process.kill()
        process.wait()
    if relay is not threading.current_thread():
        relay.join(_STOP_SECONDS)
