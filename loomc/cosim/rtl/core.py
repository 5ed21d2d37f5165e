"""One core, which takes on another context in each cycle."""

from __future__ import annotations

from functools import reduce
from typing import Any

from pycde import Clock, Input, Module, Output, Reset, generator
from pycde.constructs import Reg
from pycde.types import Bits

from loomc.backends.fabric import contexts
from loomc.backends.fabric.contexts import Operation as Do
from loomc.cosim.rtl import floats, logic
from loomc.cosim.rtl.logic import Ram, Signal, add, any_of, choose, equal, less, nonzero
from loomc.support.cosim_ports import ErrorCode

_ONE, _MINUS_ZERO = 0x3F800000, 0x80000000


class Core(Module):
    clk = Clock()
    rst = Reset()
    #: It starts at the context `entry`, and runs until it halts or is stopped.
    start = Input(Bits(1))
    entry = Input(Bits(32))
    stop = Input(Bits(1))
    running = Output(Bits(1))
    error = Output(Bits(16))
    #: The number of the context that it needs, and that context.
    counter = Output(Bits(32))
    context = Input(Bits(64))
    #: It asks for the payload or for an invocation's number, and waits until that is granted.
    asks = Output(Bits(1))
    claims = Output(Bits(1))
    address = Output(Bits(32))
    writes = Output(Bits(1))
    written = Output(Bits(32))
    granted = Input(Bits(1))
    answer = Input(Bits(32))

    @generator
    def build(ports: Any) -> None:
        clk, rst = ports.clk, ports.rst
        running, counter = Reg(Bits(1), clk, rst, name="running"), Reg(Bits(32), clk, rst, name="counter")
        field = {name: ports.context[low : low + width] for name, (low, width) in contexts.FIELDS.items()}

        def does(*operations: Do) -> Signal:
            return any_of(equal(field["operation"], each) for each in operations)

        registers = Ram("registers", contexts.REGISTERS + 1, 32, clk, rst)
        a, b, c = (
            choose((equal(field[name], contexts.IMMEDIATE), field["immediate"]), otherwise=registers.read(field[name]))
            for name in "abc"
        )
        a.name, b.name, c.name = "operand_a", "operand_b", "operand_c"
        exchanges = does(Do.COMPARE_EXCHANGE)
        address = choose((exchanges, a), otherwise=add(a, b))
        scratch = Ram("scratch", contexts.SCRATCH_WORDS, 32, clk, rst)
        scratch.write(address, c, running & does(Do.STORE_SCRATCH))
        ports.asks = asks = running & does(*contexts.SHARED)
        ports.claims, ports.address, ports.written = does(Do.CLAIM), address, c
        ports.writes = does(Do.STORE) | (exchanges & equal(ports.answer, b))

        # One unit serves all three, since x + y is x * 1 + y, and x * y is x * y + -0.
        factor = choose((does(Do.ADD_F), _ONE), otherwise=b)
        addend = choose((does(Do.ADD_F), b), (does(Do.MUL_F), _MINUS_ZERO), otherwise=c)
        result = choose(
            (does(Do.ADD_F, Do.MUL_F, Do.FMA), floats.multiply_add(a, factor, addend)),
            (does(Do.LOAD_SCRATCH), scratch.read(address)),
            *[(does(operation), value) for operation, value in _results(a, b, c).items()],
            otherwise=ports.answer,
        )
        proceeds = running & (~asks | ports.granted)
        registers.write(field["target"], result, proceeds & ~does(*contexts.WITHOUT_RESULT))

        jumps = does(Do.JUMP) | (does(Do.JUMP_UNLESS) & equal(a, 0))
        following = choose((jumps, field["immediate"]), otherwise=add(counter, 1))
        counter.assign(choose((ports.start, ports.entry), (proceeds, following), otherwise=counter))
        running.assign(ports.start | (running & ~does(Do.HALT) & ~ports.stop))
        ports.running, ports.counter = running, counter
        is_outside = does(Do.LOAD_SCRATCH, Do.STORE_SCRATCH) & ~less(address, contexts.SCRATCH_WORDS)
        ports.error = choose(
            (running & ~(does(*Do) & less(counter, contexts.CONTEXTS)), ErrorCode.ILLEGAL_OPERATION),
            (running & is_outside, ErrorCode.BAD_ADDRESS),
            otherwise=logic.constant(16, 0),
        )


def _results(a: Signal, b: Signal, c: Signal) -> dict[Do, Signal]:
    bits, (float_less, float_equal) = [a[index] for index in range(32)], floats.compare(a, b)
    return {
        Do.MOVE: a,
        Do.ADD: add(a, b),
        Do.SUB: logic.subtract(a, b),
        Do.MUL: logic.multiply(a, b),
        Do.DIV_U: logic.divide(a, b),
        Do.DIV_S: logic.divide_signed(a, b),
        Do.REM_U: logic.remainder(a, b),
        Do.AND: a & b,
        Do.OR: a | b,
        Do.XOR: a ^ b,
        Do.SHL: logic.shift_left(a, b[:5]),
        Do.SHR_U: logic.shift_right(a, b[:5]),
        Do.SHR_S: logic.shift_right_signed(a, b[:5]),
        Do.POPCOUNT: reduce(add, bits, logic.constant(6, 0)),
        Do.REVERSE: logic.join(*bits),
        Do.MSB: choose((nonzero(a), logic.subtract(logic.constant(32, 31), logic.leading_zeros(a))), otherwise=-1),
        Do.EQ: equal(a, b),
        Do.NE: ~equal(a, b),
        Do.LT_U: less(a, b),
        Do.LT_S: logic.less_signed(a, b),
        Do.LE_U: ~less(b, a),
        Do.LE_S: ~logic.less_signed(b, a),
        Do.SELECT: choose((nonzero(a), b), otherwise=c),
        Do.EQ_F: float_equal,
        Do.LT_F: float_less,
        Do.LE_F: float_less | float_equal,
    }
