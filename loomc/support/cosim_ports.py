"""What a session and a simulated design agree on. `docs/reference/cosim-ports.md` describes it."""

from __future__ import annotations

from enum import IntEnum

#: The AppIDs of the design's ports: two MMIO regions, and then either the two of host memory or the two channels.
CONTROL, CONFIGURATION = "control", "configuration"
MEMORY_READ, MEMORY_WRITE = "memory_read", "memory_write"
INPUT, OUTPUT = "input", "output"

#: "loomc" in ASCII, and the version of this agreement.
IDENTITY = 0x6C6F6F6D63_000001
#: What `Register.CORE` holds without a hint.
ANY_CORE = (1 << 64) - 1


class Register(IntEnum):
    """The 64-bit registers of the control region, by their offsets."""

    IDENTITY = 0x00
    CAPACITY = 0x08
    MEMORY = 0x10
    ENTRY = 0x18
    CORE = 0x20
    LENGTH = 0x28
    OUTPUTS = 0x30
    ADDRESS = 0x38
    COMMAND = 0x40
    STATUS = 0x48
    START = 0x50
    END = 0x58


class Command(IntEnum):
    RUN = 1
    RETURN = 2


#: The bit of `Register.STATUS` that is set during a command. The 16 bits below it are the error code.
BUSY = 1 << 16


class ErrorCode(IntEnum):
    """The codes that have a meaning of their own. A design may use any others."""

    WRONG_FORMAT = 1
    ILLEGAL_OPERATION = 2
    BAD_ADDRESS = 3


#: A payload starts with the three counts of workgroups.
GROUPS = 0


def descriptor(binding: int) -> int:
    """Where a payload has the first word of a binding's buffer, followed by its bytes.

    The push constants come in place of the descriptor after the last.
    """
    return GROUPS + 3 + 2 * binding
