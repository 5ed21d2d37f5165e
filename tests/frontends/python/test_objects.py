"""Functions, iterators, structs, rows, dtypes and None. The oracle is the same function, run by Python on NumPy."""

import math
from collections.abc import Callable
from typing import NamedTuple, Optional

import numpy as np
import pytest

import loomc
from loomc import Array, Const, f32, i32
from tests.frontends.python.test_kernels import cell

RNG = np.random.default_rng(5)
GAIN = 3


def copied(value):
    if hasattr(value, "_fields"):
        return type(value)(*map(copied, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def arrays_in(values):
    for each in values:
        yield from arrays_in(each) if hasattr(each, "_fields") else [each] * isinstance(each, np.ndarray)


def agree(kernel, device, *args):
    """One invocation leaves in the arrays what Python does."""
    expected, found = [*map(copied, args)], [*map(copied, args)]
    kernel.__wrapped__(*expected)
    kernel(*found, threads=1, device=device)
    for mine, theirs in zip(arrays_in(found), arrays_in(expected), strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-5, atol=1e-6)
    assert any((new != old).any() for new, old in zip(arrays_in(expected), arrays_in(args), strict=True))


def floats(*shape):
    return RNG.uniform(0.5, 2, shape).astype(np.float32)


def twice(f, value):
    return f(f(value))


def integrate(f, low, high, steps=4, weight=None):
    if weight is None:
        weight = lambda t: 1.0  # noqa: E731
    width = (high - low) / steps
    return width * sum(f(low + k * width) * weight(k) for k in range(steps))


@loomc.jit
def closures(x: Array[f32], out: Array[f32], scale: f32):
    def shifted(value, by=scale, *, times=2):
        return (value + by) * times + offset

    def put(at, value):
        out[at] = value

    offset = x[0]
    scale = 100.0
    put(0, shifted(1.0))
    offset = x[1]
    put(1, shifted(1.0, times=GAIN))
    put(2, twice(shifted, x[2]))
    put(3, twice(lambda v: twice(math.sqrt, v) * scale, x[3]))
    put(4, integrate(math.sin, x[0], x[1]) + integrate(shifted, 0.0, 1.0, weight=lambda k: x[k]))
    total = [0.0]

    def add(value):
        total[0] += value

    for k in range(len(x)):
        step = lambda v, k=k: v * k + offset  # noqa: B023, E731
        offset = x[k]
        add(step(2.0))
    put(5, total[0] + (lambda a, b: a - b)(b=1, a=x[0]))


def test_closures_read_their_variables_when_they_are_called(reference):
    agree(closures, reference, floats(6), floats(6), 0.5)


@loomc.jit
def iterators(x: Array[f32], y: Array[f32], out: Array[f32], n: i32):
    for k, (a, b) in enumerate(zip(x, reversed(y), strict=False), start=1):
        out[0] = out[0] * 0.5 + k * a - b
    for k in reversed(range(n)):
        out[1] = out[1] * 0.5 + k
    for k, j in zip(reversed(range(n, -4, -3)), range(2, 99), strict=False):
        if k == 1:
            continue
        out[2] = out[2] * 0.5 + k * j
    squares = [x[k] * x[k] for k in range(3)]
    grid = [[r * 10 + c for c in range(3)] for r in range(2)]
    pairs = [a * b for a in squares for k, b in enumerate(reversed(squares)) if k != 1]
    grid[1][0] += n
    out[3] = sum(pairs) + len(pairs) + grid[1][0] + grid[0][0] + list(reversed(squares))[2]
    out[4] = sum(a * b for a, b in zip(x, y, strict=False) if a > 1) + sum((k for k in range(n)), 0.5)
    out[5] = any(v > 1.9 for v in x) + 2 * all(x[k] > 9 for k in range(99)) + max(v - 1 for v in squares)
    first, second = tuple(x + 1 for x in [x[0], x[1]])
    out[6] = first - second + sum(reversed(squares))


@pytest.mark.parametrize("n", [0, 7])
def test_iterators_and_comprehensions(reference, n):
    agree(iterators, reference, floats(5), floats(4), floats(7), n)


def test_a_generator_sums_vectors_and_a_strict_zip_checks_lengths(reference):
    @loomc.jit
    def weigh(points: Array[loomc.vec2f], weights: Array[f32], out: Array[loomc.vec2f]):
        out[0] = sum(p * w for p, w in zip(points, weights, strict=True))

    points, weights, out = floats(5, 2), floats(5), floats(1, 2)
    weigh(points, weights, out, threads=1, device=reference)
    np.testing.assert_allclose(out[0], weights @ points, rtol=1e-5)
    with pytest.raises(ValueError, match="differ in length"):
        weigh(points, weights[:4], out, threads=1, device=reference)


class Spring(NamedTuple):
    rest: f32
    terms: tuple[f32, f32, f32]

    def force(self, length, damping=0.0):
        return sum(k * self.strain(length) ** n for n, k in enumerate(self.terms)) - damping

    def strain(self, length):
        return length / self.rest

    @property
    def slack(self):
        return self.rest / 2

    @classmethod
    def unit(cls):
        return cls(1.0, (0.0, 1.0, 2.0))

    def describe(self):
        return f"a spring of {self.rest}"


class Gravity(NamedTuple):
    g: f32

    def force(self):
        return self.g


class Field(NamedTuple):
    values: Array[f32, 2]
    spacing: f32
    mask: Array[i32] | None = None

    def at(self, i, j):
        return self.values[i, j] * (1 if self.mask is None else self.mask[i])

    @property
    def area(self):
        return self.values.size * self.spacing**2


class World(NamedTuple):
    field: Field
    spring: Spring
    out: Array
    shape: Callable


def pull(thing, *, length):
    return thing.force(length, damping=thing.slack)


@loomc.jit
def structs(world: World, scratch: Array[f32, 2]):
    spring, out = world.spring, world.out
    out[0] = pull(spring, length=2.0) + pull(Spring.unit(), length=3.0) + Gravity(9.5).force()
    out[1] = spring._replace(rest=4.0).strain(2.0) + world.field.area + world.shape(world.field.at(1, 2))
    other = Field(scratch, spacing=2.0)
    other.values[0, 1] = other.area + (lambda: other.at(1, 1))()


@pytest.mark.parametrize("mask", [None, np.int32([2, 3])])
def test_structs_with_methods_and_arrays(device, mask):
    world = World(Field(floats(2, 3), 0.5, mask), Spring(1.5, (1.0, 2.0, 3.0)), floats(2), math.exp)
    agree(structs, device, world, floats(2, 2))


def norm(row):
    return math.sqrt(sum(v * v for v in row))


@loomc.jit
def rows(a: Array[f32, 2], cube: Array[f32, 3], out: Array[f32]):
    best = a[0]
    for k, row in enumerate(a):
        out[k] = norm(row) + row[-1] * len(row)
        if row[0] > best[0]:
            best = row
    best[1] = a.size + cube[1].size + cube.ndim + cube[0].shape[1]
    x, y, z = a[-1]
    for plane in cube:
        plane[1][0] += x * y - z + plane[0, 1]
    cube[0, 1][-1] = out.size


def test_rows_are_views(device):
    agree(rows, device, floats(4, 3), floats(2, 3, 2), floats(4))


def test_a_row_is_checked(reference):
    with pytest.raises(ValueError, match="does not have 3 elements"):
        rows(floats(4, 2), floats(2, 3, 2), floats(4), threads=1, device=reference)
    with pytest.raises(IndexError, match="axis 0 of 'cube'"):
        rows(floats(4, 3), floats(1, 3, 2), floats(4), threads=1, device=reference)


def half(value, kind):
    if kind == np.int32:
        return value >> 1
    else:
        return value * kind.type(0.5)


@loomc.jit
def dtypes(x: Array, out: Array):
    kind = x.dtype
    third: x.dtype = kind.type(7)
    out[0] = half(x[0], kind) + third
    if x.dtype != np.int32:
        out[1] = np.finfo(x[0].dtype).eps * 2.0**20


@pytest.mark.parametrize("dtype", [np.int32, np.float32, np.float64])
def test_a_dtype_is_a_type(reference, dtype):
    agree(dtypes, reference, np.array([5], dtype), np.zeros(2, dtype))


def test_a_dtype_declares_memory(reference):
    @loomc.jit(workgroup=2)
    def swap(x: Array):
        i = loomc.local_index()
        both = loomc.shared(x.dtype, 2)
        both[i] = x.dtype(x[i])
        loomc.barrier()
        x[i] = both[1 - i]

    x = np.float64([1 + 2**-40, 3])
    swap(x, groups=1, device=reference)
    assert x.tolist() == [3, 1 + 2**-40]


def scaled(value, factor=None):
    if factor is None:
        return value
    return value * factor


@loomc.jit
def affine(x: Array[f32], bias: Array[f32, 2] | None, scale: Optional[f32] = None, last: f32 = None):  # noqa: UP045
    if last is None:
        last = -1.0
    for k in range(len(x)):
        x[k] = scaled(x[k], scale)
        if k < len(x) - 1 and bias is not None:
            x[k] += bias[k, 0]
        elif bias is None or bias[k, 1] > 1:
            x[k] += last


def test_an_argument_may_be_none(reference):
    for args in [(None,), (floats(3, 2), None, 4.0), (None, 2.0)]:
        agree(affine, reference, floats(3), *args)
    assert affine.compile(bias=None)["affine"].parameters == ("x", "scale", "last")


@loomc.jit
def apply(x: Array[f32], f: Callable, g: Const = abs):
    x[0] = twice(f, g(x[0]))


def test_a_function_selects_a_compilation(reference):
    used = []
    for k in (2, 3, 2):
        agree(apply, reference, floats(1), (lambda by: lambda v: v * by + GAIN)(k))
        used.append(apply._last[1])
    assert used[0] is used[2] is not used[1]
    agree(apply, reference, floats(1), lambda v: v - 1, lambda v: (
        -v if v > 1 else v * 3  # a remark
    ))  # fmt: skip


def test_a_changed_default_or_class_compiles_again(reference):
    weights = [1.0]

    class Scaled(NamedTuple):
        x: Array[f32]
        BY = 2.0

    class Number(NamedTuple):
        v: f32

        def method(self):
            return self.v

        got = property(method)

    def weigh(v, by=weights):
        return v * by[0]

    @loomc.jit
    def kernel(s: Scaled, n: Number):
        s.x[0] = weigh(s.x[0]) * s.BY + n.method() + n.got

    changes = {"BY": (Scaled, 5.0), "method": (Number, lambda self: 7.0), "got": (Number, property(lambda self: 9.0))}
    agree(kernel, reference, Scaled(floats(1)), Number(1.0))
    weights[0] = 3.0
    agree(kernel, reference, Scaled(floats(1)), Number(1.0))
    for name, (kind, value) in changes.items():
        setattr(kind, name, value)
        agree(kernel, reference, Scaled(floats(1)), Number(1.0))


def test_replaced_records_lambdas_without_results_and_plain_types(reference):
    @loomc.jit
    def kernel(field: Field, out: Array[f32], n: Array[i32]):
        def put(at, value):
            out[at] = value

        wider = field._replace(spacing=field.spacing * 2)
        (lambda at: put(at, wider.spacing + field.spacing))(0)
        out[1] = (out.dtype == float) + 2 * (n.dtype != int)

    agree(kernel, reference, Field(floats(2, 2), 1.5), floats(2), np.int32([0]))


def test_a_struct_s_own_truth_is_refused():
    class Bag(NamedTuple):
        items: Array[f32]

        def __len__(self):
            return len(self.items)

    @loomc.jit
    def kernel(bag: Bag):
        if bag:
            bag.items[0] = 1

    with pytest.raises(loomc.CompileError, match="does not call a struct's __bool__ or __len__"):
        kernel.compile()


def test_a_reversed_range_checks_its_bounds_and_its_step(reference):
    @loomc.jit
    def kernel(out: Array[i32], low: i32, high: i32, step: i32):
        for k in reversed(range(low, high, step)):
            out[0] = out[0] * 10 + k

    agree(kernel, reference, np.int32([0]), 7, -2, -4)
    for bounds, error in (((0, 5, 0), ValueError), ((-2 * 10**9, 2 * 10**9, 10**9), OverflowError)):
        with pytest.raises(error):
            kernel(np.int32([0]), *bounds, threads=1, device=reference)


def test_the_reference_device_names_the_index_of_a_row(reference):
    @loomc.jit
    def kernel(a: Array[f32, 2]):
        a[1][loomc.mat2x4f().shape[1] + loomc.global_id().x] = 0

    with pytest.raises(IndexError, match=r"asks for a\[1\]\[4\], where the shape is \(4,\)"):
        kernel(floats(2, 4), threads=1, device=reference)


@pytest.mark.parametrize(
    ("body", "marked", "message"),
    [
        ("f = abs\n    if x[0]: f = min", "f", "must be known at compile time"),
        ("b = None\n    for v in x: b = v", "b", "must be known at compile time"),
        ("if x[0]: f = abs\n    x[0] = f(1)", "f", "in a branch or a loop above"),
        ("f = lambda n: f(n)\n    f(1)", "f", "calls itself"),
        ("x[0] = lambda: 1", "lambda: 1", "it is no value"),
        ("b = None\n    x[0] = b + x[0]", "b", "test it with 'is None' first"),
        ("b = x[0]\n    b(1)", "b", "not a type or a function"),
        ("v = loomc.vec2f()\n    def f(): v.x = 1\n    f()", "v.x = 1", "cannot change a part of 'v'"),
        ("n = 1\n    def f(): nonlocal n\n    f()", "nonlocal n", "'nonlocal' cannot be used"),
        ("b = [v for v in x]", "x", "must be known at compile time"),
        ("b = [k for k in range(3) if x[k]]", "x[k]", "must be known at compile time"),
        ("b = (v for v in x)", "(v for v in x)", "write a list comprehension"),
        ("for k in reversed(range(x[0])): pass", "x[0]", "must be an integer"),
        ("x[0] = sum(a[0])", "a[0]", "cannot take a row of 'a' as a whole"),
        ("b = loomc.clone(a[0])", "loomc.clone(a[0])", "cannot take a row of 'a' as a whole"),
        ("a[0] = a[1]", "a[0]", "assign to each element"),
        ("x[0] = Spring.unit().force()", "Spring.unit().force()", "missing a required argument: 'length'"),
        ("x[0] = Gravity(1).strain(2)", "Gravity(1).strain", "Gravity has no method 'strain'"),
        ("f = Field(a, 1.0)\n    f.spacing = 2", "f.spacing", "cannot be assigned to"),
    ],
)
def test_what_cannot_be_known_is_refused(monkeypatch, body, marked, message):
    text = f"@loomc.jit\ndef k(x: loomc.Array[loomc.f32], a: loomc.Array[loomc.f32, 2]):\n    {body}\n"
    names = cell(text, monkeypatch)
    names.update(Spring=Spring, Gravity=Gravity, Field=Field)
    with pytest.raises(loomc.CompileError, match=message) as caught:
        names["k"].compile()
    assert caught.value.diagnostic.where.text == marked


def test_closures_and_dtypes_with_tiles(reference):
    @loomc.jit(workgroup=4)
    def stretch(x: Array[f32], by: f32):
        kind = x.dtype
        ones = loomc.tile_full(8, 1, kind)
        loomc.tile_store(x, loomc.tile_map(lambda v, w: v * by + w, loomc.tile_load(x, 8), ones))

    x = np.arange(8, dtype=np.float32)
    stretch(x, 3, groups=1, device=reference)
    assert x.tolist() == [*range(1, 24, 3)]


def test_views_may_be_fields_and_have_rows(vulkan):
    @loomc.jit
    def total(field: Field, out: Array[f32]):
        i = loomc.global_id().x
        out[i] = sum(v for v in field.values[i]) * field.spacing

    values, out = floats(6, 4), vulkan.zeros(4, np.float32)
    total(Field(vulkan.array(values)[1::2].T, 2.0), out, threads=4)
    np.testing.assert_allclose(out.numpy(), 2 * values[1::2].sum(0), rtol=1e-6)


class Pair(NamedTuple):
    a: f32
    b: f32


def uses_a_struct(kind, out):
    pair = kind(out[0], out[1])
    out[0] = 1.0 in pair
    print(pair)


@pytest.mark.parametrize("name", ["__iter__", "__new__", "__init__", "__setattr__", "__contains__", "__repr__", "a"])
def test_a_special_method_that_python_would_call_is_refused(name):
    kind = type("Own", (Pair,), {name: lambda *args: None, "__annotations__": {"a": f32, "b": f32}})

    @loomc.jit
    def kernel(out: Array[f32]):
        uses_a_struct(kind, out)

    with pytest.raises(loomc.CompileError, match=rf"test_objects.py:\d+.*(a struct's {name}|its field '{name}')"):
        kernel.compile()


def test_a_special_method_that_is_only_for_the_host_is_allowed(reference):
    class Shown(NamedTuple):
        a: f32

        def __repr__(self):
            return "shown"

    @loomc.jit
    def kernel(out: Array[f32]):
        (out[0],) = Shown(out[1])

    agree(kernel, reference, floats(2))
