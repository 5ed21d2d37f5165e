"""Random expressions.

None is a const-expression, whose overflow would be an error; constants reach the optimiser through
`let` and as one operand of two. Every float is a whole number of at most `_FLOAT_LIMIT`, so that
no order of evaluation rounds.
"""

from __future__ import annotations

from functools import cache
from random import Random
from typing import NamedTuple

from loomc.ir.types import (
    BOOL,
    F32,
    F64,
    I32,
    I64,
    U32,
    U64,
    Matrix,
    Pointer,
    Scalar,
    Struct,
    Type,
    Vector,
    component_types,
    matrix,
    scalar_of,
    vector,
    with_scalar,
)
from tools.fuzz.interface import EDGES, SOURCE_WORDS

_FLOAT_LIMIT = 60
#: Roughly how many statements one invocation may run in one call or loop nest.
MOST_WORK = 60
_SUFFIXES = {I32: "i", U32: "u", I64: "li", U64: "lu", F32: "f", F64: "lf"}
_BIT_FUNCTIONS = ["countOneBits", "reverseBits", "countLeadingZeros", "countTrailingZeros"]
_BIT_FUNCTIONS += ["firstLeadingBit", "firstTrailingBit"]
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


class Variable(NamedTuple):
    text: str
    type: Type
    #: The address space that it can be written in, or "" if it is read-only.
    space: str = ""
    #: A loop counter's or an id's bound.
    below: int = 0


class Function(NamedTuple):
    name: str
    params: list[Type]
    returns: Type | None
    work: int


@cache
def _within(held: Type) -> frozenset[Type]:
    return frozenset(component_types(held))


