"""The dispatcher's end of a connection to a simulator, on which no call can hang."""

from __future__ import annotations

import math
import os
import re
import socket
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from multiprocessing import Pipe
from pathlib import Path
from time import monotonic
from typing import Any

from loomc.runtime.errors import DeviceUnavailable
from loomc.runtime.sessions.dispatcher import deadline
from loomc.support.children import python_environment

#: After so long without an answer, the link asks whether the simulator is still there.
_PROBE_SECONDS = 0.5
#: How long a simulator may be silent in a session that has no timeout.
PATIENCE_SECONDS = 30.0


def _address(connection: str) -> tuple[str, int]:
    """The three forms that ESI's runtime takes."""
    host, _, port = connection.rpartition(":")
    if connection == "env":
        host, port = os.environ.get("ESI_COSIM_HOST", "localhost"), os.environ.get("ESI_COSIM_PORT", "")
        if not port:
            raise DeviceUnavailable("ESI_COSIM_PORT is not set: `esi-cosim` sets it for the command that it runs")
    elif connection.endswith(".cfg"):
        try:
            text = Path(connection).read_text("utf-8-sig", "replace")
        except OSError as error:
            raise DeviceUnavailable(f"cannot read {connection}: {error.strerror}") from None
        settings = dict(re.findall(r"^\s*(host|port)\s*:\s*(\S+)", text, re.MULTILINE))
        if "port" not in settings:
            raise DeviceUnavailable(f"{connection} has no line such as 'port: 40123'")
        host, port = settings.get("host", "localhost"), settings["port"]
    if (
        not re.fullmatch(r"[A-Za-z0-9._-]{1,63}(\.[A-Za-z0-9_-]{1,63})*:[0-9]{1,5}", f"{host}:{port}")
        or int(port) >> 16
    ):
        forms = "cosim:HOST:PORT, cosim:path/to/cosim.cfg or cosim:env"
        raise DeviceUnavailable(f"'{f'{host}:{port}'.strip(':')}' is not a simulator's address: write {forms}")
    return host, int(port)


class Link:
    """Each call is one of `Agent`'s methods, and should take a working simulator well under a second."""

    def __init__(self, connection: str) -> None:
        self._address = _address(connection)
        if not find_spec("esiaccel"):
            raise DeviceUnavailable("the cosim backend needs esiaccel: pip install '.[cosim]' in loomc's folder")
        self._pipe, far = Pipe()
        with far:
            self._process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("agent.py")), str(far.fileno())],
                env=python_environment(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[far.fileno()],
                # Ctrl-C leaves a session usable.
                start_new_session=True,
            )

    def connect(self, seconds: float) -> Any:
        """Returns the design's manifest. When a simulator turns it away, esiaccel may crash or wait half a minute."""
        where = "{}:{}".format(*self._address)
        # A probe would be a second client, for which the simulator drops the session that it may be serving.
        self.call("start", *self._address, probes=False)
        try:
            return self.call("connect", where, seconds=seconds)
        except ConnectionError as error:
            problem = f"there is no running simulator at {where}, or it has another client: {error}"
            raise ConnectionRefusedError(problem) from None

    def call(self, name: str, *args: Any, seconds: float = math.inf, probes: bool = True) -> Any:
        asked = monotonic()
        self._check_time(asked)
        self._pipe.send((name, args))
        while not self._pipe.poll(_PROBE_SECONDS):
            self._check_time(asked)
            if monotonic() > asked + seconds:
                raise ConnectionError(f"no answer came in {seconds:g} s")
            if probes:
                self._probe()
        try:
            succeeded, answer = self._pipe.recv()
        except EOFError:
            raise ConnectionError(f"esiaccel has crashed, with the status {self._process.wait()}") from None
        if not succeeded:
            raise ConnectionError(answer)
        return answer

    def _check_time(self, asked: float) -> None:
        if monotonic() > deadline():
            raise TimeoutError("the simulator did not finish within the session's timeout")
        if deadline() == math.inf and monotonic() > asked + PATIENCE_SECONDS:
            raise TimeoutError(f"the simulator has not answered for {PATIENCE_SECONDS:g} s")

    def _probe(self) -> None:
        """The port of a simulator that is only stopped or slow stays open."""
        try:
            with suppress(TimeoutError):
                socket.create_connection(self._address, _PROBE_SECONDS).close()
        except OSError as error:
            raise ConnectionError(f"the simulator's port is closed: {error.strerror}") from None

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()
