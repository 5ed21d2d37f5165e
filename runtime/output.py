"""Carries what kernels print to the host, which prints it at its next wait."""

from __future__ import annotations

from functools import partial

from loomc.runtime.failures import registered
from loomc.runtime.logs import Log
from loomc.runtime.transfers import Command, TransferDevice
from loomc.support import forks, logs

_OVERFLOW = (
    f"loomc: more was printed, but it did not fit in the {4 * logs.OUTPUT >> 20} MiB that kernels have between two "
    "waits: print in fewer invocations, or wait more often\n"
)


class Output(Log):
    """A device's log of what is printed. Launches are numbered as they are issued, which is the order of their text."""

    def __init__(self, device: TransferDevice) -> None:
        super().__init__(device, logs.OUTPUT)
        #: No launch may come between the reading of the log and its clearing.
        self._lock = forks.rlock()
        self._launches = 0

    def numbered(self, command: Command, kernel: str, is_muted: bool) -> Command:
        """A command that does the same, and has a new number each time that it is issued or replayed."""
        return "host_task" if command[0] == "host_task" else "call", (partial(self._launch, command, is_muted), kernel)

    def _launch(self, command: Command, is_muted: bool) -> None:
        device, (name, args) = self.buffer.device, command
        with self._lock:
            self._launches += not is_muted
            number = 0 if is_muted else self._launches
            device._write(self.buffer, memoryview(number.to_bytes(4, "little")), 4 * logs.LAUNCH)
            getattr(device, "_" + name)(*args)

    def print(self) -> None:
        """By launch, then by invocation with x the fastest, and then in each invocation's own order."""
        with self._lock:
            if not self._launches:
                return
            log, self._launches = self.take(), 0
            records = sorted(logs.records_in(log, self.capacity), key=lambda each: (each.launch, each.invocation[::-1]))
            text = "".join([registered(each.check).text(each) for each in records])
            if sum(logs.RECORD_WORDS + len(each.values) // 4 for each in records) < logs.count_in(log):
                text += "\n" * (not text.endswith("\n")) + _OVERFLOW
            print(text, end="", flush=True)