class Expressions:
    def __init__(self, seed: int, extended: bool) -> None:
        self.random = Random(seed)
        self.extended = extended
        self.scalars = [U32, U32, U32, I32, I32, F32, BOOL, *([I64, U64, F64] if extended and seed % 2 else [])]
        self.variables: list[Variable] = []
        self.functions: list[Function] = []
        #: How often the code being written may run, and how much its function runs so far.
        self.repeats, self.work = 1, 0

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, *texts: str) -> str:
        return self.random.choice(texts)

    def scalar(self, kinds: str = "iufb") -> Scalar:
        return self.random.choice([each for each in self.scalars if each.kind in kinds])

    def literal(self, held: Type, number: int | None = None) -> str:
        if held.count:
            return f"{held}({', '.join(self.literal(held.part(index), number) for index in range(held.count))})"
        scalar = scalar_of(held)
        if scalar is BOOL:
            return self.pick("true", "false")
        if number is None and (scalar.kind == "f" or self.chance(0.6)):
            number = self.random.randint(0 if scalar.kind == "u" else -4, 9)
        elif number is None:
            number = self.random.choice([*EDGES, scalar.lowest, scalar.highest, -1])
            number = (number - scalar.lowest) % (1 << scalar.bits) + scalar.lowest
        suffix = _SUFFIXES[scalar]
        if scalar.kind == "i" and number == scalar.lowest:
            return f"({number + 1}{suffix} - 1{suffix})"
        text = f"{number}.0{suffix}" if scalar.kind == "f" else f"{number}{suffix}"
        return f"({text})" if number < 0 else text

    def operand(self, held: Type, depth: int) -> str:
        return self.literal(held) if held.leaves < 4 and self.chance(0.4) else self.value(held, depth)

    def small(self, depth: int, low: int, high: int, shape: Type = U32) -> str:
        """A literal within bounds, or anything at run time."""
        if self.chance(0.6):
            return self.literal(shape, self.random.randint(low, high))
        # naga takes a literal lane of a run-time vector for a constant, and refuses it if it is out of bounds.
        return f"({self.value(shape, depth)} | {shape}())" if shape.count else self.value(shape, depth)

    def index(self, count: int, depth: int) -> str:
        random = self.random
        counters = [each for each in self.variables if each.below and (self.extended or each.below <= count)]
        if counters and self.chance(0.5):
            counter = random.choice(counters[-3:]).text
            if self.extended and self.chance(0.5):
                return f"{counter} {self.pick('+', '-', '*', '/', '%', '|', '^', '>>', '<<')} {random.randint(1, 3)}"
            return counter
        if self.chance(0.55):
            return str(random.randrange(count))
        if self.extended and self.chance(0.5):
            count += random.randint(1, 2)
        if self.chance(0.25):
            signed = self.value(I32, depth - 1)
            return f"{signed} % {count}" if self.extended else f"clamp({signed}, 0, {count - 1})"
        forms = "{} % {count}u", "min({}, {last}u)", "{} & {last}u"
        return self.pick(*forms).format(self.value(U32, depth - 1), count=count, last=count - 1)

    def step(self, text: str, held: Type, wanted: Type | None, depth: int) -> tuple[str, Type]:
        """One part of a composite, which holds the type `wanted` if there is one."""
        if isinstance(held, Struct):
            member = self.random.choice([each for each in held.members if not wanted or wanted in _within(each.type)])
            return f"{text}.{member.name}", member.type
        if isinstance(held, Vector) and self.chance(0.7):
            return f"{text}.{self.random.choice('xyzw'[: held.count])}", held.element
        return f"{text}[{self.index(held.count, depth)}]", held.part(0)

    def path(self, variable: Variable, wanted: Type, depth: int) -> str:
        text, held = variable.text, variable.type
        while held is not wanted:
            text, held = self.step(text, held, wanted, depth)
        return text

    def recent(self, candidates: list[Variable]) -> Variable:
        return candidates[-1 - int(self.random.random() ** 1.5 * len(candidates))]

    def value(self, held: Type, depth: int) -> str:
        if depth <= 0 or self.chance(0.6 if held.is_aggregate else 0.2):
            holders = [each for each in self.variables if held in _within(each.type)]
            if depth < -1:
                holders = [each for each in holders if each.type is held]
            if holders and self.chance(0.92):
                return self.path(self.recent(holders), held, depth)
            return self.constructed(held, min(depth, 0)) if held.count else self.fresh(scalar_of(held))
        depth -= 1
        if self.chance(0.3) and (made := self.call([f for f in self.functions if f.returns is held], depth)):
            return made
        if isinstance(held, Matrix) and self.chance(0.5):
            return f"transpose({self.value(matrix(held.scalar, held.element.count, held.count), depth)})"
        if held.is_aggregate or (held.count and self.chance(0.2)):
            return self.constructed(held, depth)
        if self.chance(0.08):
            mask = with_scalar(held, BOOL) if self.chance(0.5) else BOOL
            return f"select({self.operand(held, depth)}, {self.operand(held, depth)}, {self.value(mask, depth)})"
        if self.chance(0.08):
            source = vector(scalar_of(held), self.random.randint(2, 4))
            lanes = "".join(self.random.choices("xyzw"[: source.count], k=held.count or 1))
            return f"({self.value(source, depth)}).{lanes}"
        return {"b": self.boolean, "f": self.floating}.get(held.kind, self.integer)(held, depth)

    def fresh(self, scalar: Scalar) -> str:
        """A value that needs no variable."""
        at = self.random.randrange(SOURCE_WORDS // 2)
        # Accesses to buffers are most of what lavapipe spends its time compiling.
        word = self.pick("lane", "noise.x", "noise.y", "noise.z", f"(noise.x >> {at}u)", f"(noise.y ^ {at}u)")
        if self.chance(0.08):
            word = self.pick(f"src[lane + {at}u]", f"src[{at}]")
        if self.extended and self.chance(0.06):
            word = self.pick(f"src[{word}]", f"src[arrayLength(&src) - ({word} & 1u)]")
        if scalar.kind in "bf":
            return f"({word} % 3u == 1u)" if scalar is BOOL else f"{scalar}({word} & 7u)"
        return word if scalar is U32 else f"{scalar}({word})"

    def constructed(self, held: Type, depth: int) -> str:
        if isinstance(held, Vector) and self.chance(0.3):
            return f"{held}({self.value(held.element, depth)})"
        live = self.random.randrange(held.count)
        parts = [
            self.value(held.part(i), depth - 1) if i == live or self.chance(0.2) else self.literal(held.part(i))
            for i in range(held.count)
        ]
        return f"{held}({', '.join(parts)})"

    def call(self, candidates: list[Function], depth: int) -> str | None:
        affordable = [each for each in candidates if each.work * self.repeats <= MOST_WORK]
        if not affordable:
            return None
        function, args = self.random.choice(affordable), []
        # WGSL forbids two pointer arguments into one variable, and taking the address of a vector's lane.
        free = list(self.variables)
        for param in function.params:
            if not isinstance(param, Pointer):
                args.append(self.operand(param, depth))
                continue
            roots = [each for each in free if each.space == param.space and param.pointee in _within(each.type)]
            # naga panics on an argument that points to a part of a variable.
            roots = [each for each in roots if self.extended or each.type is param.pointee]
            if not roots:
                return None
            root = self.random.choice(roots)
            free.remove(root)
            text, held = root.text, root.type
            while held is not param.pointee:
                if isinstance(held, Vector):
                    return None
                text, held = self.step(text, held, param.pointee, depth)
            args.append(f"&{text}")
        self.work += function.work * self.repeats
        return f"{function.name}({', '.join(args)})"

    def pair(self, held: Type, depth: int) -> tuple[str, str]:
        a = self.value(held, depth)
        b = a if self.chance(0.04) and len(a) < 12 else self.operand(held, depth)
        return (a, b) if self.chance(0.75) else (b, a)

    def boolean(self, held: Type, depth: int) -> str:
        roll = self.random.random()
        if roll < 0.55:
            a, b = self.pair(with_scalar(held, self.scalar("iuf")), depth)
            return f"(({a}) {self.pick(*_COMPARISONS)} ({b}))"
        if roll < 0.8:
            a, b = self.pair(held, depth)
            return f"({a} {self.pick('&', '|', '==', '!=', *([] if held.count else ['&&', '||'] * 4))} {b})"
        if roll < 0.88:
            return f"(!{self.value(held, depth)})"
        if roll < 0.94 and not held.count:
            return f"{self.pick('all', 'any')}({self.value(vector(BOOL, self.random.randint(2, 4)), depth)})"
        return f"{held}({self.value(with_scalar(held, self.scalar()), depth)})"

    def integer(self, held: Type, depth: int) -> str:
        roll, scalar = self.random.random(), scalar_of(held)
        if roll < 0.45:
            a, b = self.pair(held, depth)
            return f"({a} {self.pick(*'+++--**&|^')} {b})"
        if roll < 0.52:
            a, b = self.pair(held, depth)
            return f"{self.pick('min', 'max')}({a}, {b})"
        if roll < 0.64:
            source = with_scalar(held, self.scalar())
            value = self.value(source, depth)
            if source.kind == "f" and self.chance(0.3):
                value = f"{value} * {self.pick('0.25', '268435456.0', '4611686018427387904.0')}"
            same_bits = source.kind in "iu" and source.size == held.size and self.chance(0.5)
            return f"bitcast<{held}>({value})" if same_bits else f"{held}({value})"
        a = self.value(held, depth)
        if roll < 0.74:
            divisor = self.small(depth, 1, 9, held)
            return f"({a} {self.pick('/', '%')} {'-' if scalar.kind == 'i' and self.chance(0.2) else ''}{divisor})"
        if roll < 0.83:
            return f"({a} {self.pick('<<', '>>')} {self.small(depth, 0, scalar.bits - 1, with_scalar(held, U32))})"
        if roll < 0.88:
            return self.pick("(~{})", "abs({})", *(["(-{})", "sign({})"] if scalar.kind == "i" else [])).format(a)
        if roll < 0.93:
            return f"{self.pick(*_BIT_FUNCTIONS)}({a})"
        if roll < 0.96:
            field = f"{self.small(depth, 0, 16)}, {self.small(depth, 0, 16)}"
            return self.pick(f"extractBits({a}, {field})", f"insertBits({a}, {self.operand(held, 0)}, {field})")
        if scalar.bits == 32 and self.chance(0.3):
            packed, lanes = f"4x{scalar.kind.upper()}8", vector(scalar, 4)
            word = f"pack{packed}{self.pick('', 'Clamp')}({self.value(lanes, depth)})"
            return f"unpack{packed}({word}).{'wzyx'[: held.count or 1]}"
        if roll < 0.98 or held.count:
            return f"clamp({a}, {self.value(held, 0)}, {self.operand(held, 0)})"
        if held in (U32, I32) and self.chance(0.5):
            return f"dot4{'U' if held is U32 else 'I'}8Packed({self.value(U32, depth)}, {self.operand(U32, 0)})"
        return f"dot({vector(scalar, 2)}({a}, {self.operand(held, 0)}), {self.operand(vector(scalar, 2), 0)})"

    def floating(self, held: Type, depth: int) -> str:
        roll, scalar = self.random.random(), scalar_of(held)
        if roll < 0.2:
            source = with_scalar(held, self.scalar())
            value = self.value(source, depth)
            return f"{held}({value} % {self.literal(source, 50)})" if source.kind in "iu" else f"{held}({value})"
        if roll < 0.35:
            forms = "(-{})", "abs({})", "sign({})", "floor({} * 0.5)", "ceil({} * 0.25)", "trunc({} * 0.75)"
            return self.pick(*forms, "round({} * 0.5)", "(fract({} * 0.25) * 4.0)").format(self.value(held, depth))
        if roll < 0.45:
            return f"{self.pick('min', 'max', 'step')}({', '.join(self.pair(held, depth))})"
        if roll < 0.6 or (held.count and roll < 0.7):
            grown = self.product(held, vector(scalar, self.random.randint(2, 3)), depth)
        else:
            forms = "{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} * {1} + {2}", "{2} - {0} * {1}", "{0} * {1} - {2}"
            grown = self.pick(*forms, "fma({0}, {1}, {2})").format(*self.pair(held, depth), self.operand(held, 0))
        return f"clamp({grown}, {held}(-{_FLOAT_LIMIT}.0), {held}({_FLOAT_LIMIT}.0))"

    def product(self, held: Type, other: Vector, depth: int) -> str:
        value = self.value(other, depth)
        if not held.count:
            if self.chance(0.2):
                return f"determinant({self.value(matrix(other.scalar, 2, 2), depth)})"
            return f"dot({value}, {self.operand(other, 0)})"
        if held is other and held.count == 3:
            return f"cross({value}, {self.operand(other, 0)})"
        if self.chance(0.5):
            return f"{value} * {self.value(matrix(other.scalar, held.count, other.count), 0)}"
        left = self.value(matrix(other.scalar, other.count, held.count), 0)
        if self.chance(0.3):
            left = f"({left} * {self.value(matrix(other.scalar, other.count, other.count), 0)})"
        elif self.chance(0.3):
            left = f"({left} * 2.0 {self.pick('+', '-')} {self.literal(matrix(other.scalar, other.count, held.count))})"
        return f"{left} * {value}"
