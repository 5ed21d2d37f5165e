"""The whole design: a controller, the memories of the configuration and of the payload, and the cores."""

from __future__ import annotations

from typing import Any, NamedTuple

from pycde import Clock, Module, Reset, generator, modparams
from pycde.constructs import Reg, Wire
from pycde.types import Bits

from loomc.backends.fabric import contexts
from loomc.cosim.rtl.core import Core
from loomc.cosim.rtl.logic import Ram, Signal, add, any_of, choose, constant, equal, join, less, nonzero, remainder
from loomc.cosim.rtl.ports import Region, through_channels, through_host_memory
from loomc.support import cosim_ports
from loomc.support.cosim_ports import Command, ErrorCode, Register

CORES = 4
PAYLOAD_WORDS = 1 << 20

_IDLE, _LOADING, _RUNNING, _RETURNING = range(4)
_SETTINGS = (Register.ENTRY, Register.CORE, Register.LENGTH, Register.OUTPUTS, Register.ADDRESS)


class _Access(NamedTuple):
    """What the cores do to the payload in a cycle, and how they stand."""

    address: Signal
    writes: Signal
    word: Signal
    running: Signal
    error: Signal


@modparams
def Fabric(host_memory: bool) -> Any:
    class Fabric(Module):
        clk = Clock()
        rst = Reset()

        @generator
        def build(ports: Any) -> None:
            _Design(ports.clk, ports.rst).build(host_memory)

    return Fabric


class _Design:
    def __init__(self, clk: Any, rst: Signal) -> None:
        self._clk, self._rst = clk, rst
        self._control = control = Region(cosim_ports.CONTROL, 0x100)
        self._settings = {each: self._latch(each.name.lower(), control.word, self._sets(each)) for each in _SETTINGS}
        self._contexts = Ram("contexts", contexts.CONTEXTS, 64, clk, rst)
        self._payload = Ram("payload", PAYLOAD_WORDS, 32, clk, rst)
        region = Region(cosim_ports.CONFIGURATION, 8 * contexts.CONTEXTS)
        self._contexts.write(region.offset[3:], region.word, region.is_written)
        region.answer.assign(self._contexts.read(region.offset[3:]))

    def _register(self, name: str, width: int) -> Any:
        return Reg(Bits(width), self._clk, self._rst, name=name)

    def _latch(self, name: str, value: Signal, enable: Signal) -> Signal:
        return value.reg(self._clk, self._rst, ce=enable, name=name)

    def _sets(self, register: Register) -> Signal:
        return self._control.is_written & equal(self._control.offset, register)

    def build(self, host_memory: bool) -> None:
        settings, state = self._settings, self._register("state", 2)
        idle, loading, running, returning = (equal(state, each) for each in (_IDLE, _LOADING, _RUNNING, _RETURNING))
        loads, returns = (idle & self._sets(Register.COMMAND) & equal(self._control.word, each) for each in Command)

        # `issued` runs ahead of `moved` by the words that are on their way.
        issued, moved = self._register("issued", 32), self._register("moved", 32)
        has_more, word = less(issued, settings[Register.LENGTH]), self._payload.read(issued)
        if host_memory:
            link = through_host_memory(
                settings[Register.ADDRESS], issued, loading & has_more, returning & has_more, word
            )
        else:
            link = through_channels(loading, returning & has_more, word)
        arrives = loading & link.arrives
        for counter, steps in ((issued, link.advances), (moved, arrives | (returning & link.delivered))):
            counter.assign(
                choose((loads, 0), (returns, settings[Register.OUTPUTS][:32]), otherwise=add(counter, steps))
            )
        has_moved = ~less(moved, settings[Register.LENGTH])

        starts = loading & has_moved
        is_configured = equal(self._contexts.read(constant(1, 0)), contexts.HEADER)
        cores = self._cores(starts & is_configured)
        self._payload.write(
            choose((arrives, moved), otherwise=cores.address),
            choose((arrives, link.word), otherwise=cores.word),
            arrives | cores.writes,
        )
        ends = running & ~cores.running
        steps = (loads, _LOADING), (starts, _RUNNING), (returns, _RETURNING), (ends | (returning & has_moved), _IDLE)
        state.assign(choose(*steps, otherwise=state))

        cycle = self._register("cycle", 64)
        cycle.assign(add(cycle, 1))
        cause = choose((starts & ~is_configured, ErrorCode.WRONG_FORMAT), otherwise=cores.error)
        answers = {
            Register.IDENTITY: cosim_ports.IDENTITY,
            Register.CAPACITY: 2 * contexts.CONTEXTS,
            Register.MEMORY: PAYLOAD_WORDS,
            Register.STATUS: join(~idle, self._latch("error", cause, starts | nonzero(cause))),
            Register.START: self._latch("start", cycle, starts),
            Register.END: self._latch("end", cycle, ends),
        }
        cases = [(equal(self._control.offset, register), value) for register, value in answers.items()]
        self._control.answer.assign(choose(*cases, otherwise=0))

    def _cores(self, starts: Signal) -> _Access:
        """The cores share one port, which goes to the first that asks. An error stops them all."""
        hint, stops, answer = self._settings[Register.CORE], Wire(Bits(1)), Wire(Bits(32))
        cores, taken = [], constant(1, 0)
        for number in range(CORES):
            context = Wire(Bits(64))
            is_chosen = equal(hint, cosim_ports.ANY_CORE) | equal(remainder(hint, CORES), number)
            inputs = {"start": starts & is_chosen, "entry": add(self._settings[Register.ENTRY][:32], 1), "stop": stops}
            inputs |= {"context": context, "granted": ~taken, "answer": answer}
            cores.append(core := Core(clk=self._clk, rst=self._rst, instance_name=f"core{number}", **inputs))
            context.assign(self._contexts.read(core.counter))
            taken = taken | core.asks

        def granted(port: str) -> Signal:
            return choose(*[(core.asks, getattr(core, port)) for core in cores], otherwise=0)

        claims, address, claimed = granted("claims"), granted("address"), self._register("claimed", 32)
        claimed.assign(choose((starts, 0), otherwise=add(claimed, claims)))
        answer.assign(choose((claims, claimed), otherwise=self._payload.read(address)))
        is_outside = taken & ~claims & ~less(address, self._settings[Register.LENGTH])
        errors = [(nonzero(core.error), core.error) for core in cores]
        error = choose((is_outside, ErrorCode.BAD_ADDRESS), *errors, otherwise=0)
        stops.assign(nonzero(error))
        running = any_of(core.running for core in cores)
        return _Access(address, granted("writes") & ~is_outside, granted("written"), running, error)
