"""The folds, the devices, the algebraic rules and the intervals, against formulas that are written here."""

import math
import operator
import random
from functools import cache
from itertools import cycle, islice, product
from typing import NamedTuple

import mpmath
import numpy as np
import pytest

import loomc
from loomc.analysis import ranges
from loomc.backends.reference import execute
from loomc.dialects import arith, bitwise, loom
from loomc.dialects.builder import Builder
from loomc.driver.compiler import Compilation
from loomc.driver.options import Options
from loomc.ir.core import Block, types_of
from loomc.ir.types import BOOL, F16, F32, F64, I32, I64, SCALARS, U32, U64, Type, array, vector, with_scalar
from loomc.passes.support import folding
from loomc.support.diagnostics import Report, Source

ROWS = 256
INTEGERS = (I32, U32, I64, U64)
#: `test_precision_builtins.py` checks the others.
OPS = {
    name.removeprefix("bitwise."): kind for name, kind in arith.OPS.items() if not kind.name.startswith("precision.")
}
FEATURES = {F16: {"f16", "storage16"}, F64: {"f64"}, I64: {"int64"}, U64: {"int64"}}


def dtype(shape):
    return np.dtype("u4" if shape.kind == "b" else f"{shape.kind}{shape.scalar.size}")


def held(scalar, value):
    """A number as a type holds it."""
    if scalar.kind == "b":
        return bool(value)
    if scalar.kind == "f":
        return float(dtype(scalar).type(value))
    value = int(value) % 2**scalar.bits
    return value - 2**scalar.bits if scalar.kind == "i" and value >= 2 ** (scalar.bits - 1) else value


@pytest.fixture(autouse=True)
def quiet_floats():
    with np.errstate(all="ignore"):
        yield


def edges(scalar):
    if scalar.kind == "b":
        return [False, True]
    if scalar.kind == "f":
        info = np.finfo(dtype(scalar))
        sizes = [0.0, 0.1, 0.5, 1.0, 1.5, 2.5, 3.0, 100.75, info.tiny, info.smallest_subnormal, info.max, math.inf]
        sizes += [0.5 - info.epsneg / 2, 2.0**info.nmant + 1, 2.0**31, 2.0**32, 2.0**63, 2.0**64]
        return [held(scalar, sign * float(size)) for size in sizes for sign in (1, -1)] + [math.nan]
    top = 2 ** (scalar.bits - 1)
    numbers = [0, 1, 2, 7, 31, 32, 33, 64, -1, -2, -7, top, top - 1, top + 1, 2**32 + 2**24 + 1, 0x9E3779B97F4A7C15]
    return [held(scalar, each) for each in numbers]


def binary(t, x):
    return format(x % 2**t.bits, f"0{t.bits}b")


def quotient(t, x, y):
    if t.kind == "f":
        return np.float64(x) / y
    return x if y == 0 else x // y + (x % y != 0 and (x < 0) != (y < 0))


def extract_bits(t, x, offset, count):
    field = binary(t, x)[::-1][offset : offset + count][::-1]
    return int(field.rjust(t.bits, field[0] if field and t.kind == "i" else "0"), 2)


def insert_bits(t, x, new, offset, count):
    bits, field = binary(t, x)[::-1], binary(t, new)[::-1][:count]
    return int((bits[:offset] + field + bits[offset + len(field) :])[: t.bits][::-1], 2)


def highest(t, x, bit):
    return binary(t, x)[::-1].rfind(bit)


def dot4(kind):
    return lambda t, *words: math.prod(np.array([word], "u4").view(kind).astype(int) for word in words).sum()


def precise(function, fallback):
    """mpmath's value. It has no signed zeros, and leaves the real line where NumPy gives NaN."""

    def formula(t, *args):
        rough = fallback(*np.array(args))
        if not all(args) or not np.isfinite([*args, rough]).all():
            return rough
        with mpmath.workprec(160):
            return float(function(*map(mpmath.mpf, args)))

    return formula


