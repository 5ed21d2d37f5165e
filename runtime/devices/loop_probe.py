"""Makes a SPIR-V binary report it if lavapipe has cut its loops short.

loomc cannot make a finished binary resumable. But once that driver's count of iterations has run out, it ends every
loop after one, so a last loop of two iterations tells whether that has happened.
"""

from __future__ import annotations

from itertools import count, islice

from loomc.runtime import failures
from loomc.runtime.device import Device, Pipeline, Signature
from loomc.runtime.devices.spirv import check_binary
from loomc.runtime.errors import DeviceError
from loomc.runtime.wrappers import InternalBuffer, status_binding
from loomc.support.spirv_words import join, split, string

# fmt: off
_OPS = {
    "EntryPoint": 15, "ExecutionMode": 16, "TypeBool": 20, "TypeInt": 21, "TypeStruct": 30, "TypePointer": 32,
    "Constant": 43, "Function": 54, "FunctionEnd": 56, "FunctionCall": 57, "Variable": 59, "Load": 61, "Store": 62,
    "AccessChain": 65, "Decorate": 71, "MemberDecorate": 72, "IAdd": 128, "LogicalAnd": 167, "Select": 169,
    "IEqual": 170, "ULessThan": 176, "Phi": 245, "LoopMerge": 246, "SelectionMerge": 247, "Label": 248, "Branch": 249,
    "BranchConditional": 250, "Return": 253, "ExecutionModeId": 331,
}
# fmt: on
_TYPE_OPS = range(19, 40)
_BLOCK, _BUFFER_BLOCK, _BINDING, _DESCRIPTOR_SET, _OFFSET = 2, 3, 33, 34, 35
_UNIFORM, _STORAGE_BUFFER, _UNROLL, _DONT_UNROLL = 2, 12, 1, 2
#: From this version on, an entry point lists its buffers, and they have a storage class of their own.
_VERSION_1_4 = 0x10400

#: An opcode and its operands.
_Instruction = list[int]


class _CutShort(failures.Check):
    def exception(self, record: object = None) -> Exception:
        return DeviceError(f"kernel '{self.kernel}' {self.message}")


def load_probed(device: Device, code: bytes, signature: Signature) -> Pipeline:
    """Load a binary that loomc has not compiled for this device. A wait raises if its loops were cut short."""
    if not (limit := device.limits.loop_iterations):
        return _load(device, code, signature)
    check_binary(code, signature.entry, (255, 255))
    header, body = split(code)
    if not (loops := [each for each in body if each[0] == _OPS["LoopMerge"]]):
        return _load(device, code, signature)
    for each in loops:
        # The same driver miscounts some loops when it unrolls them.
        each[3] = _DONT_UNROLL if each[3] in (0, _UNROLL) else each[3]
    problem = (
        f"needs more than the {limit:,} loop iterations that {device.name} allows a SPIR-V binary, so its results are "
        "wrong: load its source instead, or use the lavapipe of Mesa 26 or later"
    )
    number = failures.register([_CutShort(signature.entry, "", problem, "", 0)]) + 1
    slot = max((each.binding + 1 for each in signature.bindings if each.group == 0), default=0)
    _add_probe(header, body, signature.entry, slot, number)
    whole = signature._replace(bindings=(*signature.bindings, status_binding(0, slot)))
    return InternalBuffer(_load(device, join(header, body), whole), device.status().buffer)


def _load(device: Device, code: bytes, signature: Signature) -> Pipeline:
    """The binary may write through instructions that its reflection does not know."""
    pipeline = device.load(code, signature)
    pipeline.distrust()
    return pipeline


def _op(name: str, *operands: int) -> _Instruction:
    return [_OPS[name], *operands]


def _add_probe(header: list[int], body: list[_Instruction], name: str, slot: int, number: int) -> None:
    """Give the entry point a new function, which calls the old one and then stores `number` if the probe fails."""
    ids, declarations = count(header[3]), list[_Instruction]()

    def declare(kind: str, before: tuple[int, ...], *after: int) -> int:
        declarations.append(_op(kind, *before, made := next(ids), *after))
        return made

    def scalar(kind: str, *operands: int) -> int:
        known = (each[1] for each in body if each[0] == _OPS[kind] and each[2:] == list(operands))
        return next(known, 0) or declare(kind, (), *operands)

    is_new = header[1] >= _VERSION_1_4
    space, truth, word = _STORAGE_BUFFER if is_new else _UNIFORM, scalar("TypeBool"), scalar("TypeInt", 32, 0)
    block = declare("TypeStruct", (), word)
    status = declare("Variable", (declare("TypePointer", (), space, block),), space)
    pointer = declare("TypePointer", (), space, word)
    zero, one, two, three, failure = (declare("Constant", (word,), each) for each in (0, 1, 2, 3, number))
    decorations = [
        _op("Decorate", block, _BLOCK if is_new else _BUFFER_BLOCK),
        _op("MemberDecorate", block, 0, _OFFSET, 0),
        _op("Decorate", status, _DESCRIPTOR_SET, 0),
        _op("Decorate", status, _BINDING, slot),
    ]

    entry = next(each for each in body if each[0] == _OPS["EntryPoint"] and string(each[3:]) == name)
    old, entry[2] = entry[2], next(ids)
    entry += [status] * is_new
    for each in body:
        if each[0] in (_OPS["ExecutionMode"], _OPS["ExecutionModeId"]) and each[1] == old:
            each[1] = entry[2]
    _, void, _, _, prototype = next(each for each in body if each[0] == _OPS["Function"] and each[2] == old)
    start, head, step, after, report, end = islice(ids, 6)
    call, place, seen, clear, goal, done, more, again, short, fails = islice(ids, 10)
    # The goal comes from memory, so that the driver cannot work the loop out.
    function = [
        *(_op("Function", void, entry[2], 0, prototype), _op("Label", start), _op("FunctionCall", void, call, old)),
        *(_op("AccessChain", pointer, place, status, zero), _op("Load", word, seen, place)),
        *(_op("IEqual", truth, clear, seen, zero), _op("Select", word, goal, clear, two, three), _op("Branch", head)),
        *(_op("Label", head), _op("Phi", word, done, zero, start, more, step)),
        *(_op("ULessThan", truth, again, done, goal), _op("LoopMerge", after, step, _DONT_UNROLL)),
        _op("BranchConditional", again, step, after),
        *(_op("Label", step), _op("IAdd", word, more, done, one), _op("Branch", head)),
        _op("Label", after),
        *(_op("ULessThan", truth, short, done, two), _op("LogicalAnd", truth, fails, short, clear)),
        *(_op("SelectionMerge", end, 0), _op("BranchConditional", fails, report, end)),
        *(_op("Label", report), _op("Store", place, failure), _op("Branch", end)),
        *(_op("Label", end), _op("Return"), _op("FunctionEnd")),
    ]
    types = next(at for at, each in enumerate(body) if each[0] in _TYPE_OPS)
    code = next(at for at, each in enumerate(body) if each[0] == _OPS["Function"])
    body[:] = [*body[:types], *decorations, *body[types:code], *declarations, *body[code:], *function]
    header[3] = next(ids)
