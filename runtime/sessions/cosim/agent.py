"""The process that holds the ESI connection, and does with it what the dispatcher asks.

esiaccel waits for a simulator with no time limit, and with the interpreter's lock held. So a simulator that has died
would hang any process that calls it. This file runs as a script, and imports nothing of loomc.
"""

from __future__ import annotations

import ctypes
import json
import signal
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

#: The request to reset a design, from ESI's `Accelerator.h`. Its Python binding lacks `reset`.
_RESET_OFFSET, _RESET_WORD = 0x38, 0x00000E510000B007
_PR_SET_PDEATHSIG = 1
#: Where the design finds a payload. It is no address of this process.
_BASE = 1 << 32


class Agent:
    def __init__(self) -> None:
        self._memory = bytearray()
        #: A 1 for each byte of host memory that the design has written.
        self._written = bytearray()
        #: What has come on the output channel.
        self._arrived = bytearray()
        self._strays: list[int] = []

    def start(self, host: str, port: int) -> None:
        """ESI's server drops its client when it turns a second one away, so a second session must not even ask.

        The claim is a name in Linux's abstract namespace, which is free again as soon as this process ends.
        """
        self._claim, name = socket.socket(socket.AF_UNIX), f"\0loomc-cosim-{socket.gethostbyname(host)}:{port}"
        try:
            self._claim.bind(name)
        except OSError:
            raise ConnectionError(f"the simulator at {host}:{port} serves another session") from None
        self._esiaccel = import_module("esiaccel")

    def connect(self, address: str) -> Any:
        """Returns the manifest."""
        self._connection = self._esiaccel.connect("cosim", address)
        return json.loads(self._connection.sysinfo().json_manifest())

    def attach(self) -> dict[str, int]:
        """Returns the size of each MMIO region."""
        self._accelerator = self._connection.build_accelerator()
        self._ports = {key.name: port.cpp_port for key, port in self._accelerator.ports.items()}
        return {name: port.descriptor.size for name, port in self._ports.items() if hasattr(port, "descriptor")}

    def reset(self) -> None:
        self._connection.get_service_mmio().write(_RESET_OFFSET, _RESET_WORD)

    def write(self, region: str, words: Sequence[tuple[int, int]]) -> None:
        for offset, word in words:
            self._ports[region].write(offset, word)

    def read(self, region: str, offsets: Sequence[int]) -> list[int]:
        return [self._ports[region].read(offset) for offset in offsets]

    def open_channels(self, to_design: str, from_design: str) -> None:
        self._input = self._channel(to_design, "data")
        self._listen(self._channel(from_design, "data"), self._arrived.extend)

    def send(self, payload: bytes) -> None:
        """What has arrived so far was meant for an earlier session."""
        self._arrived.clear()
        for start in range(0, len(payload), 4):
            self._input.write(bytearray(payload[start : start + 4]))

    def returned(self, first: int) -> int:
        """How many words the design has sent, or has written to host memory from the word `first` on."""
        return (len(self._arrived) + self._written.count(1, 4 * first)) // 4

    def outputs(self, first: int) -> bytes:
        return bytes(self._arrived + self._memory[4 * first :])

    def serve_memory(self) -> None:
        """Answer the design's accesses to host memory, in the frames of ESI's `Cosim.cpp`.

        esiaccel's own service cannot be started from Python, and would follow a design's wild address.
        """
        replies = self._channel("__cosim_hostmem_read_resp", "data")
        acknowledgements = self._channel("__cosim_hostmem_write", "result")

        def read(frame: bytearray) -> None:
            address, length, tag = _fields(frame, 64, 32, 8)
            # A design may read its last word as part of 64 bits.
            if (start := self._locate(address, length, len(self._memory) + 4)) is not None:
                for at in range(start, start + length, 8):
                    word, is_last = int.from_bytes(self._memory[at : at + 8], "little"), at + 8 >= start + length
                    replies.write(bytearray((tag << 65 | word << 1 | is_last).to_bytes(10, "little")))

        def write(frame: bytearray) -> None:
            address, tag, word, last_byte, _ = _fields(frame, 64, 8, 64, 3, 1)
            if (start := self._locate(address, length := last_byte + 1, len(self._memory))) is not None:
                self._memory[start : start + length] = word.to_bytes(8, "little")[:length]
                self._written[start : start + length] = b"\1" * length
                acknowledgements.write(bytearray([tag]))

        self._listen(self._channel("__cosim_hostmem_read_req", "data"), read)
        self._listen(self._channel("__cosim_hostmem_write", "arg"), write)

    def map(self, payload: bytes) -> int:
        """Returns its address."""
        self._memory, self._written, self._strays = bytearray(payload), bytearray(len(payload)), []
        return _BASE

    def strays(self) -> list[int]:
        """The addresses outside the payload that the design has accessed."""
        return self._strays

    def _locate(self, address: int, length: int, room: int) -> int | None:
        if 0 <= address - _BASE <= room - length:
            return address - _BASE
        self._strays.append(address)
        return None

    def _channel(self, port: str, name: str) -> Any:
        from esiaccel.esiCppAccel import ConnectOptions

        channel, options = self._ports[port].channels[name], ConnectOptions()
        # A queue without a limit.
        options.buffer_size = 0
        channel.connect(options)
        return channel

    def _listen(self, channel: Any, take: Callable[[bytearray], None]) -> None:
        def listen() -> None:
            while True:
                message = channel.read_async()
                # Unlike the other calls, this one lets go of the interpreter's lock.
                message.wait()
                take(message.get())

        threading.Thread(target=listen, daemon=True).start()


def _fields(frame: bytearray, *widths: int) -> list[int]:
    """A struct's first field has its highest bits."""
    whole = int.from_bytes(frame, "little")
    return [whole >> sum(widths[index + 1 :]) & (1 << width) - 1 for index, width in enumerate(widths)]


def _serve(dispatcher: Connection) -> None:
    if sys.platform == "linux":
        # Even while it is stuck in a call, it ends with the dispatcher's thread.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    agent = Agent()
    while True:
        name, args = dispatcher.recv()
        try:
            dispatcher.send((True, getattr(agent, name)(*args)))
        except Exception as error:
            dispatcher.send((False, str(error)))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