def rough_fma(x, y, z):
    return z if np.isinf(z) and np.isfinite([x, y]).all() else x * y + z


def plain(function):
    return lambda t, *args: function(*args)


# fmt: off
FORMULAS = {
    **{name: plain(getattr(operator, name)) for name in ("add", "sub", "mul", "neg", "abs", "eq", "ne", "lt", "le")},
    **{name: plain(getattr(np, name)) for name in ("floor", "ceil", "trunc", "round", "sqrt")},
    **{name: precise(getattr(mpmath, name), getattr(np, name)) for name in (
        "exp", "log", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh",
        "atanh")},
    "exp2": precise(lambda x: 2**x, np.exp2),
    "log2": precise(lambda x: mpmath.log(x, 2), np.log2),
    "pow": precise(mpmath.power, np.pow),
    "rsqrt": precise(lambda x: x**-0.5, lambda x: 1 / np.sqrt(x)),
    "fma": precise(lambda x, y, z: x * y + z, rough_fma),
    "div": quotient,
    "rem": lambda t, x, y: np.fmod(x, y) if t.kind == "f" else x - y * quotient(t, x, y) if y else 0,
    "min": lambda t, x, y: y if x != x or y < x else x,
    "max": lambda t, x, y: y if x != x or y > x else x,
    "and": plain(operator.and_), "or": plain(operator.or_), "xor": plain(operator.xor),
    "not": lambda t, x: not x if t is BOOL else -1 - x,
    "shl": lambda t, x, n: x * 2 ** (n % t.bits),
    "shr": lambda t, x, n: x // 2 ** (n % t.bits),
    "select": lambda t, c, x, y: (y, x)[c],
    "ldexp": lambda t, x, n: np.ldexp(x, np.int32(n)),
    "mantissa": lambda t, x: np.frexp(x)[0],
    "exponent": lambda t, x: np.frexp(x)[1],
    "popcount": lambda t, x: binary(t, x).count("1"),
    "reverse_bits": lambda t, x: sum(int(bit) << at for at, bit in enumerate(binary(t, x))),
    "msb": lambda t, x: highest(t, x, "1"),
    "extract_bits": extract_bits,
    "insert_bits": insert_bits,
    "rotate_left": lambda t, x, n: int((binary(t, x) * 2)[n % t.bits :][: t.bits], 2),
    "leading_zeros": lambda t, x: (binary(t, x) + "1").find("1"),
    "trailing_zeros": lambda t, x: (binary(t, x)[::-1] + "1").find("1"),
    "leading_bit": lambda t, x: highest(t, x, "0" if x < 0 else "1"),
    "trailing_bit": lambda t, x: binary(t, x)[::-1].find("1"),
    "dot4_i8": dot4("i1"),
    "dot4_u8": dot4("u1"),
}

#: Where WGSL bounds an f32 op's error: the operands' intervals, and the error in ULPs or else an absolute one.
#: The bounds that it only inherits from a formula are worked out for these intervals.
ACCURACY = {
    "exp": ([(-4, 4)], 11, 0), "exp2": ([(-4, 4)], 11, 0),
    "log": ([(0.1, 100)], 3, 2**-21), "log2": ([(0.1, 100)], 3, 2**-21), "pow": ([(0.5, 4), (-2, 2)], 64, 0),
    "sin": ([(-3, 3)], 0, 2**-11), "cos": ([(-3, 3)], 0, 2**-11), "tan": ([(-1, 1)], 0, 2**-8),
    "asin": ([(-0.9, 0.9)], 4100, 6.81e-5), "acos": ([(-0.9, 0.9)], 4100, 6.77e-5),
    "atan": ([(-8, 8)], 4096, 0), "atan2": ([(-8, 8), (-8, 8)], 4096, 0),
    "sinh": ([(-2, 2)], 16, 1e-6), "cosh": ([(-2, 2)], 16, 0), "tanh": ([(-2, 2)], 0, 1e-5),
    "asinh": ([(-2, 8)], 8, 4e-6), "acosh": ([(1.5, 8)], 8, 2e-6), "atanh": ([(-0.8, 0.8)], 8, 1e-6),
    "sqrt": ([(0.01, 1000)], 7, 0), "rsqrt": ([(0.01, 1000)], 2, 0), "div": ([(-100, 100), (0.1, 100)], 3, 0),
    "fma": ([(0.1, 10)] * 3, 3, 0), "rem": ([(-7.9, -6.6), (2.7, 3.2)], 0, 2e-6), "ldexp": ([(-4, 4), (-8, 8)], 0, 0),
}
# fmt: on
#: The IR defines these for NaN and the infinities on every device.
TOTAL = ("eq", "ne", "lt", "le", "min", "max", "convert")


