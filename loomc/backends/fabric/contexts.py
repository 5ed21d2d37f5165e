"""The fabric's resources and its configuration format, which the back end and the RTL both take from here.

A *context* configures a core for one cycle. It has 64 bits: an operation, the register to write, three operands and
an immediate.
"""

from __future__ import annotations

from enum import IntEnum, auto

CONTEXTS = 4096
#: Each core has registers and scratch memory of its own.
REGISTERS = 63
SCRATCH_WORDS = 1024
#: The operand that stands for the context's immediate.
IMMEDIATE = REGISTERS
#: Context 0, which is "fabric" in ASCII and the format's version. Kernel n starts at context n + 1.
HEADER = 0x666162726963_0001

#: The lowest bit and the width of each field.
FIELDS = {"operation": (0, 8), "target": (8, 6), "a": (14, 6), "b": (20, 6), "c": (26, 6), "immediate": (32, 32)}


class Operation(IntEnum):
    """What a core does with the operands a, b and c. A comparison gives 0 or 1. 0 is no operation's number."""

    MOVE = auto()
    ADD = auto()
    SUB = auto()
    MUL = auto()
    #: The divisor is not 0, and the quotient fits.
    DIV_U = auto()
    DIV_S = auto()
    REM_U = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHL = auto()
    SHR_U = auto()
    SHR_S = auto()
    POPCOUNT = auto()
    REVERSE = auto()
    MSB = auto()
    EQ = auto()
    NE = auto()
    LT_U = auto()
    LT_S = auto()
    LE_U = auto()
    LE_S = auto()
    #: b if a is not 0, and else c.
    SELECT = auto()
    ADD_F = auto()
    MUL_F = auto()
    FMA = auto()
    EQ_F = auto()
    LT_F = auto()
    LE_F = auto()
    #: These four take the word a + b, of the payload or of scratch memory. A store writes c.
    LOAD = auto()
    STORE = auto()
    LOAD_SCRATCH = auto()
    STORE_SCRATCH = auto()
    #: Gives the payload's word a, and replaces it with c if it is b.
    COMPARE_EXCHANGE = auto()
    #: Gives the number of the next invocation that no core has claimed.
    CLAIM = auto()
    #: These go to the context that the immediate names: always, or if a is 0.
    JUMP = auto()
    JUMP_UNLESS = auto()
    HALT = auto()


#: The operations that write no register.
WITHOUT_RESULT = (Operation.STORE, Operation.STORE_SCRATCH, Operation.JUMP, Operation.JUMP_UNLESS, Operation.HALT)
#: The operations that the cores take turns for.
SHARED = (Operation.LOAD, Operation.STORE, Operation.COMPARE_EXCHANGE, Operation.CLAIM)


def encode(**fields: int) -> int:
    return sum(value << FIELDS[name][0] for name, value in fields.items())
