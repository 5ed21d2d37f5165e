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


class _Arithmetic(NamedTuple):
    """An instruction that has a form with only registers, and others where one source is something else."""

    kind: Kind
    syntax: str
    bits: int
    #: Which of the three sources it has. One in capitals may be a literal, a constant or a uniform register.
    places: str
    #: The type of its literals, and the modifiers that its sources may have.
    literal: str = "unsigned"
    signs: str = ""
    defs: Sequence[Field] = (_D,)
    #: The sources that follow those in `places`.
    more: Sequence[Field] = ()
    modifiers: Sequence[Choice] = ()
    widths: Sequence[int] = (1, 1, 1)
    #: How it says that its second source is no register.
    selectors: Sequence[int] = _AS_SECOND

    def forms(self) -> Iterator[Form]:
        usual, swapped = {"a": 24, "b": 32, "c": 64}, {"a": 24, "b": 64, "c": 32}
        yield self._form(1, usual)
        for name, positions, selectors in ("B", usual, self.selectors), ("C", swapped, _AS_THIRD):
            if name in self.places:
                width = self.widths[self.places.index(name)]
                if width == 1 or self.literal == "f64":
                    yield self._form(selectors[0], positions, Literal(((32, 32),), self.literal))
                yield self._form(selectors[1], positions, Constant(38, width, self._signs_at(32)))
                yield self._form(selectors[2], positions, Register(32, width, self._signs_at(32), "U"))

    def _signs_at(self, at: int) -> tuple[tuple[str, int], ...]:
        return tuple(zip(self.signs, _SIGNS[at], strict=False))

    def _form(self, selector: int, positions: dict[str, int], other: Field | None = None) -> Form:
        pairs = zip(map(positions.__getitem__, self.places.lower()), self.widths, strict=False)
        sources = [other if other and at == 32 else Register(at, width, self._signs_at(at)) for at, width in pairs]
        # The two selectors of a uniform register come with bit 91.
        bits = self.bits | selector << 9 | (selector > 5) << 91
        return Form(self.kind, self.syntax, bits, self.defs, [*sources, *self.more], self.modifiers)


_ONE, _TWO, _THREE = "{m} {0}, {1}", "{m} {0}, {1}, {2}", "{m} {0}, {1}, {2}, {3}"
_FOUR, _TEST, _PAIRS = _THREE + ", {4}", "{m} {0}, PT, {1}, {2}, {3}", (2, 2, 2)
_ADD = 0x10 | _NO_SECOND | _NO_CARRY