def convert(source, target, x):
    if source.kind != "f" or target.kind not in "iu":
        return x if source.kind == "f" or target.kind != "f" else dtype(source).type(x).astype(dtype(target))
    # WGSL clamps to the integers that the float type holds exactly.
    info, top = np.iinfo(dtype(target)), float(np.finfo(dtype(source)).max)
    most = dtype(source).type(min(info.max, top))
    most = int(most if int(most) <= info.max else np.nextafter(most, most.dtype.type(0)))
    return 0 if x != x else int(min(max(x, info.min, -top), most))


def formula(name, given, result, args):
    source, target = given[0].scalar, result.scalar
    if name == "convert":
        return held(target, convert(source, target, *args))
    if name == "bitcast":
        return np.array(args, dtype(source)).view(dtype(target)).item()
    return held(target, FORMULAS[name](source, *args))


class Case(NamedTuple):
    name: str
    given: tuple[Type, ...]
    result: Type

    def __str__(self):
        return f"{self.name}({', '.join(map(str, self.given))}) -> {self.result}"

    def rows(self, bounded):
        """Edge values, or with `bounded`, random ones from where the op's accuracy is specified."""
        rng, shapes = random.Random(str(self)), self.given
        if bounded:
            spans = list(zip(shapes, ACCURACY[self.name][0], strict=True))
            return [tuple(held(each, rng.uniform(*span)) for each, span in spans) for _ in range(ROWS)]
        pools = [edges(each) for each in shapes]
        if math.prod(map(len, pools)) <= ROWS:
            return list(islice(cycle(product(*pools)), ROWS))
        return [tuple(map(rng.choice, pools)) for _ in range(ROWS)]

    def expected(self, rows):
        distinct = {repr(row): row for row in rows}
        known = {key: formula(*self, row) for key, row in distinct.items()}
        return [known[repr(row)] for row in rows]


def cases_of(scalar):
    """Every op that takes this scalar type, with each type that it can give."""
    found = []
    for name, kind in OPS.items():
        if scalar.kind not in kind.kinds or kind in (arith.TRANSCENDENTAL if scalar is F64 else arith.BEYOND_GLSL):
            continue
        for others in dict.fromkeys((scalar, U32, I32)):
            leading = {"select": (BOOL, scalar, scalar), "insert_bits": (scalar, scalar)}.get(name, (scalar,))
            given = leading + (others,) * (kind.arity - len(leading))
            results = [kind.typing(given, wanted) for wanted in SCALARS.values()]
            found += [Case(name, given, result) for result in results if result and not result.count]
    return list(dict.fromkeys(found))


def test_every_op_has_a_formula():
    # These take or give whole vectors. `test_wgsl_builtins.py` checks their folds and the devices.
    on_vectors = {bitwise.MortonEncode, bitwise.MortonDecode, arith.PackHalves, arith.UnpackHalves}
    checked = {OPS[case.name] for scalar in SCALARS.values() for case in cases_of(scalar)}
    # `test_f64_functions.py` and `test_f32_functions.py` check those that loomc always links.
    assert checked | on_vectors | {*arith.BEYOND_GLSL} == {*OPS.values()}


