"""Configures a simulated design, and runs invocations on it."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple, TypeVar

import numpy as np

from loomc.runtime.errors import DeviceError, DeviceLost, DeviceUnavailable
from loomc.runtime.failures import Check, checks_of, failure_of
from loomc.runtime.sessions.backends import Backend, Launch
from loomc.runtime.sessions.configuration import Array, Configuration, Json
from loomc.runtime.sessions.cosim.link import Link
from loomc.runtime.sessions.cosim.manifest import uses_host_memory
from loomc.runtime.sessions.cosim.payload import Payload
from loomc.runtime.wrappers import STATUS, implicit_words, reports_of
from loomc.support import cosim_ports, logs
from loomc.support.cosim_ports import CONFIGURATION, CONTROL, Command, ErrorCode, Register

_T = TypeVar("_T")
#: So many accesses, or words on a channel, go in one call of the link.
_BATCH = 64
_MOST_INVOCATIONS = 1 << 31
_LONGEST_PAUSE = 0.01
#: A design that is done, and returns no further word while it answers so many times, has no more to return.
_IDLE_POLLS = 100
#: How long each attempt to connect may take, and the pause after one that fails.
_CONNECTING_SECONDS, _SETTLING_SECONDS = (2.0, 2.0, 4.0, 8.0), 0.25
_ERRORS: dict[int, str] = {
    ErrorCode.WRONG_FORMAT: "the configuration is not in the design's format",
    ErrorCode.ILLEGAL_OPERATION: "the configuration has an operation that the design lacks",
    ErrorCode.BAD_ADDRESS: "the kernel has accessed memory that is not its own",
}
#: What each buffer that a kernel reports in starts as.
_CLEARED = {STATUS: bytes(4), logs.FAILURE: logs.header().ljust(logs.size_of(logs.FAILURE), b"\0")}


class _Kernel(NamedTuple):
    number: int
    entry: Json
    checks: list[Check]


class DesignError(DeviceError):
    """The design has ended an invocation with an error code."""

    def __init__(self, code: int) -> None:
        super().__init__(_ERRORS.get(code, "the design has reported an error"))
        self.code = code


class CosimBackend(Backend):
    _back_end = "fabric"

    def __init__(self, connection: str) -> None:
        self._kernels: dict[str, _Kernel] = {}
        self._words = 0
        for seconds in _CONNECTING_SECONDS:
            self._link = Link(connection)
            with ExitStack() as stack:
                stack.callback(self.close)
                try:
                    if self._discover(self._link.connect(seconds)):
                        stack.pop_all()
                        return
                    problem = "the design answers each MMIO access with the answer to an earlier one"
                except ConnectionRefusedError as error:
                    # The simulator may not have seen yet that its last session has gone.
                    problem = str(error)
                # An answer that is still to come then goes with this connection.
                time.sleep(_SETTLING_SECONDS)
        raise ConnectionError(problem)

    def _discover(self, manifest: Json) -> bool:
        """An earlier session may have left the design in the middle of anything, so it is reset.

        ESI keeps an MMIO answer that such a session did not take, and all later ones are then late by one. This returns
        whether they are in step.
        """
        link = self._link
        self._has_memory = uses_host_memory(manifest)
        self.services = frozenset(["mmio", "cycles", "timestamps", "host_memory" if self._has_memory else "channels"])
        sizes = link.call("attach")
        if sizes[CONTROL] <= max(Register):
            raise DeviceUnavailable(f"the design's region '{CONTROL}' is too small for its registers")
        if self._has_memory:
            link.call("serve_memory")
        else:
            link.call("open_channels", cosim_ports.INPUT, cosim_ports.OUTPUT)
        link.call("reset")
        first, identity = self._read(Register.IDENTITY, Register.IDENTITY)
        if identity != cosim_ports.IDENTITY:
            raise DeviceUnavailable(f"the design's identity is {identity:#x}, and not {cosim_ports.IDENTITY:#x}")
        capacity, self._memory = self._read(Register.CAPACITY, Register.MEMORY)
        self.capacity = min(capacity, sizes[CONFIGURATION] // 4)
        return first == identity

    def configure(self, configuration: Configuration) -> None:
        words, kernels = configuration.words, {}
        for number, entry in enumerate(configuration.reflection["entry_points"]):
            checks = checks_of(entry["name"], entry["launch"]) if "launch" in entry else []
            kernels[entry["name"]] = _Kernel(number, entry, checks)
            for check in checks:
                if not check.error:
                    problem = f"kernel '{check.kernel}' prints, and a simulated design has no output"
                    raise DeviceError(f"{check.file}:{check.line}: {problem}: run it on the reference device")
        self._kernels, self._words = kernels, len(words)
        pairs = np.pad(words, (0, len(words) % 2)).view("<u8").tolist()
        for batch in _batches([(8 * index, pair) for index, pair in enumerate(pairs)]):
            self._link.call("write", CONFIGURATION, batch)

    def read_back(self) -> Array:
        offsets = _batches(range(0, 4 * self._words, 8))
        pairs = [pair for batch in offsets for pair in self._link.call("read", CONFIGURATION, batch)]
        return np.array(pairs, "<u8").view("<u4")[: self._words]

    def run(self, launch: Launch) -> tuple[int, int]:
        number, entry, checks = self._kernels[launch.entry]
        if max(math.prod(launch.groups) * math.prod(entry["workgroup_size"]), *launch.groups) > _MOST_INVOCATIONS:
            raise DeviceError(f"a simulated design runs at most {_MOST_INVOCATIONS:,} invocations of a kernel at once")
        reports = {each: bytearray(_CLEARED[each]) for each in reports_of(checks)}
        buffers = [*launch.buffers, *(np.frombuffer(each, np.uint8) for each in reports.values())]
        written, immediates = [*launch.written, *[True] * len(reports)], launch.immediates
        if implicit := entry.get("launch"):
            threads = getattr(launch.groups, "threads", None)
            immediates += implicit_words(implicit, len(immediates), threads, first_check=0)
        payload = Payload(launch.groups, buffers, written, immediates)
        if payload.length > self._memory:
            raise DeviceError(f"the arguments take {payload.length:,} words, and the design holds {self._memory:,}")
        core = cosim_ports.ANY_CORE if launch.core is None else launch.core % cosim_ports.ANY_CORE
        settings = {Register.ENTRY: number, Register.CORE: core, Register.LENGTH: payload.length}
        self._write(settings | {Register.OUTPUTS: payload.outputs})
        self._start(payload)
        self._wait()
        self._collect(payload)
        if failed := int.from_bytes(reports.get(STATUS, b""), "little"):
            raise failure_of(checks, failed, bytes(reports.get(logs.FAILURE, _CLEARED[logs.FAILURE])))
        start, end, identity = self._read(Register.START, Register.END, Register.IDENTITY)
        if identity != cosim_ports.IDENTITY:
            raise ConnectionError("the design's answers are out of step, as when another client is using it too")
        return start, end

    def _start(self, payload: Payload) -> None:
        if self._has_memory:
            self._write({Register.ADDRESS: self._link.call("map", payload.pack())})
        self._write({Register.COMMAND: Command.RUN})
        for batch in () if self._has_memory else _batches(payload.pack(), 4 * _BATCH):
            self._link.call("send", batch)

    def _collect(self, payload: Payload) -> None:
        """Words may still be on their way when the design says that it is done."""
        self._write({Register.COMMAND: Command.RETURN})
        self._wait()
        wanted, before, idle = payload.length - payload.outputs, 0, 0
        while (count := self._link.call("returned", payload.outputs)) != wanted:
            before, idle = count, 0 if count > before else idle + 1
            if count > wanted or idle > _IDLE_POLLS:
                raise DeviceLost(f"the design has returned {count:,} words, and the outputs have {wanted:,}")
            time.sleep(_LONGEST_PAUSE)
            # So that a simulator which has stopped or died is reported as that.
            self._wait()
        payload.unpack(self._link.call("outputs", payload.outputs))

    def _wait(self) -> None:
        """Until the command is done. The pauses grow, so that a long kernel has the simulator to itself."""
        began = time.monotonic()
        while (status := self._read(Register.STATUS)[0]) & cosim_ports.BUSY:
            self._check_accesses()
            time.sleep(min((time.monotonic() - began) / 8, _LONGEST_PAUSE))
        self._check_accesses()
        if code := status % cosim_ports.BUSY:
            raise DesignError(code)

    def _check_accesses(self) -> None:
        if self._has_memory and (strays := self._link.call("strays")):
            raise DeviceLost(f"the design has accessed host memory at {strays[0]:#x}, outside the payload")

    def _read(self, *registers: Register) -> list[int]:
        words: list[int] = self._link.call("read", CONTROL, list(map(int, registers)))
        return words

    def _write(self, words: dict[Register, int]) -> None:
        self._link.call("write", CONTROL, [(int(register), int(word)) for register, word in words.items()])

    def map(self, nbytes: int) -> None:
        """A design computes in its own memory, so each invocation copies a mapped array."""

    def close(self) -> None:
        self._link.close()


def _batches(items: Sequence[_T], size: int = _BATCH) -> Iterator[Sequence[_T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