# fmt: off
_ARITHMETIC = [
    _Arithmetic(sass.Mov, "MOV" + _ONE, 0x2 | 15 << 72, "B"),
    _Arithmetic(sass.Sel, "SEL" + _THREE, 0x7, "aB", more=[_P]),
    _Arithmetic(sass.Prmt, "PRMT" + _THREE, 0x16, "aBC"),
    _Arithmetic(sass.Iadd3, "IADD3" + _THREE, _ADD | _NO_RESULT | _NEVER, "aBc", "signed", "-"),
    _Arithmetic(sass.Iadd3Carry, "IADD3" + _FOUR, _ADD | _NEVER, "aBc", "signed", "-", [_D, _PD]),
    _Arithmetic(sass.Iadd3X, f"IADD3.X{_FOUR}, !PT", _ADD | _NO_RESULT | 1 << 74, "aBc", "signed", "~", more=[_P]),
    _Arithmetic(sass.Imad, "IMAD" + _THREE, 0x24 | 1 << 73 | _NO_RESULT | _NEVER, "aBC", "signed"),
    _Arithmetic(sass.ImadWide, "IMAD.WIDE" + _THREE, 0x25 | _NO_RESULT | _NEVER, "aBC", "signed",
                defs=[_D2], modifiers=[_SIGNED], widths=(1, 1, 2)),
    _Arithmetic(sass.Isetp, "ISETP" + _TEST, 0xC | _NO_SECOND | 7 << 68, "aB", "signed",
                defs=[_PD], more=[_P], modifiers=_INTEGER_TESTS),
    _Arithmetic(sass.IsetpEx, "ISETP{m}.EX {0}, PT, {1}, {2}, {3}, {4}", 0xC | _NO_SECOND | 1 << 72, "aB", "signed",
                defs=[_PD], more=[_P, _predicate(68)], modifiers=_INTEGER_TESTS),
    _Arithmetic(sass.Lop3, f"LOP3.LUT{_FOUR}, !PT", 0x12 | _NO_RESULT | _NEVER, "aBc", more=[Literal(((72, 8),))]),
    _Arithmetic(sass.Shf, "SHF" + _THREE, 0x19, "aBC", modifiers=_SHIFTS),
    _Arithmetic(sass.Idp, "IDP.4A" + _THREE, 0x26, "abc", modifiers=[Choice(73, "U8 S8"), Choice(74, "U8 S8")]),
    _Arithmetic(sass.Popc, "POPC" + _ONE, 0x109, "b"),
    _Arithmetic(sass.Flo, "FLO.U32" + _ONE, 0x100 | _NO_RESULT, "b"),
    _Arithmetic(sass.Brev, "BREV" + _ONE, 0x101, "b"),

    _Arithmetic(sass.Fadd, "FADD" + _TWO, 0x21, "aB", "f32", "-|", selectors=_AS_THIRD),
    _Arithmetic(sass.Fmul, "FMUL" + _TWO, 0x20 | 4 << 84, "aB", "f32", "-|", modifiers=[Choice(78, "RN= - - RZ")]),
    _Arithmetic(sass.Ffma, "FFMA" + _THREE, 0x23, "aBC", "f32", "-|"),
    _Arithmetic(sass.Fmnmx, "FMNMX" + _THREE, 0x9, "aB", "f32", "-|", more=[_P]),
    _Arithmetic(sass.Fsetp, "FSETP" + _TEST, 0xB | _NO_SECOND, "aB", "f32", "-|", [_PD], [_P], _FLOAT_TESTS),
    _Arithmetic(sass.Mufu, "MUFU" + _ONE, 0x108, "b", "f32", "-|", modifiers=[_FUNCTIONS]),
    _Arithmetic(sass.Dadd, "DADD" + _TWO, 0x29, "aC", "f64", "-|", [_D2], widths=_PAIRS),
    _Arithmetic(sass.Dmul, "DMUL" + _TWO, 0x28, "aB", "f64", "-|", [_D2], widths=_PAIRS),
    _Arithmetic(sass.Dfma, "DFMA" + _THREE, 0x2B, "aBC", "f64", "-|", [_D2], widths=_PAIRS),
    _Arithmetic(sass.Dsetp, "DSETP" + _TEST, 0x2A | _NO_SECOND, "aB", "f64", "-|", [_PD], [_P], _FLOAT_TESTS,
                _PAIRS, _AS_THIRD),
    _Arithmetic(sass.Hadd2, "HADD2" + _TWO, 0x30, "ab"),
    _Arithmetic(sass.Hmul2, "HMUL2" + _TWO, 0x32, "ab"),
    _Arithmetic(sass.Hfma2, "HFMA2" + _THREE, 0x31, "abc"),
    _Arithmetic(sass.Hadd2F32, "HADD2.F32 {0}, -RZ, {1}.H0_H0", 0x30 | 255 << 24 | 2 << 60 | 1 << 72 | 1 << 78, "b"),
]
#: What only some architectures have.
_OWN_ARITHMETIC = {
    80: [_Arithmetic(sass.Imnmx, "IMNMX" + _THREE, 0x17, "aB", "signed", more=[_P], modifiers=[_SIGNED])],
    90: [_Arithmetic(sass.Imnmx, "VIMNMX" + _THREE, 0x48 | _NO_RESULT | _NO_SECOND, "aB", "signed",
                     more=[_P], modifiers=[Choice(72, "U32 S32=")])],
}