@cache
def table(case, bounded=False):
    rows = case.rows(bounded)
    return rows, case.expected(rows)


def agrees(case, found, expected, ulps=0, absolute=0.0, signed_zero=True):
    if case.result.kind != "f":
        return found == expected
    if found == expected:
        return not signed_zero or case.name in ("min", "max") or math.copysign(1, found) == math.copysign(1, expected)
    if not math.isfinite(expected):
        return found != found and expected != expected
    ulp = 2.0 ** (math.frexp(expected)[1] - np.finfo(dtype(case.result)).nmant - 1) if expected else 0
    ulp = max(ulp, float(np.finfo(dtype(case.result)).smallest_subnormal))
    return abs(found - expected) <= max(ulps * ulp, absolute)


def host_ulps(case):
    """The C library and NumPy round only the basic operations correctly."""
    return 4 if OPS[case.name] in arith.TRANSCENDENTAL else 1 if case.name in ("rsqrt", "fma") else 0


@pytest.mark.parametrize("scalar", SCALARS.values(), ids=str)
def test_folds(scalar):
    wrong = {}
    for case in cases_of(scalar):
        for bounded in {False, scalar.kind == "f" and case.name in ACCURACY}:
            for row, expected in zip(*table(case, bounded), strict=True):
                if any(each != each for each in row):
                    continue
                found = arith.evaluate(OPS[case.name], case.result, case.given, row)
                declined = found is None and not np.isfinite([*map(float, row), float(expected)]).all()
                if not declined and (found is None or not agrees(case, found, expected, host_ulps(case))):
                    wrong[str(case)] = row, found, expected
    assert wrong == {}


