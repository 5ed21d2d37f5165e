"""The table of every form of every instruction. The encoder, the decoder and the listing all read it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from loomc.backends.sass.fields import Absent, Choice, Constant, Distance, Field, Literal, Register
from loomc.dialects import machine, sass
from loomc.dialects.machine import Instruction

Kind = type[Instruction]


class Form(NamedTuple):
    kind: Kind
    #: NVIDIA's syntax. `{m}` stands for the modifiers, and each number for a field, from the first result on.
    syntax: str
    #: The opcode, and whatever else is fixed.
    bits: int
    defs: Sequence[Field] = ()
    sources: Sequence[Field] = ()
    modifiers: Sequence[Choice] = ()


def _predicate(at: int) -> Register:
    return Register(at, signs=(("!", at + 3),), file="P")


def _upper(bits: int) -> int:
    return bits << 64


GUARD = _predicate(12)
_D, _D2, _P, _PD = Register(16), Register(16, 2), _predicate(87), Register(81, file="P")
_B = Register(16, file="B")
#: `PT` as the first and the second result, and as the last source. `!PT` is for a carry that is not there.
_NO_RESULT, _NO_SECOND, _ALWAYS, _NEVER, _NO_CARRY = 7 << 81, 7 << 84, 7 << 87, 15 << 87, 15 << 77

#: Arithmetic has three places for sources. For each, the bit that negates and the bit that takes the magnitude.
_SIGNS = {24: (72, 73), 32: (63, 62), 64: (75, 74)}
#: The place at 32 may hold a literal, a constant or a uniform register. Bits 9 to 11 say which, and for which source.
_AS_SECOND, _AS_THIRD = (4, 5, 6), (2, 3, 7)

_SIGNED = Choice(73, "U32 S32=")
_COMBINE = Choice(74, "AND OR")
_INTEGER_TESTS = [Choice(76, "- LT EQ LE GT NE GE"), _SIGNED, _COMBINE]
_FLOAT_TESTS = [Choice(76, "- LT EQ LE GT - GE - NAN - - - - NEU"), _COMBINE]
_SHIFTS = [Choice(76, "L R"), Choice(73, "S64 U64 S32 U32"), Choice(80, "LO= HI")]
_FUNCTIONS = Choice(74, "COS SIN EX2 LG2 RCP RSQ RCP64H - SQRT")
_SIZES = Choice(73, "U8 S8 U16 S16 32= 64 128")
_SMALL_SIZES = Choice(73, "U8 S8 U16 S16 32= 64")
_UPDATES = "ADD MIN MAX - - AND OR XOR"
_OFFSET = Literal(((40, 24),), "signed")
_SPECIAL = {"LANEID": 0, "LTMASK": 0x39}
_SPECIAL |= {
    f"{name}_{axis}={name}.{axis}": first + k
    for name, first in (("TID", 0x21), ("CTAID", 0x25))
    for k, axis in enumerate("XYZ")
}


def _arithmetic(
    sm: int,
    kind: Kind,
    syntax: str,
    bits: int,
    places: str = "abc",
    *,
    defs: Sequence[Field] = (_D,),
    more: Sequence[Field] = (),
    modifiers: Sequence[Choice] = (),
    signs: str = "",
    literal: str = "unsigned",
    widths: Sequence[int | str] = (1, 1, 1),
    selectors: Sequence[int] = _AS_SECOND,
) -> Iterator[Form]:
    """The form with only registers, and those where the second or the third source is something else.

    `places` says which of the three sources it has, and `more` has the fields that follow them.
    """

    def signs_at(at: int) -> tuple[tuple[str, int], ...]:
        return tuple(zip(signs, _SIGNS[at], strict=False))

    def form(selector: int, positions: dict[str, int], other: Field | None = None) -> Form:
        fields = [
            Register(positions[name], width, signs_at(positions[name]))
            for name, width in zip(places, widths, strict=False)
        ]
        sources = [other if other and each.at == 32 else each for each in fields]
        return Form(kind, syntax, bits | selector << 9 | (selector > 5) << 91, defs, [*sources, *more], modifiers)

    usual, swapped = {"a": 24, "b": 32, "c": 64}, {"a": 24, "b": 64, "c": 32}
    yield form(1, usual)
    for name, positions, numbers in ("b", usual, selectors), ("c", swapped, _AS_THIRD):
        if name in places and numbers and (name == "b" or kind in _ANY_THIRD):
            width = widths[places.index(name)]
            if width == 1 or literal == "f64":
                yield form(numbers[0], positions, Literal(((32, 32),), literal))
            yield form(numbers[1], positions, Constant(38, width, signs_at(32)))
            if sm >= 80:
                yield form(numbers[2], positions, Register(32, width, signs_at(32), "U"))


#: Those whose third source need not be a register.
_ANY_THIRD = (sass.Imad, sass.ImadWide, sass.Shf, sass.Prmt, sass.Ffma, sass.Dfma, sass.Dadd)


def _integers(sm: int) -> Iterator[Iterator[Form]]:
    three, carries = "{0}, {1}, {2}, {3}", 0x10 | _NO_SECOND | _NO_CARRY
    yield _arithmetic(sm, sass.Mov, "MOV {0}, {1}", 0x2 | 15 << 72, "b")
    yield _arithmetic(sm, sass.Sel, f"SEL {three}", 0x7, "ab", more=[_P])
    yield _arithmetic(sm, sass.Prmt, f"PRMT {three}", 0x16)
    yield _arithmetic(sm, sass.Iadd3, f"IADD3 {three}", carries | _NO_RESULT | _NEVER, signs="-", literal="signed")
    yield _arithmetic(
        sm, sass.Iadd3Carry, f"IADD3 {three}, {{4}}", carries | _NEVER, defs=[_D, _PD], signs="-", literal="signed"
    )
    yield _arithmetic(
        sm,
        sass.Iadd3X,
        f"IADD3.X {three}, {{4}}, !PT",
        carries | _NO_RESULT | 1 << 74,
        more=[_P],
        signs="~",
        literal="signed",
    )
    yield _arithmetic(sm, sass.Imad, f"IMAD {three}", 0x24 | 1 << 73 | _NO_RESULT | _NEVER, literal="signed")
    wide = f"IMAD.WIDE{{m}} {three}", 0x25 | _NO_RESULT | _NEVER
    yield _arithmetic(sm, sass.ImadWide, *wide, defs=[_D2], modifiers=[_SIGNED], literal="signed", widths=(1, 1, 2))
    name, bits, signed = (
        ("VIMNMX", 0x48 | _NO_RESULT | _NO_SECOND, Choice(72, "U32 S32=")) if sm >= 90 else ("IMNMX", 0x17, _SIGNED)
    )
    if sm >= 80:
        yield _arithmetic(
            sm, sass.Imnmx, f"{name}{{m}} {three}", bits, "ab", more=[_P], modifiers=[signed], literal="signed"
        )
    for kind, rest, bits, more in (
        (sass.Isetp, " {0}, PT, {1}, {2}, {3}", 7 << 68, [_P]),
        (sass.IsetpEx, ".EX {0}, PT, {1}, {2}, {3}, {4}", 1 << 72, [_P, _predicate(68)]),
    ):
        test = "ISETP{m}" + rest, 0xC | _NO_SECOND | bits, "ab"
        yield _arithmetic(sm, kind, *test, defs=[_PD], more=more, modifiers=_INTEGER_TESTS, literal="signed")
    yield _arithmetic(
        sm, sass.Lop3, f"LOP3.LUT {three}, {{4}}, !PT", 0x12 | _NO_RESULT | _NEVER, more=[Literal(((72, 8),))]
    )
    yield _arithmetic(sm, sass.Shf, f"SHF{{m}} {three}", 0x19, modifiers=_SHIFTS)
    yield _arithmetic(
        sm, sass.Idp, f"IDP.4A{{m}} {three}", 0x26, modifiers=[Choice(73, "U8 S8"), Choice(74, "U8 S8")], selectors=()
    )
    yield _arithmetic(sm, sass.Popc, "POPC {0}, {1}", 0x109, "b", selectors=())
    yield _arithmetic(sm, sass.Flo, "FLO.U32 {0}, {1}", 0x100 | _NO_RESULT, "b", selectors=())
    yield _arithmetic(sm, sass.Brev, "BREV {0}, {1}", 0x101, "b", selectors=())


def _floats(sm: int) -> Iterator[Iterator[Form]]:
    two, three, test = "{m} {0}, {1}, {2}", " {0}, {1}, {2}, {3}", "{m} {0}, PT, {1}, {2}, {3}"
    rows: list[tuple[Kind, str, int, str, Sequence[Field], Sequence[Choice], Sequence[int]]] = [
        (sass.Fadd, "FADD" + two, 0x21, "ab", [], [], _AS_THIRD),
        (sass.Fmul, "FMUL" + two, 0x20 | 4 << 84, "ab", [], [Choice(78, "RN= - - RZ")], _AS_SECOND),
        (sass.Ffma, "FFMA" + three, 0x23, "abc", [], [], _AS_SECOND),
        (sass.Fmnmx, "FMNMX" + three, 0x9, "ab", [_P], [], _AS_SECOND),
        (sass.Fsetp, "FSETP" + test, 0xB | _NO_SECOND, "ab", [_P], _FLOAT_TESTS, _AS_SECOND),
        (sass.Mufu, "MUFU{m} {0}, {1}", 0x108, "b", [], [_FUNCTIONS], ()),
        (sass.Dadd, "DADD" + two, 0x29, "ac", [], [], _AS_SECOND),
        (sass.Dmul, "DMUL" + two, 0x28, "ab", [], [], _AS_SECOND),
        (sass.Dfma, "DFMA" + three, 0x2B, "abc", [], [], _AS_SECOND),
        (sass.Dsetp, "DSETP" + test, 0x2A | _NO_SECOND, "ab", [_P], _FLOAT_TESTS, _AS_THIRD),
    ]
    for kind, syntax, bits, places, more, modifiers, selectors in rows:
        width = 2 if kind.unit == "f64" else 1
        defs = [_PD if "SETP" in syntax else Register(16, width)]
        yield _arithmetic(
            sm,
            kind,
            syntax,
            bits,
            places,
            defs=defs,
            more=more,
            modifiers=modifiers,
            signs="-|",
            literal=f"f{32 * width}",
            widths=[width] * 3,
            selectors=selectors,
        )
    yield _arithmetic(sm, sass.Hadd2, "HADD2" + two, 0x30, "ab", selectors=())
    yield _arithmetic(sm, sass.Hmul2, "HMUL2" + two, 0x32, "ab", selectors=())
    yield _arithmetic(sm, sass.Hfma2, "HFMA2" + three, 0x31, selectors=())
    widen = 0x30 | 255 << 24 | 2 << 60 | 1 << 72 | 1 << 78
    yield _arithmetic(sm, sass.Hadd2F32, "HADD2.F32 {0}, -RZ, {1}.H0_H0", widen, "b", selectors=())


def _conversions(sm: int) -> Iterator[Form]:
    """The modifiers are the result's type and the source's. Where either has 64 bits, the opcode is 12 more."""

    def size(name: str) -> int:
        return int(name[1:]).bit_length() - 4

    def row(kind: Kind, syntax: str, bits: int, target: str, source: str, *more: Choice) -> Form:
        made, given = target.rstrip("="), source.rstrip("=")
        bits += 12 * ("64" in made + given)
        types = (
            Choice(72, {target: size(made) << 3 | (made[0] == "S")}),
            Choice(74, {source: size(given) << 10 | (given[0] == "S")}),
        )
        operand = Register(32, "1", (("-", 63), ("|", 62)) * (given[0] == "F"))
        return Form(kind, syntax + " {0}, {1}", bits | 1 << 9, [Register(16, "0")], [operand], [*types, *more])

    for target, source in ("F16", "F32"), ("F16", "F64"), ("F32", "F64"), ("F64", "F32"):
        yield row(sass.F2f, "F2F{m}", 0x104, target, source)
    for real in "F32=", "F64":
        yield row(sass.Frnd, "FRND{m}", 0x107, real, real.rstrip("=") + "=", Choice(78, "ROUND= FLOOR CEIL TRUNC"))
        for whole in "S32=", "U32", "S64", "U64":
            is_narrow = "64" not in real + whole
            yield row(sass.F2i, "F2I{m}.TRUNC" + ".NTZ" * is_narrow, 0x105 | 3 << 78 | is_narrow << 77, whole, real)
            yield row(sass.I2f, "I2F{m}", 0x106, real, whole, Choice(78, "RN= - RP"))
    for whole in ("S32", "U32") * (sm >= 90):
        yield row(sass.I2fp, "I2FP{m}", 0x45, "F32", whole)


def _global_memory(sm: int) -> Iterator[Form]:
    address, data, result = Register(24, 2), Register(32, "0"), Register(16, "0")

    def access(descriptor: int) -> list[Field]:
        return [address, Register(descriptor, 2, file="U") if sm >= 80 else Absent(), _OFFSET]

    def place(first: int) -> str:
        base, descriptor, offset = (f"{{{first + k}}}" for k in range(3))
        return f"desc[{descriptor}]" * (sm >= 90) + f"[{base}{'.64' * (sm >= 80)}+{offset}]"

    # Each is the opcode and the upper bits on Volta, and then those from Ampere on.
    def bits(*numbers: int) -> int:
        low, high = numbers[2:] if sm >= 80 else numbers[:2]
        return low | _upper(high)

    system = ".SYS" * (sm < 80)
    for kind, order, old, new in (
        (sass.Ldg, system, 0x1EE100, 0xC1E1100),
        (sass.LdgConstant, ".CONSTANT" + system, 0x1E6100, 0xC1E9100),
        (sass.LdgStrong, ".STRONG.GPU", 0x1F4100, 0xC1EF100),
    ):
        yield Form(
            kind, f"LDG.E{{m}}{order} {{0}}, {place(1)}", bits(0x381, old, 0x981, new), [result], access(32), [_SIZES]
        )
    for kind, order, old, new in (
        (sass.Stg, system, 0x10E100, 0xC101100),
        (sass.StgStrong, ".STRONG.GPU", 0x114100, 0xC10F100),
    ):
        yield Form(
            kind,
            f"STG.E{{m}}{order} {place(0)}, {{3}}",
            bits(0x386, old, 0x986, new),
            [],
            [*access(64), data],
            [_SIZES],
        )
    whole = Choice(73, {"U32=": 0, "S32": 1, "U64=64": 2, "S64": 3 if sm >= 90 else 5})
    real = Choice(73, {"F32=F32.FTZ.RN": 9 if sm >= 90 else 3, "F64=F64.RN": 15 if sm >= 90 else 6})
    operands = [*access(64), Register(32, "1")]
    for types, returning, updates, opcodes in (
        (whole, _UPDATES + " EXCH", _UPDATES, (0x9A8, 0x98E)),
        (real, "ADD", "ADD", (0x9A3, 0x9A6) if sm >= 90 else (0x9A8, 0x98E)),
    ):
        syntax, fixed = (
            f"ATOMG.E{{m}}.STRONG.GPU PT, {{0}}, {place(1)}, {{4}}",
            bits(0x3A8, 0x1F41FF, opcodes[0], 0x81EE1C0),
        )
        yield Form(sass.Atomg, syntax, fixed, [Register(16, "1")], operands, [Choice(87, returning), types])
        syntax, fixed = (
            f"RED{'G' * (sm >= 90)}.E{{m}}.STRONG.GPU {place(0)}, {{3}}",
            bits(0x98E, 0x114100, opcodes[1], 0xC10E180),
        )
        yield Form(sass.Red, syntax, fixed, [], operands, [Choice(87, updates), types])
    syntax, fixed = "ATOMG.E.CAS{m}.STRONG.GPU PT, {0}, [{1}+{2}], {3}, {4}", bits(0x3A9, 0x1F4100, 0x3A9, 0x1EE100)
    yield Form(
        sass.AtomgCas, syntax, fixed, [result], [address, _OFFSET, data, Register(64, "0")], [Choice(73, "32= - 64")]
    )


def _near_memory(sm: int) -> Iterator[Form]:
    place, data, result = [Register(24), _OFFSET], Register(32, "0"), Register(16, "0")
    for load, store, letter, loading, storing in (
        (sass.Lds, sass.Sts, "S", 0x984, 0x388),
        (sass.Ldl, sass.Stl, "L", 0x983 | 1 << 84, 0x387 | 1 << 84),
    ):
        yield Form(load, f"LD{letter}{{m}} {{0}}, [{{1}}+{{2}}]", loading, [result], place, [_SIZES])
        yield Form(store, f"ST{letter}{{m}} [{{0}}+{{1}}], {{2}}", storing, [], [*place, data], [_SIZES])
    syntax, bits = "ATOMS{m} {0}, [{1}+{2}], {3}", 0x38C | _upper(255 * (sm < 80))
    for updates, types in (_UPDATES + " EXCH", "U32= S32"), ({"EXCH": 8}, "- - U64=64"):
        yield Form(
            sass.Atoms,
            syntax,
            bits,
            [Register(16, "1")],
            [*place, Register(32, "1")],
            [Choice(87, updates), Choice(73, types)],
        )
    modifiers = [Choice(87, _UPDATES), Choice(73, "U32= S32")]
    yield Form(sass.Reds, "ATOMS{m} RZ, [{0}+{1}], {2}", bits | 255 << 16, [], [*place, Register(32)], modifiers)
    syntax = "ATOMS.CAS{m} {0}, [{1}+{2}], {3}, {4}"
    yield Form(sass.AtomsCas, syntax, 0x38D, [result], [*place, data, Register(64, "0")], [Choice(73, "32= - 64")])
    yield Form(sass.Ldc, "LDC{m} {0}, {1}[{2}]", 0xB82, [result], [Constant(38, "0"), Register(24)], [_SMALL_SIZES])
    if sm >= 80:
        uniform = Register(16, file="U")
        yield Form(
            sass.Uldc,
            "ULDC{m} {0}, {1}",
            0xAB9,
            [Register(16, "0", file="U")],
            [Constant(38, "0")],
            [Choice(73, "- - - - 32= 64")],
        )
        yield Form(sass.Umov, "UMOV {0}, {1}", 0x882, [uniform], [Literal(((32, 32),))])
        sources = [Register(24, file="U"), Literal(((32, 32),)), Register(64, file="U")]
        yield Form(sass.Ushf, "USHF.R.U64 {0}, {1}, {2}, {3}", 0x899 | _upper(0x8001200), [uniform], sources)


def _control(sm: int) -> Iterator[Form]:
    table, predicates = Literal(((64, 3), (72, 5))), [_P, _predicate(77), _predicate(68)]
    yield Form(
        sass.Plop3, "PLOP3.LUT {0}, PT, {1}, {2}, {3}, {4}, 0x0", 0x81C | _NO_SECOND, [_PD], [*predicates, table]
    )
    yield Form(sass.S2r, "S2R {0}, SR{m}", 0x919, [_D], [], [Choice(72, _SPECIAL)])
    yield Form(sass.Vote, "VOTE.ANY {0}, PT, {1}", 0x806 | 1 << 72 | _NO_RESULT, [_D], [_P])
    for bits, lane in (0x589, Register(32)), (0xF89, Literal(((53, 5),))):
        sources = [Register(24), lane, Literal(((40, 13),))]
        yield Form(
            sass.Shfl,
            "SHFL{m} PT, {0}, {1}, {2}, {3}",
            bits | _NO_RESULT,
            [_D],
            sources,
            [Choice(58, "IDX UP DOWN BFLY")],
        )
    yield Form(sass.Membar, "MEMBAR.SC{m}", 0x992, modifiers=[Choice(76, "CTA - GPU")])
    yield Form(sass.Errbar, "ERRBAR", 0x9AB)
    yield from [Form(sass.Cgaerrbar, "CGAERRBAR", 0x5AB)] * (sm >= 90)
    yield Form(sass.Cctl, "CCTL.IVALL", 0x98F | 255 << 24 | 4 << 87)
    yield Form(sass.Bar, f"BAR.SYNC{'.DEFER_BLOCKING' * (sm >= 80)} 0x0", 0xB1D | (sm >= 80) << 80)
    yield Form(sass.Nop, "NOP", 0x918)
    yield from [
        Form(sass.Bclear, "BMOV.32.CLEAR RZ, {0}", 0x355 | 255 << 16 | 1 << 84, [], [Register(24, file="B")])
    ] * (sm < 80)
    yield Form(sass.Bssy, "BSSY {0}, {1}", 0x945 | _ALWAYS, [], [_B, Distance(((34, 30),))])
    yield Form(sass.Break, "BREAK {0}", 0x942 | _ALWAYS, [], [_B])
    yield Form(sass.Bsync, "BSYNC {0}", 0x941 | _ALWAYS, [], [_B])
    yield Form(
        machine.JumpOp, "BRA {0}", 0x947 | _ALWAYS, [], [Distance(((16, 8), (34, 48)) if sm >= 90 else ((34, 48),))]
    )
    yield Form(machine.ExitOp, "EXIT", 0x94D | _ALWAYS)


@cache
def forms(sm: int) -> list[Form]:
    arithmetic = [form for rows in (*_integers(sm), *_floats(sm)) for form in rows]
    return [*arithmetic, *_conversions(sm), *_global_memory(sm), *_near_memory(sm), *_control(sm)]


@cache
def form_for(sm: int, kind: Kind, modifiers: tuple[str, ...], sources: str) -> Form | None:
    """The first form that has some modifiers, and takes sources of some kinds."""
    for form in forms(sm):
        if form.kind is kind and len(form.sources) == len(sources) and len(form.modifiers) == len(modifiers):
            takes = all(letter in field.kinds for letter, field in zip(sources, form.sources, strict=True))
            if takes and all(name in choice.bits for name, choice in zip(modifiers, form.modifiers, strict=True)):
                return form
    return None
