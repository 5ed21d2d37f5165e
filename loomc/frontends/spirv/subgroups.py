"""The OpGroupNonUniform instructions, and the masks of a subgroup's invocations."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from loomc.dialects import arith, bitwise, loom
from loomc.dialects.arith import And, Min, Not, Select, Sub
from loomc.frontends.spirv.binary import expect, unsupported
from loomc.frontends.spirv.body import SpirvBody
from loomc.frontends.typed.terms import Const, Term
from loomc.ir import BOOL, U32, Value, vector, with_scalar

_BALLOT = vector(U32, 4)
_STARTS = Const(_BALLOT, (0, 32, 64, 96))
_PLAIN = {"Elect": "elect", "All": "all", "Any": "any", "Ballot": "ballot", "BroadcastFirst": "broadcast_first"}
_INDEXED = {"Broadcast": "broadcast", "Shuffle": "shuffle", "ShuffleXor": "shuffle_xor", "ShuffleUp": "shuffle_up"}
_INDEXED |= {"ShuffleDown": "shuffle_down", "QuadBroadcast": "quad_broadcast"}
_SWAPS = ("quad_swap_x", "quad_swap_y", "quad_swap_diagonal")
_SCANS = {0: "", 1: "inclusive_", 2: "exclusive_"}


def _operation(b: SpirvBody, operation: str, *args: Value) -> Value:
    kinds, count = loom.SUBGROUP_OPS[operation]
    expect(len(args) == count)
    if args and args[0].type.kind == "b" and "b" not in kinds:
        words = b.ir.convert(args[0], with_scalar(args[0].type, U32))
        return b.ir.op(arith.Ne, _operation(b, operation, words, *args[1:]), 0)
    expect(kinds != "b" or args[0].type is BOOL)
    result = _BALLOT if operation == "ballot" else args[0].type if args else BOOL
    return b.ir.add(loom.SubgroupOp, args, (result,), operation=operation, severity="off").result


def _below(b: SpirvBody, end: Term) -> Term:
    """A ballot of the invocations before one."""
    counts = b.op(Sub, b.op(arith.Max, end, _STARTS), _STARTS)
    return b.op(bitwise.ExtractBits, b.ir.number(_BALLOT, U32.highest), 0, counts)


def mask(b: SpirvBody, name: str) -> Term:
    """A builtin such as "lt_mask"."""
    lane = b.ir.builtin("subgroup_invocation_id")
    before, through = _below(b, lane), _below(b, b.op(arith.Add, lane, 1))
    if name in ("lt_mask", "le_mask"):
        return before if name == "lt_mask" else through
    limit = through if name == "eq_mask" else _below(b, b.ir.builtin("subgroup_size"))
    return b.op(And, limit, b.op(Not, through if name == "gt_mask" else before))


def _bit(b: SpirvBody, ballot: Value, index: Value) -> Term:
    expect(ballot.type is _BALLOT)
    word = b.ir.pick(ballot, b.ir.op(arith.Shr, index, 5))
    return b.op(arith.Ne, b.op(And, b.op(arith.Shr, word, index), 1), 0)


def _search(b: SpirvBody, ballot: Value, lowest: bool) -> Value:
    words = b.op(And, ballot, _below(b, b.ir.builtin("subgroup_size")))
    places = b.op(arith.Add, b.op(bitwise.TrailingBit if lowest else bitwise.LeadingBit, words), _STARTS)
    places = b.op(Select, b.op(arith.Eq, words, 0), U32.highest * lowest, places)
    return b.ir.reduce(Min if lowest else arith.Max, b.ir.parts(b.value(places)))


def build(b: SpirvBody, name: str, operands: Sequence[int], find: Callable[[int], Value]) -> Term:
    """`name` is what follows OpGroupNonUniform, and the operands are those after the scope."""
    if name in _PLAIN:
        return _operation(b, _PLAIN[name], *map(find, operands))
    if name in _INDEXED:
        value, index = map(find, operands)
        if name == "QuadBroadcast" and index.constant is None:
            first = b.ir.op(And, b.ir.builtin("subgroup_invocation_id"), ~3)
            index = b.ir.op(arith.Or, first, b.position(index))
        is_dynamic = name.endswith("Broadcast") and index.constant is None
        return _operation(b, "shuffle" if is_dynamic else _INDEXED[name], value, b.position(index))
    if name == "QuadSwap":
        return _operation(b, _SWAPS[find(operands[1]).constant], find(operands[0]))
    if name == "AllEqual":
        (value,) = map(find, operands)
        same = b.ir.op(arith.Eq, value, _operation(b, "broadcast_first", value))
        return _operation(b, "all", b.ir.reduce(And, b.ir.parts(same) or [same]))
    if name == "InverseBallot":
        return _bit(b, find(operands[0]), b.ir.builtin("subgroup_invocation_id"))
    if name == "BallotBitExtract":
        return _bit(b, find(operands[0]), b.position(find(operands[1])))
    if name.startswith("BallotFind"):
        return _search(b, find(operands[0]), name.endswith("LSB"))
    scan, value = _SCANS.get(operands[0]), find(operands[1])
    if name == "BallotBitCount":
        counted = mask(b, f"l{'et'[operands[0] - 1]}_mask") if scan else _below(b, b.ir.builtin("subgroup_size"))
        return b.total(b.parts(b.op(arith.Popcount, b.op(And, value, counted))))
    own = name.removeprefix("Bitwise").removeprefix("Logical").lstrip("IFSU").lower()
    if scan is None or scan + own not in loom.SUBGROUP_OPS:
        raise unsupported(f"OpGroupNonUniform{name} as a scan or in clusters", b.span)
    kind = {"S": "i", "U": "u", "F": "f", "L": "b"}.get(name[0], "i" if value.type.kind == "i" else "u")
    return _operation(b, scan + own, b.seen_as(value, kind))