#: For each global load and store, its ordering as the syntax has it, and its upper bits before Ampere and from then on.
_GLOBAL = {
    sass.Ldg: ("", 0x1EE100, 0xC1E1100),
    sass.LdgConstant: (".CONSTANT", 0x1E6100, 0xC1E9100),
    sass.LdgStrong: (".STRONG.GPU", 0x1F4100, 0xC1EF100),
    sass.Stg: ("", 0x10E100, 0xC101100),
    sass.StgStrong: (".STRONG.GPU", 0x114100, 0xC10F100),
}
#: These have the width that the first modifier says, and those of atomics the width that the second says.
_RESULT, _DATA, _NEW = Register(16, "0"), Register(32, "0"), Register(64, "0")
_OLD, _OPERAND = Register(16, "1"), Register(32, "1")
_NEAR, _FAR, _EXCHANGED = [Register(24), _OFFSET], Register(24, 2), Choice(73, "32= - 64")
_UNIFORM, _WORD = Register(16, file="U"), Literal(((32, 32),))


def _conversion(kind: Kind, syntax: str, bits: int, target: str, source: str, *more: Choice) -> Form:
    """The first modifiers are the result's type and the source's. Where either has 64 bits, the opcode is 12 more."""
    made, given = target.rstrip("="), source.rstrip("=")
    sizes = [int(each[1:]).bit_length() - 4 for each in (made, given)]
    result = Choice(72, {target: sizes[0] << 3 | (made[0] == "S")})
    operand = Choice(74, {source: sizes[1] << 10 | (given[0] == "S")})
    field = Register(32, "1", (("-", 63), ("|", 62)) * (given[0] == "F"))
    bits += 12 * (3 in sizes)
    return Form(kind, syntax + " {0}, {1}", bits | 1 << 9, [_RESULT], [field], [result, operand, *more])


def _conversions(sm: int) -> Iterator[Form]:
    for target, source in ("F16", "F32"), ("F16", "F64"), ("F32", "F64"), ("F64", "F32"):
        yield _conversion(sass.F2f, "F2F{m}", 0x104, target, source)
    for real in "F32=", "F64":
        yield _conversion(sass.Frnd, "FRND{m}", 0x107, real, real[:3] + "=", Choice(78, "ROUND= FLOOR CEIL TRUNC"))
        for whole in "S32=", "U32", "S64", "U64":
            syntax, bits = ("F2I{m}.TRUNC", 6) if "64" in real + whole else ("F2I{m}.TRUNC.NTZ", 7)
            yield _conversion(sass.F2i, syntax, 0x105 | bits << 77, whole, real)
            yield _conversion(sass.I2f, "I2F{m}", 0x106, real, whole, Choice(78, "RN= - RP"))
    for whole in ("S32", "U32") * (sm >= 90):
        yield _conversion(sass.I2fp, "I2FP{m}", 0x45, "F32", whole)