def launch(jobs, lanes, device):
    """Run each case on its rows, all in one kernel, as scalars or as vectors of `lanes`."""
    members, lines, raw = [], [], bytearray()

    def shaped(scalar):
        return vector(scalar, lanes) if lanes > 1 else scalar

    def slot(scalar, column):
        index, shape = len(members), shaped(U32 if scalar is BOOL else scalar)
        whole = array(shape, ROWS // lanes)
        members.append(f"m{index}: {whole} at {len(raw)}")
        raw.extend(np.array(column, dtype(scalar)).tobytes())
        lines.append(f"%m{index} = loom.constant<{index}> : u32")
        lines.append(f"%a{index} = loom.access(%io, %m{index}) : ptr<storage, {whole}>")
        lines.append(f"%p{index} = loom.access(%a{index}, %i) : ptr<storage, {shape}>")
        return index, shape

    loaded, starts = {}, []
    for case, rows in jobs:
        args = []
        for scalar, column in zip(case.given, zip(*rows, strict=True), strict=True):
            key = scalar, repr(column)
            if key not in loaded:
                index, shape = slot(scalar, column)
                lines.append(f"%w{index} = loom.load(%p{index}) : {shape}")
                lines.append(f"%x{index} = loom.convert(%w{index}) : {shaped(scalar)}")
                loaded[key] = f"%x{index}"
            args.append(loaded[key])
        starts.append(len(raw))
        index, shape = slot(case.result, [1] * ROWS)
        lines.append(f"%r{index} = {OPS[case.name].name}({', '.join(args)}) : {shaped(case.result)}")
        lines.append(f"%w{index} = loom.convert(%r{index}) : {shape}")
        lines.append(f"loom.store(%p{index}, %w{index})")
    header = f"""
        %io = loom.global<name = io, group = 0, binding = 0>
            : ptr<storage, struct<S, {len(raw)}, 32, {{{", ".join(members)}}}>>
        loom.func<name = main, workgroup_size = [{ROWS // lanes}, 1, 1]>(%io) {{
        %i = loom.builtin<local_invocation_index> : u32
    """
    memory = np.frombuffer(raw, np.uint8)
    module = loomc.compile(
        header + "\n".join(lines) + "\nloom.return }",
        "mlir",
        opt=0,
        fp="strict",
    )
    module["main"](memory, groups=1, device=device)
    return [
        memory[start:].view(dtype(case.result))[:ROWS].tolist() for (case, _), start in zip(jobs, starts, strict=True)
    ]


def specified(case, row, expected):
    """Whether a GPU owes a result: it may flush subnormals, and give anything in place of infinity or NaN."""
    for scalar, value in (*zip(case.given, row, strict=True), (case.result, expected)):
        if scalar.kind == "f" and value:
            total = case.name in TOTAL and (case.name != "convert" or case.result.kind != "f")
            if abs(value) < np.finfo(dtype(scalar)).tiny or not (total or math.isfinite(value)):
                return False
    return True


@pytest.mark.parametrize("lanes", [1, 4], ids=["scalars", "vectors"])
@pytest.mark.parametrize("scalar", SCALARS.values(), ids=str)
def test_devices(scalar, lanes, device):
    if not FEATURES.get(scalar, set()) <= device.features:
        pytest.skip(f"the device has no {scalar}")
    on_gpu, wrong = device.kind != "reference", {}
    cases = [case for case in cases_of(scalar) if FEATURES.get(case.result, set()) <= device.features]
    cases = [case for case in cases if lanes == 1 or not case.name.startswith("dot4")]
    bounded = [on_gpu and scalar.kind == "f" and case.name in ACCURACY for case in cases]
    tables = [table(*each) for each in zip(cases, bounded, strict=True)]
    outputs = launch([(case, rows) for case, (rows, _) in zip(cases, tables, strict=True)], lanes, device)
    for case, loose, (rows, expectations), output in zip(cases, bounded, tables, outputs, strict=True):
        # What WGSL calls correctly rounded may be either neighbour of the true value.
        ulps, absolute = (int(case.name in ("add", "sub", "mul", "convert")) if on_gpu else host_ulps(case)), 0
        if loose:
            _, ulps, absolute = ACCURACY[case.name]
            if scalar is F16:
                ulps, absolute = min(ulps, 16), absolute and 2**-4 if case.name == "tan" else absolute and 2**-6
        for row, found, expected in zip(rows, output, expectations, strict=True):
            if (not on_gpu or specified(case, row, expected)) and not agrees(
                case, found, expected, ulps, absolute, signed_zero=not on_gpu
            ):
                wrong[str(case)] = row, found, expected
    assert wrong == {}


class Algebra:
    """Expressions in x, y and a condition, with their values on some rows by the formulas above."""

    def __init__(self, shape, fast):
        rng, scalar = random.Random(str(shape)), shape.scalar
        function = loom.FuncOp(
            props=loom.FuncOp.props_of(symbol="f"), blocks=[Block([shape, shape, with_scalar(shape, BOOL)])]
        )
        self.plain, self.folder = Builder(function), folding.FoldingBuilder(function, fast)
        self.x, self.y, self.c = function.body.params
        # Fast rules keep only the results of arithmetic that does not round.
        pool = [-3.0, 0.5, 1.0, 6.0] if fast else edges(scalar)
        self.rows = 2 * (len(pool) // 2 + 2)
        xs = list(islice(cycle(pool), self.rows))
        self.known = {self.x: xs, self.y: [rng.choice([x, *pool]) for x in xs]}
        self.known[self.c] = [rng.random() < 0.5 for _ in xs]

    def constants(self, shape):
        numbers = {"b": [0, 1], "f": [0.0, -0.0, 1.0, -1.0, 4.0, 3.0]}.get(shape.kind)
        numbers = [held(shape.scalar, each) for each in numbers or [0, 1, -1, 4, 7, 32, 2 ** (shape.scalar.bits - 1)]]
        if shape.count:
            numbers = [*((each, each) for each in numbers), (numbers[0], numbers[1]), (numbers[1], numbers[0])]
        return [self.plain.constant(shape, each) for each in numbers]

    def values(self, value):
        if value.constant is not None:
            return list(islice(cycle(value.constant if value.type.count else [value.constant]), self.rows))
        if value not in self.known:
            self.known[value] = self.apply(type(value.op), value.op.args, value.type)
        return self.known[value]

    def apply(self, kind, args, result):
        rows = zip(*map(self.values, args), strict=True)
        return [formula(kind.name.partition(".")[2], types_of(args), result, row) for row in rows]

    def candidates(self):
        """Each op that has a rule, on leaves and on the ops that rules look into."""
        shape, b = self.x.type, self.plain
        targets = [with_scalar(shape, each) for each in SCALARS.values()]
        fixed = self.constants(shape)
        leaves = [self.x, self.y, self.c, *fixed, *self.constants(self.c.type)]
        leaves += self.constants(with_scalar(shape, U32))

        def typed(kind, operands, wanted=(None,)):
            for args, target in product(operands, wanted):
                result = args[-1 if kind is arith.Select else 0].type.kind in kind.kinds and kind.typing(
                    types_of(args), target
                )
                if result:
                    yield kind, args, result

        inner = [each for name in ("add", "mul") for each in typed(OPS[name], [(self.x, c) for c in fixed[3:5]])]
        inner += [each for name in ("eq", "ne", "lt", "le") for each in typed(OPS[name], [(self.x, self.y)])]
        inner += [each for name in ("neg", "not") for each in typed(OPS[name], [(self.x,), (self.c,)])]
        nested = [b.pure(*each) for each in inner]
        for kind in (arith.Convert, arith.Bitcast):
            firsts = [b.pure(*each) for each in typed(kind, [(self.x,)], targets)]
            yield from typed(kind, [(each,) for each in (self.x, *firsts)], targets)
        operands = list(dict.fromkeys(leaves + nested))
        for kind in folding._RULES.keys() - {arith.Convert, arith.Bitcast, arith.Select}:
            yield from typed(kind, product(operands, repeat=kind.arity))
        sides = [self.x, self.y, *fixed[:2]]
        yield from typed(arith.Select, product(operands, sides, sides))

    def check(self):
        """The ops whose rules fired, and the rewrites that changed a result."""
        fired, wrong = set(), []
        for kind, args, result in self.candidates():
            if all(arg.constant is not None for arg in args):
                continue
            simpler = self.folder.simpler(kind, args, result, None)
            if simpler is not None:
                fired.add(kind)
                found, expected = self.values(simpler), self.apply(kind, args, result)
                if self.folder.fast and result.kind == "f":
                    same = np.allclose(found, expected, rtol=1e-6)
                else:
                    same = repr(found) == repr(expected) or (
                        kind in (arith.Min, arith.Max) and self.equal(found, expected)
                    )
                if simpler.type is not result or not same:
                    wrong.append((kind.short, [arg.constant or (arg.op and arg.op.name) for arg in args], str(result)))
        return fired, wrong

    @staticmethod
    def equal(found, expected):
        """But for the sign of zero, which min and max may take from either operand."""
        return np.array_equal(found, expected, equal_nan=True)


def test_algebraic_rules_keep_results():
    shapes = [(each, False) for each in (*SCALARS.values(), vector(U32, 2), vector(F32, 2))] + [(F32, True)]
    outcomes = {(str(shape), fast): Algebra(shape, fast).check() for shape, fast in shapes}
    assert {key: wrong for key, (_, wrong) in outcomes.items() if wrong} == {}
    assert set().union(*(fired for fired, _ in outcomes.values())) == folding._RULES.keys()


@pytest.mark.parametrize("order", [(0, 1), (1, 0), (0, 0)])
def test_a_vector_is_its_own_lanes_only_in_order(order):
    function = loom.FuncOp(props=loom.FuncOp.props_of(symbol="f"), blocks=[Block([vector(U32, 2)])])
    b, whole = folding.FoldingBuilder(function), function.body.params[0]
    assert (b.construct(whole.type, [b.extract(whole, lane) for lane in order]) is whole) == (order == (0, 1))


@pytest.mark.parametrize("scalar", INTEGERS, ids=str)
def test_the_interval_of_an_op_holds_its_results(scalar):
    rng, wrong = random.Random(5), {}

    def sample(scalar):
        low, high = sorted(rng.choice(edges(scalar) + list(range(12))) for _ in range(2))
        return (low, high), {low, high, rng.randint(low, high), *(x for x in (-1, 0, 1) if low <= x <= high)}

    for (kind, rule), _ in product(ranges._BINARY.items(), range(200)):
        (a, xs), (b, ys) = sample(scalar), sample(U32 if kind in (arith.Shl, arith.Shr) else scalar)
        if interval := rule(a, b, scalar):
            low, high = ranges._wrapped(interval, scalar)
            for row in product(xs, ys):
                if not low <= formula(kind.name.partition(".")[2], [scalar], scalar, row) <= high:
                    wrong[kind.short] = a, b, row
    assert wrong == {}


#: Each @(value) is watched. OP is a comparison, K and L are constants, and STOP ends a loop that runs too long.
WATCHED = """
    if a OP K { @(a); } else { @(a); }
    if a OP K && L OP b { @(a); @(b); } else { @(a); }
    if (a OP K) | !(b OP a) { @(b); } else { @(a); @(b); }
    let m = min(b, K); if a OP m { @(a); @(m); } @(a);
    var v = K; if a OP L { v = a; } @(v); @(select(a & K, L, b OP a));
    for (var i = K; i OP L; i += 1) { @(i); STOP }
    for (var i = K; i OP b; i += L) { @(i); STOP }
    for (var i = a & 15; L OP i; i -= 3) { @(i); if i == b { continue; } STOP }
    for (var i = K + (a & 3); b OP i; i -= 3) { @(i); STOP }
    var i = K; loop { @(i); STOP if i OP L { break; } i += b & 7; }
    var i = K; loop { @(i); STOP i += 5; if b OP L { continue; } if i OP L { break; } }
    for (var i = K; i != 0; i >>= 1u) { @(i); STOP } for (var j = L; j != 0; j /= b) { @(j); STOP }
    @(T(a OP b)); @(countOneBits(a)); @(T(i32(a & K) - 9)); @(vec2(a & K, L)[b & 1]); @(T(id.y)); @(T(index));
"""


@pytest.mark.parametrize("scalar", [I32, U32], ids=str)
@pytest.mark.parametrize("template", WATCHED.strip().split("\n"), ids=lambda template: template.strip()[:30])
def test_the_interval_of_a_value_holds_it_in_every_run(template, scalar):
    rng, body = random.Random(template), ""
    for comparison in ["<", "<=", ">", ">=", "==", "!="] * 2:
        k, other = (f"T({rng.choice(edges(scalar))})" for _ in range(2))
        text = template.replace("STOP", "runs++; if runs > 9 { break; }").replace("OP", comparison)
        body += f"{{ var runs = 0; let K = {k}; let L = {other}; {text} }}"
    first, *pieces = body.split("@")
    body = first + "".join(f"watch({index}, {piece[1:]}" for index, piece in enumerate(pieces))
    source = f"""
        alias T = {scalar};
        @group(0) @binding(0) var<storage> edges: array<T, 16>;
        @group(0) @binding(1) var<storage, read_write> seen: array<array<atomic<T>, 2>>;
        fn watch(slot: u32, x: T) {{ atomicMin(&seen[slot][0], x); atomicMax(&seen[slot][1], x); }}
        @compute @workgroup_size(16, 16)
        fn main(@builtin(local_invocation_id) id: vec3u, @builtin(local_invocation_index) index: u32) {{
            let a = edges[id.x]; let b = edges[id.y]; {body}
        }}"""
    (kernel,) = loom.kernels(Compilation(Source("ranges", source), "wgsl", Options(opt=1)).optimized())
    analysis, claimed, info = ranges.RangeAnalysis(kernel), {}, np.iinfo(dtype(scalar))

    def visit(op):
        if isinstance(op, loom.AtomicOp):
            claimed[loom.path_of(op.args[0])[0].args[1].constant] = analysis.of(op.args[1])

    analysis.walk(visit)
    seen = np.array([info.max, info.min] * len(pieces), info.dtype)
    memory = np.array(edges(scalar), info.dtype).view(np.uint8), seen.view(np.uint8)
    execute(kernel, dict(zip(kernel.args, memory, strict=True)), (1, 1, 1), Report())
    reached = {slot: (low, high) for slot, (low, high) in enumerate(seen.reshape(-1, 2).tolist()) if low <= high}
    assert reached
    assert {
        slot: both for slot, both in reached.items() if both[0] < claimed[slot][0] or both[1] > claimed[slot][1]
    } == {}


@pytest.mark.parametrize("opt", [0, 2])
def test_a_widened_i32_keeps_its_sign_and_its_order(native, opt):
    source = """
        @group(0) @binding(0) var<storage> given: array<i32>;
        @group(0) @binding(1) var<storage, read_write> found: array<array<i64, 7>>;
        @compute @workgroup_size(8) fn main(@builtin(local_invocation_index) i: u32) {
            var x = i64(given[i]);
            let pair = vec2<i64>(vec2(given[i], 1)) < vec2(0);
            found[i] = array(x, i64(0 < x), i64(x <= 0), i64(x < 3), sign(x), i64(pair.x), i64(u64(given[i]) >> 40));
        }"""
    given, found = np.array([0, 1, -1, 3, -5, 2**31 - 1, -(2**30), -(2**31)], np.int32), np.zeros((8, 7), np.int64)
    loomc.compile(source, lang="wgsl", opt=opt)["main"](given, found, groups=1, device=native)
    x = given.astype(np.int64)
    expected = [x, x > 0, x <= 0, x < 3, np.sign(x), x < 0, (x >> 40) & 0xFFFFFF]
    np.testing.assert_array_equal(found, np.stack(expected, axis=1))


@pytest.mark.parametrize(("real", "digits"), [(F32, 24), (F64, 53)])
@pytest.mark.parametrize(("wide", "bits"), [(U64, 64), (I64, 63)])
def test_the_low_word_of_a_saturated_conversion(native, real, digits, wide, bits):
    source = f"""
        @group(0) @binding(0) var<storage> given: array<{real}>;
        @group(0) @binding(1) var<storage, read_write> found: array<u32>;
        @compute @workgroup_size(8) fn main(@builtin(local_invocation_index) i: u32) {{
            found[i] = u32({wide}(given[i]));
        }}"""
    given = np.array([0, 7.5, -3, 2**32 + 512, 2**63, 2**64, 1e30, -1e30], dtype(real))
    found = np.zeros(8, np.uint32)
    loomc.compile(source, lang="wgsl")["main"](given, found, groups=1, device=native)
    lowest, highest = 0 if wide is U64 else -(2**63), 2**bits - 2 ** (bits - digits)
    assert found.tolist() == [min(max(int(each), lowest), highest) % 2**32 for each in given]


def test_a_folded_fma_rounds_once():
    """The product is halfway between two f32, and the addend is too small for a double to keep."""
    x = 1 + 2.0**-12
    found = [np.float32(arith.Fma.fold(F32, x, x, addend)) for addend in (2.0**-80, -(2.0**-80))]
    assert found == [1 + 2.0**-11 + 2.0**-23, 1 + 2.0**-11]