def _global_memory(sm: int) -> Iterator[Form]:
    def address(descriptor: int) -> list[Field]:
        return [_FAR, Register(descriptor, 2, file="U") if sm >= 80 else Absent(), _OFFSET]

    def place(first: int) -> str:
        base, descriptor, offset = (f"{{{first + k}}}" for k in range(3))
        return f"desc[{descriptor}]" * (sm >= 90) + f"[{base}{'.64' * (sm >= 80)}+{offset}]"

    def bits(old_opcode: int, old_upper: int, opcode: int, upper: int) -> int:
        return opcode | upper << 64 if sm >= 80 else old_opcode | old_upper << 64

    for kind, (order, old, new) in _GLOBAL.items():
        suffix = ".E{m}" + order + ".SYS" * (sm < 80 and "STRONG" not in order)
        if kind in (sass.Stg, sass.StgStrong):
            syntax = f"STG{suffix} {place(0)}, {{3}}"
            yield Form(kind, syntax, bits(0x386, old, 0x986, new), [], [*address(64), _DATA], [_SIZES])
        else:
            syntax = f"LDG{suffix} {{0}}, {place(1)}"
            yield Form(kind, syntax, bits(0x381, old, 0x981, new), [_RESULT], address(32), [_SIZES])
    whole = Choice(73, {"U32=": 0, "S32": 1, "U64=64": 2, "S64": 3 if sm >= 90 else 5})
    real = Choice(73, {"F32=F32.FTZ.RN": 9 if sm >= 90 else 3, "F64=F64.RN": 15 if sm >= 90 else 6})
    sources = [*address(64), _OPERAND]
    for types, returning, updates, (atomic, reduction) in (
        (whole, _UPDATES + " EXCH", _UPDATES, (0x9A8, 0x98E)),
        (real, "ADD", "ADD", (0x9A3, 0x9A6) if sm >= 90 else (0x9A8, 0x98E)),
    ):
        yield Form(sass.Atomg, f"ATOMG.E{{m}}.STRONG.GPU PT, {{0}}, {place(1)}, {{4}}",
                   bits(0x3A8, 0x1F41FF, atomic, 0x81EE1C0), [_OLD], sources, [Choice(87, returning), types])
        yield Form(sass.Red, f"RED{'G' * (sm >= 90)}.E{{m}}.STRONG.GPU {place(0)}, {{3}}",
                   bits(0x98E, 0x114100, reduction, 0xC10E180), [], sources, [Choice(87, updates), types])
    yield Form(sass.AtomgCas, "ATOMG.E.CAS{m}.STRONG.GPU PT, {0}, [{1}+{2}], {3}, {4}",
               bits(0x3A9, 0x1F4100, 0x3A9, 0x1EE100), [_RESULT], [_FAR, _OFFSET, _DATA, _NEW], [_EXCHANGED])


def _near_memory(sm: int) -> Iterator[Form]:
    yield Form(sass.Lds, "LDS{m} {0}, [{1}+{2}]", 0x984, [_RESULT], _NEAR, [_SIZES])
    yield Form(sass.Sts, "STS{m} [{0}+{1}], {2}", 0x388, [], [*_NEAR, _DATA], [_SIZES])
    yield Form(sass.Ldl, "LDL{m} {0}, [{1}+{2}]", 0x983 | 1 << 84, [_RESULT], _NEAR, [_SIZES])
    yield Form(sass.Stl, "STL{m} [{0}+{1}], {2}", 0x387 | 1 << 84, [], [*_NEAR, _DATA], [_SIZES])
    syntax, bits, words = "ATOMS{m} {0}, [{1}+{2}], {3}", 0x38C | 255 * (sm < 80) << 64, Choice(73, "U32= S32")
    for updates, types in (_UPDATES + " EXCH", words), ({"EXCH": 8}, Choice(73, "- - U64=64")):
        yield Form(sass.Atoms, syntax, bits, [_OLD], [*_NEAR, _OPERAND], [Choice(87, updates), types])
    yield Form(sass.Reds, "ATOMS{m} RZ, [{0}+{1}], {2}", bits | 255 << 16, [], [*_NEAR, Register(32)],
               [Choice(87, _UPDATES), words])
    yield Form(sass.AtomsCas, "ATOMS.CAS{m} {0}, [{1}+{2}], {3}, {4}", 0x38D, [_RESULT], [*_NEAR, _DATA, _NEW],
               [_EXCHANGED])
    yield Form(sass.Ldc, "LDC{m} {0}, {1}[{2}]", 0xB82, [_RESULT], [Constant(38, "0"), Register(24)], [_SMALL_SIZES])
    yield Form(sass.Uldc, "ULDC" + _ONE, 0xAB9, [Register(16, "0", file="U")], [Constant(38, "0")],
               [Choice(73, "- - - - 32= 64")])
    yield Form(sass.Umov, "UMOV" + _ONE, 0x882, [_UNIFORM], [_WORD])
    yield Form(sass.Ushf, "USHF.R.U64" + _THREE, 0x899 | 0x8001200 << 64, [_UNIFORM],
               [Register(24, file="U"), _WORD, Register(64, file="U")])


def _control(sm: int) -> Iterator[Form]:
    yield Form(sass.Plop3, "PLOP3.LUT {0}, PT, {1}, {2}, {3}, {4}, 0x0", 0x81C | _NO_SECOND, [_PD],
               [_P, _predicate(77), _predicate(68), Literal(((64, 3), (72, 5)))])
    yield Form(sass.S2r, "S2R {0}, SR{m}", 0x919, [_D], [], [Choice(72, _SPECIAL)])
    yield Form(sass.Vote, "VOTE.ANY {0}, PT, {1}", 0x806 | 1 << 72 | _NO_RESULT, [_D], [_P])
    for bits, lane in (0x589, Register(32)), (0xF89, Literal(((53, 5),))):
        yield Form(sass.Shfl, "SHFL{m} PT, {0}, {1}, {2}, {3}", bits | _NO_RESULT, [_D],
                   [Register(24), lane, Literal(((40, 13),))], [Choice(58, "IDX UP DOWN BFLY")])
    yield Form(sass.Membar, "MEMBAR.SC{m}", 0x992, modifiers=[Choice(76, "CTA - GPU")])
    yield Form(sass.Errbar, "ERRBAR", 0x9AB)
    if sm >= 90:
        yield Form(sass.Cgaerrbar, "CGAERRBAR", 0x5AB)
    yield Form(sass.Cctl, "CCTL.IVALL", 0x98F | 255 << 24 | 4 << 87)
    yield Form(sass.Bar, f"BAR.SYNC{'.DEFER_BLOCKING' * (sm >= 80)} 0x0", 0xB1D | (sm >= 80) << 80)
    yield Form(sass.Nop, "NOP", 0x918)
    if sm < 80:
        yield Form(sass.Bclear, "BMOV.32.CLEAR RZ, {0}", 0x355 | 255 << 16 | 1 << 84, [], [Register(24, file="B")])
    yield Form(sass.Bssy, "BSSY {0}, {1}", 0x945 | _ALWAYS, [], [_B, Distance(((34, 30),))])
    yield Form(sass.Break, "BREAK {0}", 0x942 | _ALWAYS, [], [_B])
    yield Form(sass.Bsync, "BSYNC {0}", 0x941 | _ALWAYS, [], [_B])
    distance = Distance(((16, 8), (34, 48)) if sm >= 90 else ((34, 48),))
    yield Form(machine.JumpOp, "BRA {0}", 0x947 | _ALWAYS, [], [distance])
    yield Form(machine.ExitOp, "EXIT", 0x94D | _ALWAYS)
# fmt: on


@cache
def forms(sm: int) -> list[Form]:
    found = [form for row in (*_ARITHMETIC, *_OWN_ARITHMETIC.get(sm, ())) for form in row.forms()]
    found += [*_conversions(sm), *_global_memory(sm), *_near_memory(sm), *_control(sm)]
    # Volta has no uniform registers.
    return [each for each in found if sm >= 80 or all(field.kinds != "U" for field in (*each.defs, *each.sources))]


@cache
def form_for(sm: int, kind: Kind, modifiers: tuple[str, ...], sources: str) -> Form | None:
    """The first form that has some modifiers, and takes sources of some kinds."""
    for form in forms(sm):
        if form.kind is kind and len(form.sources) == len(sources) and len(form.modifiers) == len(modifiers):
            takes = all(letter in field.kinds for letter, field in zip(sources, form.sources, strict=True))
            if takes and all(name in choice.bits for name, choice in zip(modifiers, form.modifiers, strict=True)):
                return form
    return None
