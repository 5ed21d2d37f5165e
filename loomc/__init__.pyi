"""loomc, a GPU compute compiler.

The types and builtins of kernels, such as `loomc.f32` and `loomc.global_id`, are attributes too.
"""
# Written by `python -m tools.stub`.

import builtins
from collections.abc import Iterator, Sequence
from typing import Any, Generic, Literal, Self, TypeAlias, overload

from typing_extensions import TypeVar

from loomc.jit.arrays import Device as Device
from loomc.jit.arrays import DeviceArray as DeviceArray
from loomc.jit.devices import device as device
from loomc.jit.devices import device_of as device_of
from loomc.jit.dlpack_tensors import from_dlpack as from_dlpack
from loomc.jit.function import jit as jit
from loomc.jit.graphs import Graph as Graph
from loomc.jit.ir_builder import IrBuilder as IrBuilder
from loomc.jit.kernel import Kernel as Kernel
from loomc.jit.layouts import as_dtype as as_dtype
from loomc.jit.module import Module as Module
from loomc.jit.module import compile as compile
from loomc.jit.module import load as load
from loomc.jit.samplers import Sampler as Sampler
from loomc.jit.tape import Tape as Tape
from loomc.jit.torch_op import torch_op as torch_op
from loomc.jit.tuning import autotune as autotune
from loomc.runtime.looms.snapshot import Checkpointer as Checkpointer
from loomc.runtime.profiling import Profile as Profile
from loomc.runtime.profiling import profile as profile
from loomc.support.diagnostics import CompileError as CompileError
from loomc.support.diagnostics import KernelWarning as KernelWarning

__version__: str

_A = TypeVar("_A")
_P = TypeVar("_P")
_S = TypeVar("_S")
_T = TypeVar("_T", bound=float | _Vector[Any])
_F = TypeVar("_F", float, vec2[float], vec3[float], vec4[float])
_V = TypeVar("_V", bound=_Vector[Any])
_M = TypeVar("_M", bound=_Matrix)
_Element = TypeVar("_Element", default=Any)
_Dimensions = TypeVar("_Dimensions", default=Literal[1])
_Key: TypeAlias = int | Sequence[int] | _Vector[int]

Const: TypeAlias = Any
"""Annotates a parameter that is fixed at compile time. The kernel is compiled for each value."""

class Array(Generic[_Element, _Dimensions]):
    """Annotates an array parameter: `Array[f32]`, or with two dimensions `Array[f32, 2]`.

    Plain `Array`, or `Array[None, 2]`, takes any dtype, and the kernel is compiled for each. Type checkers want
    `Literal[2]` in place of 2, and `Any` in place of None.
    """

    shape: tuple[int, ...]
    size: int
    ndim: int
    dtype: Any
    def __len__(self) -> int: ...
    @overload
    def __getitem__(self: Array[_Element, Literal[1]], index: int, /) -> _Element: ...
    @overload
    def __getitem__(self, index: int | tuple[int, ...], /) -> Any: ...
    def __setitem__(self, index: int | tuple[int, ...], value: _Element | Sequence[Any], /) -> None: ...
    @overload
    def __iter__(self: Array[_Element, Literal[1]]) -> Iterator[_Element]: ...
    @overload
    def __iter__(self) -> Iterator[Any]: ...

class _Vector(Generic[_S]):
    x: _S
    y: _S
    def __init__(self, *lanes: _S | float | _Vector[Any]) -> None: ...
    def __getattr__(self, swizzle: str) -> Any: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[_S]: ...
    def __getitem__(self, index: int, /) -> _S: ...
    def __setitem__(self, index: int, value: _S, /) -> None: ...
    def __neg__(self) -> Self: ...
    def __invert__(self) -> Self: ...
    def __abs__(self) -> Self: ...
    def __matmul__(self, other: _Vector[Any] | _Matrix, /) -> Any: ...
    def __add__(self, other: float | _Vector[Any], /) -> Self: ...
    def __radd__(self, other: float | _Vector[Any], /) -> Self: ...
    def __sub__(self, other: float | _Vector[Any], /) -> Self: ...
    def __rsub__(self, other: float | _Vector[Any], /) -> Self: ...
    def __mul__(self, other: float | _Vector[Any], /) -> Self: ...
    def __rmul__(self, other: float | _Vector[Any], /) -> Self: ...
    def __truediv__(self, other: float | _Vector[Any], /) -> Self: ...
    def __rtruediv__(self, other: float | _Vector[Any], /) -> Self: ...
    def __floordiv__(self, other: float | _Vector[Any], /) -> Self: ...
    def __rfloordiv__(self, other: float | _Vector[Any], /) -> Self: ...
    def __mod__(self, other: float | _Vector[Any], /) -> Self: ...
    def __rmod__(self, other: float | _Vector[Any], /) -> Self: ...
    def __pow__(self, other: float | _Vector[Any], /) -> Self: ...
    def __rpow__(self, other: float | _Vector[Any], /) -> Self: ...
    def __and__(self, other: float | _Vector[Any], /) -> Self: ...
    def __rand__(self, other: float | _Vector[Any], /) -> Self: ...
    def __or__(self, other: float | _Vector[Any], /) -> Self: ...
    def __ror__(self, other: float | _Vector[Any], /) -> Self: ...
    def __xor__(self, other: float | _Vector[Any], /) -> Self: ...
    def __rxor__(self, other: float | _Vector[Any], /) -> Self: ...
    def __lshift__(self, other: float | _Vector[Any], /) -> Self: ...
    def __rlshift__(self, other: float | _Vector[Any], /) -> Self: ...
    def __rshift__(self, other: float | _Vector[Any], /) -> Self: ...
    def __rrshift__(self, other: float | _Vector[Any], /) -> Self: ...
    def __lt__(self, other: Any, /) -> Any: ...
    def __le__(self, other: Any, /) -> Any: ...
    def __gt__(self, other: Any, /) -> Any: ...
    def __ge__(self, other: Any, /) -> Any: ...

class _Matrix:
    T: Any
    size: int
    dtype: Any
    def __init__(self, *columns: float | _Vector[Any] | _Matrix) -> None: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: int | tuple[int, int], /) -> Any: ...
    def __setitem__(self, index: int | tuple[int, int], value: float | _Vector[Any], /) -> None: ...
    def __add__(self, other: Self, /) -> Self: ...
    def __sub__(self, other: Self, /) -> Self: ...
    def __mul__(self, other: float, /) -> Self: ...
    def __rmul__(self, other: float, /) -> Self: ...
    def __matmul__(self, other: _Vector[Any] | _Matrix, /) -> Any: ...

bf16: TypeAlias = float
"""A 16-bit float, with the range of an f32."""
bool: TypeAlias = builtins.bool
"""A truth value."""
complex128: TypeAlias = complex
"""A complex number of two f64."""
complex64: TypeAlias = complex
"""A complex number of two f32."""
f16: TypeAlias = float
"""A 16-bit float."""
f32: TypeAlias = float
"""A 32-bit float."""
f64: TypeAlias = float
"""A 64-bit float."""
i16: TypeAlias = int
"""A 16-bit signed integer."""
i32: TypeAlias = int
"""A 32-bit signed integer."""
i64: TypeAlias = int
"""A 64-bit signed integer."""
i8: TypeAlias = int
"""A 8-bit signed integer."""

class mat2x2(_Matrix):
    """A matrix with 2 columns and 2 rows of numbers, with the type of its arguments. `m[i]` is a column."""

mat2x2d: TypeAlias = mat2x2
"""A matrix with 2 columns and 2 rows of f64. `m[i]` is a column."""
mat2x2f: TypeAlias = mat2x2
"""A matrix with 2 columns and 2 rows of f32. `m[i]` is a column."""
mat2x2h: TypeAlias = mat2x2
"""A matrix with 2 columns and 2 rows of f16. `m[i]` is a column."""

class mat2x3(_Matrix):
    """A matrix with 2 columns and 3 rows of numbers, with the type of its arguments. `m[i]` is a column."""

mat2x3d: TypeAlias = mat2x3
"""A matrix with 2 columns and 3 rows of f64. `m[i]` is a column."""
mat2x3f: TypeAlias = mat2x3
"""A matrix with 2 columns and 3 rows of f32. `m[i]` is a column."""
mat2x3h: TypeAlias = mat2x3
"""A matrix with 2 columns and 3 rows of f16. `m[i]` is a column."""

class mat2x4(_Matrix):
    """A matrix with 2 columns and 4 rows of numbers, with the type of its arguments. `m[i]` is a column."""

mat2x4d: TypeAlias = mat2x4
"""A matrix with 2 columns and 4 rows of f64. `m[i]` is a column."""
mat2x4f: TypeAlias = mat2x4
"""A matrix with 2 columns and 4 rows of f32. `m[i]` is a column."""
mat2x4h: TypeAlias = mat2x4
"""A matrix with 2 columns and 4 rows of f16. `m[i]` is a column."""

class mat3x2(_Matrix):
    """A matrix with 3 columns and 2 rows of numbers, with the type of its arguments. `m[i]` is a column."""

mat3x2d: TypeAlias = mat3x2
"""A matrix with 3 columns and 2 rows of f64. `m[i]` is a column."""
mat3x2f: TypeAlias = mat3x2
"""A matrix with 3 columns and 2 rows of f32. `m[i]` is a column."""
mat3x2h: TypeAlias = mat3x2
"""A matrix with 3 columns and 2 rows of f16. `m[i]` is a column."""

class mat3x3(_Matrix):
    """A matrix with 3 columns and 3 rows of numbers, with the type of its arguments. `m[i]` is a column."""

mat3x3d: TypeAlias = mat3x3
"""A matrix with 3 columns and 3 rows of f64. `m[i]` is a column."""
mat3x3f: TypeAlias = mat3x3
"""A matrix with 3 columns and 3 rows of f32. `m[i]` is a column."""
mat3x3h: TypeAlias = mat3x3
"""A matrix with 3 columns and 3 rows of f16. `m[i]` is a column."""

class mat3x4(_Matrix):
    """A matrix with 3 columns and 4 rows of numbers, with the type of its arguments. `m[i]` is a column."""

mat3x4d: TypeAlias = mat3x4
"""A matrix with 3 columns and 4 rows of f64. `m[i]` is a column."""
mat3x4f: TypeAlias = mat3x4
"""A matrix with 3 columns and 4 rows of f32. `m[i]` is a column."""
mat3x4h: TypeAlias = mat3x4
"""A matrix with 3 columns and 4 rows of f16. `m[i]` is a column."""

class mat4x2(_Matrix):
    """A matrix with 4 columns and 2 rows of numbers, with the type of its arguments. `m[i]` is a column."""

mat4x2d: TypeAlias = mat4x2
"""A matrix with 4 columns and 2 rows of f64. `m[i]` is a column."""
mat4x2f: TypeAlias = mat4x2
"""A matrix with 4 columns and 2 rows of f32. `m[i]` is a column."""
mat4x2h: TypeAlias = mat4x2
"""A matrix with 4 columns and 2 rows of f16. `m[i]` is a column."""

class mat4x3(_Matrix):
    """A matrix with 4 columns and 3 rows of numbers, with the type of its arguments. `m[i]` is a column."""

mat4x3d: TypeAlias = mat4x3
"""A matrix with 4 columns and 3 rows of f64. `m[i]` is a column."""
mat4x3f: TypeAlias = mat4x3
"""A matrix with 4 columns and 3 rows of f32. `m[i]` is a column."""
mat4x3h: TypeAlias = mat4x3
"""A matrix with 4 columns and 3 rows of f16. `m[i]` is a column."""

class mat4x4(_Matrix):
    """A matrix with 4 columns and 4 rows of numbers, with the type of its arguments. `m[i]` is a column."""

mat4x4d: TypeAlias = mat4x4
"""A matrix with 4 columns and 4 rows of f64. `m[i]` is a column."""
mat4x4f: TypeAlias = mat4x4
"""A matrix with 4 columns and 4 rows of f32. `m[i]` is a column."""
mat4x4h: TypeAlias = mat4x4
"""A matrix with 4 columns and 4 rows of f16. `m[i]` is a column."""
u16: TypeAlias = int
"""A 16-bit unsigned integer."""
u32: TypeAlias = int
"""A 32-bit unsigned integer."""
u64: TypeAlias = int
"""A 64-bit unsigned integer."""
u8: TypeAlias = int
"""A 8-bit unsigned integer."""

class vec2(_Vector[_S]):
    """A vector of 2 numbers, with the type of its arguments."""

vec2d: TypeAlias = vec2[float]
"""A vector of 2 f64."""
vec2f: TypeAlias = vec2[float]
"""A vector of 2 f32."""
vec2h: TypeAlias = vec2[float]
"""A vector of 2 f16."""
vec2i: TypeAlias = vec2[int]
"""A vector of 2 i32."""
vec2u: TypeAlias = vec2[int]
"""A vector of 2 u32."""

class vec3(_Vector[_S]):
    """A vector of 3 numbers, with the type of its arguments."""

    z: _S

vec3d: TypeAlias = vec3[float]
"""A vector of 3 f64."""
vec3f: TypeAlias = vec3[float]
"""A vector of 3 f32."""
vec3h: TypeAlias = vec3[float]
"""A vector of 3 f16."""
vec3i: TypeAlias = vec3[int]
"""A vector of 3 i32."""
vec3u: TypeAlias = vec3[int]
"""A vector of 3 u32."""

class vec4(_Vector[_S]):
    """A vector of 4 numbers, with the type of its arguments."""

    z: _S
    w: _S

vec4d: TypeAlias = vec4[float]
"""A vector of 4 f64."""
vec4f: TypeAlias = vec4[float]
"""A vector of 4 f32."""
vec4h: TypeAlias = vec4[float]
"""A vector of 4 f16."""
vec4i: TypeAlias = vec4[int]
"""A vector of 4 i32."""
vec4u: TypeAlias = vec4[int]
"""A vector of 4 u32."""

def abs(x: _T, /) -> _T:
    """The absolute value."""

def acos(x: _F, /) -> _F:
    """The inverse cosine, in radians."""

def acosh(x: _F, /) -> _F:
    """The inverse hyperbolic cosine."""

def all(x: float | _Vector[Any], /) -> bool:
    """Whether every lane is true."""

def any(x: float | _Vector[Any], /) -> bool:
    """Whether some lane is true."""

def asin(x: _F, /) -> _F:
    """The inverse sine, in radians."""

def asinh(x: _F, /) -> _F:
    """The inverse hyperbolic sine."""

def atan(x: _F, /) -> _F:
    """The inverse tangent, in radians."""

def atan2(y: _F, x: _F | float, /) -> _F:
    """The angle of the point (x, y), from -pi to pi."""

def atanh(x: _F, /) -> _F:
    """The inverse hyperbolic tangent."""

def atomic_add(place: _P, value: Any, /) -> _P:
    """Set an element to the sum of it and `value`, atomically, and return what it held."""

def atomic_and(place: _P, value: Any, /) -> _P:
    """Set an element to the bitwise and of it and `value`, atomically, and return what it held."""

def atomic_compare_exchange(place: Any, expected: Any, value: Any, /) -> Any:
    """Write `value` if the element is `expected`. See `.exchanged`."""

def atomic_exchange(place: _P, value: Any, /) -> _P:
    """Write an element atomically, and return what it held."""

def atomic_load(place: _P, /) -> _P:
    """Read an element atomically."""

def atomic_max(place: _P, value: Any, /) -> _P:
    """Set an element to the maximum of it and `value`, atomically, and return what it held."""

def atomic_min(place: _P, value: Any, /) -> _P:
    """Set an element to the minimum of it and `value`, atomically, and return what it held."""

def atomic_or(place: _P, value: Any, /) -> _P:
    """Set an element to the bitwise or of it and `value`, atomically, and return what it held."""

def atomic_store(place: Any, value: Any, /) -> None:
    """Write an element atomically."""

def atomic_sub(place: _P, value: Any, /) -> _P:
    """Set an element to the difference of it and `value`, atomically, and return what it held."""

def atomic_xor(place: _P, value: Any, /) -> _P:
    """Set an element to the bitwise xor of it and `value`, atomically, and return what it held."""

def barrier() -> None:
    """Wait for the whole workgroup, and for its writes to workgroup memory."""

def bitcast(x: Any, type: Any, /) -> Any:
    """The bits of `x` as a number or a vector of another type with the same size."""

def bits_to_float(bits: Any, /) -> Any:
    """The float that has the bits of an unsigned integer."""

def ceil(x: _F, /) -> _F:
    """The least whole float that is not below `x`."""

def clamp(x: _T, low: _T | float, high: _T | float, /) -> _T:
    """`min(max(x, low), high)`."""

def clone(array: _A, /) -> _A:
    """A deep copy of a list or an array of fixed length."""

def conj(z: complex, /) -> complex:
    """The complex conjugate."""

def cos(x: _F, /) -> _F:
    """The cosine of an angle in radians."""

def cosh(x: _F, /) -> _F:
    """The hyperbolic cosine."""

def count_leading_zeros(x: _T, /) -> _T:
    """The number of 0 bits above the highest 1."""

def count_one_bits(x: _T, /) -> _T:
    """The number of bits that are 1."""

def count_trailing_zeros(x: _T, /) -> _T:
    """The number of 0 bits below the lowest 1."""

def cross(a: _V, b: _V, /) -> _V:
    """The cross product of two vectors of three."""

def degrees(radians: _F, /) -> _F:
    """An angle in degrees."""

def determinant(m: _Matrix, /) -> float:
    """The determinant of a square matrix."""

def distance(a: float | _Vector[Any], b: float | _Vector[Any], /) -> float:
    """`length(a - b)`."""

def dot(a: _Vector[Any], b: _Vector[Any], /) -> Any:
    """The dot product of two vectors."""

def dot16_ternary_packed(a: int, b: int, /) -> int:
    """The dot product of two words that each hold sixteen of -1, 0 and 1."""

def dot32_sign_packed(a: int, b: int, /) -> int:
    """The dot product of two words that each hold thirty-two of -1 and 1."""

def dot4_i8_packed(a: int, b: int, /) -> int:
    """The dot product of two words that each hold four signed bytes."""

def dot4_u8_packed(a: int, b: int, /) -> int:
    """The dot product of two words that each hold four unsigned bytes."""

def dot8_i4_packed(a: int, b: int, /) -> int:
    """The dot product of two words that each hold eight signed 4-bit integers."""

def erf(x: _F, /) -> _F:
    """The error function."""

def erfc(x: _F, /) -> _F:
    """`1 - erf(x)`, which is accurate for large `x`."""

def exp(x: _F, /) -> _F:
    """e to the power `x`."""

def exp2(x: _F, /) -> _F:
    """2 to the power `x`."""

def expm1(x: _F, /) -> _F:
    """`exp(x) - 1`, which is accurate near 0."""

def extract_bits(x: _T, offset: int, count: int, /) -> _T:
    """A field of bits. That of a signed integer has its sign extended."""

def face_forward(normal: _V, incident: _V, reference: _V, /) -> _V:
    """`normal` if `dot(incident, reference) < 0`, and otherwise `-normal`."""

def first_leading_bit(x: _T, /) -> _T:
    """The position of the highest 1, or of a negative number's highest 0. All ones if there is none."""

def first_trailing_bit(x: _T, /) -> _T:
    """The position of the lowest 1. All ones if there is none."""

def float_to_bits(x: Any, /) -> Any:
    """The bits of a float, as an unsigned integer."""

def floor(x: _F, /) -> _F:
    """The greatest whole float that is not above `x`."""

def fma(a: _F, b: _F | float, c: _F | float, /) -> _F:
    """`a * b + c`, rounded once on a device that fuses."""

def fract(x: _F, /) -> _F:
    """`x - floor(x)`."""

def frexp(x: float | _Vector[Any], /) -> Any:
    """A struct of a `fract` from 0.5 to 1 and an `exp`, where `x` is `fract * 2**exp`."""

def global_id() -> vec3i:
    """The position of this invocation in the whole grid."""

def hilbert_decode2(code: int, /) -> vec2u:
    """The point in two dimensions at this position along the Hilbert curve."""

def hilbert_decode3(code: int, /) -> vec3u:
    """The point in three dimensions at this position along the Hilbert curve."""

def hilbert_encode(point: _Vector[Any], /) -> int:
    """The position along the Hilbert curve of a point in two or three dimensions."""

def insert_bits(x: _T, field: _T | float, offset: int, count: int, /) -> _T:
    """`x`, with the low bits of `field` in place of some of its own."""

def inverse(m: _M, /) -> _M:
    """The inverse of a square matrix. That of a singular one is not finite."""

def inverse_sqrt(x: _F, /) -> _F:
    """`1 / sqrt(x)`."""

def lattice_backward(site: int, mu: int, /) -> int:
    """The previous site along an axis of the lattice."""

def lattice_coordinate(site: int, mu: int, /) -> int:
    """A site's coordinate on an axis of the lattice."""

def lattice_forward(site: int, mu: int, /) -> int:
    """The next site along an axis of the lattice."""

def lattice_parity(site: int, /) -> int:
    """The sum of a site's coordinates, modulo 2."""

def lattice_volume() -> int:
    """The number of sites in the lattice."""

def ldexp(x: _F, exponent: Any, /) -> _F:
    """`x * 2**exponent`, for an integer exponent."""

def length(x: float | _Vector[Any], /) -> float:
    """The Euclidean length of a vector."""

def lerp(a: _F, b: _F | float, share: _F | float, /) -> _F:
    """`a * (1 - share) + b * share`."""

def ln(x: _F, /) -> _F:
    """The natural logarithm."""

def local(type: Any, shape: Any = ..., /) -> Any:
    """Declare an array of this invocation's own, which starts as zeros. Assign it to a name."""

def local_id() -> vec3i:
    """The position of this invocation in its workgroup."""

def local_index() -> int:
    """The number of this invocation in its workgroup, with x counting fastest."""

def log(x: _F, /) -> _F:
    """The natural logarithm."""

def log10(x: _F, /) -> _F:
    """The logarithm to the base 10."""

def log1p(x: _F, /) -> _F:
    """`log(1 + x)`, which is accurate near 0."""

def log2(x: _F, /) -> _F:
    """The logarithm to the base 2."""

def max(a: _T, b: _T | float, /) -> _T:
    """The greater of two numbers. If one is NaN, it gives the other."""

def min(a: _T, b: _T | float, /) -> _T:
    """The lesser of two numbers. If one is NaN, it gives the other."""

def mix(a: _F, b: _F | float, share: _F | float, /) -> _F:
    """`a * (1 - share) + b * share`."""

def modf(x: float | _Vector[Any], /) -> Any:
    """A struct of the `fract` and the `whole` part of `x`, which both have its sign."""

def morton_decode2(code: int, /) -> vec2u:
    """The point in two dimensions that has this Z-order code."""

def morton_decode3(code: int, /) -> vec3u:
    """The point in three dimensions that has this Z-order code."""

def morton_encode(point: _Vector[Any], /) -> int:
    """The Z-order code of a point in two or three dimensions."""

def normalize(x: _V, /) -> _V:
    """`x / length(x)`."""

def num_subgroups() -> int:
    """The number of subgroups in a workgroup."""

def num_workgroups() -> vec3i:
    """The number of workgroups along each axis of the grid."""

def pack16x2ternary(x: Sequence[int], /) -> int:
    """A word of sixteen of -1, 0 and 1, with the first in its lowest bits."""

def pack2x16bfloat(x: vec2f, /) -> int:
    """A word of two bf16, with the first in its lowest bits."""

def pack2x16float(x: vec2f, /) -> int:
    """A word of two f16, with the first in its lowest bits."""

def pack2x16snorm(x: vec2f, /) -> int:
    """A word of two 16-bit fractions from -1 to 1, with the first in its lowest bits."""

def pack2x16unorm(x: vec2f, /) -> int:
    """A word of two 16-bit fractions from 0 to 1, with the first in its lowest bits."""

def pack32x1sign(x: Sequence[int], /) -> int:
    """A word of thirty-two of -1 and 1, with the first in its lowest bits."""

def pack4x8snorm(x: vec4f, /) -> int:
    """A word of four 8-bit fractions from -1 to 1, with the first in its lowest bits."""

def pack4x8unorm(x: vec4f, /) -> int:
    """A word of four 8-bit fractions from 0 to 1, with the first in its lowest bits."""

def pack4xi8(x: vec4i, /) -> int:
    """A word of four signed bytes, with the first in its lowest bits."""

def pack4xi8_clamp(x: vec4i, /) -> int:
    """A word of four signed bytes, each clamped to its range."""

def pack4xu8(x: vec4u, /) -> int:
    """A word of four unsigned bytes, with the first in its lowest bits."""

def pack4xu8_clamp(x: vec4u, /) -> int:
    """A word of four unsigned bytes, each clamped to its range."""

def pack8xi4(x: Sequence[int], /) -> int:
    """A word of eight signed 4-bit integers, with the first in its lowest bits."""

def phase(z: complex, /) -> float:
    """The angle of a complex number, from -pi to pi."""

def popcount(x: _T, /) -> _T:
    """The number of bits that are 1."""

def pow(base: Any, exponent: Any, /) -> Any:
    """`base ** exponent`."""

def quad_broadcast(x: _T, lane: Any, /) -> _T:
    """The `x` of one of the four invocations in this quad, whose number must be a constant."""

def quad_swap_diagonal(x: _T, /) -> _T:
    """The `x` of the invocation opposite this one in its quad."""

def quad_swap_x(x: _T, /) -> _T:
    """The `x` of the invocation beside this one in its quad."""

def quad_swap_y(x: _T, /) -> _T:
    """The `x` of the invocation above or below this one in its quad."""

def quantize_to_f16(x: _F, /) -> _F:
    """An f32, rounded to the nearest f16."""

def radians(degrees: _F, /) -> _F:
    """An angle in radians."""

def random_bits(seed: _Key, index: _Key, /) -> vec4u:
    """Four random words, which depend on the seed and the index alone."""

def random_integer(seed: _Key, index: _Key, low: int, high: int, /) -> int:
    """A random integer from `low` up to but without `high`."""

def random_normal(seed: _Key, index: _Key, type: Any = ..., /) -> Any:
    """A float from the standard normal distribution, or a vector of them."""

def random_uniform(seed: _Key, index: _Key, type: Any = ..., /) -> Any:
    """A random float from 0 up to but without 1, or a vector of them."""

def reflect(incident: _V, normal: _V, /) -> _V:
    """The direction of a ray that a surface with this unit normal reflects."""

def refract(incident: _V, normal: _V, ratio: float, /) -> _V:
    """The direction of a refracted ray, for a ratio of indices, or zero if there is none."""

def reverse_bits(x: _T, /) -> _T:
    """The bits of `x` in the opposite order."""

def rotate_left(x: _T, count: int, /) -> _T:
    """The bits of `x`, rotated towards the highest."""

def rotate_right(x: _T, count: int, /) -> _T:
    """The bits of `x`, rotated towards the lowest."""

def round(x: _F, /) -> _F:
    """The nearest whole float. A tie goes to the even one."""

def rsqrt(x: _F, /) -> _F:
    """`1 / sqrt(x)`."""

def saturate(x: _F, /) -> _F:
    """`clamp(x, 0, 1)`."""

def select(if_false: _T, if_true: _T | float, condition: Any, /) -> _T:
    """One of two values, lane by lane. Both are computed."""

def shared(type: Any, shape: Any = ..., /) -> Any:
    """Declare an array that a workgroup shares, which starts as zeros. Assign it to a name."""

def sign(x: _T, /) -> _T:
    """-1, 0 or 1, as `x` is negative, zero or positive."""

def sin(x: _F, /) -> _F:
    """The sine of an angle in radians."""

def sinh(x: _F, /) -> _F:
    """The hyperbolic sine."""

def smoothstep(low: _F, high: _F | float, x: _F | float, /) -> _F:
    """A cubic that rises from 0 at `low` to 1 at `high`."""

def sqrt(x: _F, /) -> _F:
    """The square root."""

def step(edge: _F, x: _F | float, /) -> _F:
    """1 where `edge <= x`, and otherwise 0."""

def storage_barrier() -> None:
    """Wait for the whole workgroup, and for its writes to array parameters."""

def subgroup_add(x: _T, /) -> _T:
    """The sum of `x` over the subgroup's active invocations."""

def subgroup_all(condition: float | _Vector[Any], /) -> bool:
    """Whether a condition holds in every active invocation of the subgroup."""

def subgroup_and(x: _T, /) -> _T:
    """The bitwise and of `x` over the subgroup's active invocations."""

def subgroup_any(condition: float | _Vector[Any], /) -> bool:
    """Whether a condition holds in some active invocation of the subgroup."""

def subgroup_ballot(condition: float | _Vector[Any], /) -> vec4u:
    """A bit for each invocation of the subgroup, which is set where the condition holds."""

def subgroup_barrier() -> None:
    """Wait for the whole subgroup, and for its writes to workgroup memory."""

def subgroup_broadcast(x: _T, lane: Any, /) -> _T:
    """The `x` of the invocation with this number, which must be a constant."""

def subgroup_broadcast_first(x: _T, /) -> _T:
    """The `x` of the first active invocation of the subgroup."""

def subgroup_elect() -> bool:
    """True in the first active invocation of the subgroup alone."""

def subgroup_exclusive_add(x: _T, /) -> _T:
    """The sum of `x` over the subgroup's active invocations before this one."""

def subgroup_exclusive_mul(x: _T, /) -> _T:
    """The product of `x` over the subgroup's active invocations before this one."""

def subgroup_id() -> int:
    """The number of this subgroup in its workgroup."""

def subgroup_inclusive_add(x: _T, /) -> _T:
    """The sum of `x` over the subgroup's active invocations, up to and with this one."""

def subgroup_inclusive_mul(x: _T, /) -> _T:
    """The product of `x` over the subgroup's active invocations, up to and with this one."""

def subgroup_lane() -> int:
    """The number of this invocation in its subgroup."""

def subgroup_max(x: _T, /) -> _T:
    """The maximum of `x` over the subgroup's active invocations."""

def subgroup_min(x: _T, /) -> _T:
    """The minimum of `x` over the subgroup's active invocations."""

def subgroup_mul(x: _T, /) -> _T:
    """The product of `x` over the subgroup's active invocations."""

def subgroup_or(x: _T, /) -> _T:
    """The bitwise or of `x` over the subgroup's active invocations."""

def subgroup_shuffle(x: _T, lane: Any, /) -> _T:
    """The `x` of the invocation with this number."""

def subgroup_shuffle_down(x: _T, distance: Any, /) -> _T:
    """The `x` of the invocation whose number is greater by `distance`."""

def subgroup_shuffle_up(x: _T, distance: Any, /) -> _T:
    """The `x` of the invocation whose number is less by `distance`."""

def subgroup_shuffle_xor(x: _T, mask: Any, /) -> _T:
    """The `x` of the invocation whose number is this one's xor `mask`."""

def subgroup_size() -> int:
    """The number of invocations in a subgroup."""

def subgroup_xor(x: _T, /) -> _T:
    """The bitwise xor of `x` over the subgroup's active invocations."""

def tan(x: _F, /) -> _F:
    """The tangent of an angle in radians."""

def tanh(x: _F, /) -> _F:
    """The hyperbolic tangent."""

def tile(value: Any) -> Any:
    """A tile of each invocation's own value, in the order of `local_index()`."""

def tile_all(tile: Any, axis: Any = ..., keepdims: Any = ...) -> Any:
    """Whether every element is true, along one axis of a tile or all of them."""

def tile_any(tile: Any, axis: Any = ..., keepdims: Any = ...) -> Any:
    """Whether some element is true, along one axis of a tile or all of them."""

def tile_arange(start: Any, stop: Any = ..., step: Any = ...) -> Any:
    """A tile of the i32s of a range with constant bounds."""

def tile_astype(tile: Any, dtype: Any) -> Any:
    """A tile of the converted elements."""

def tile_atomic_add(array: Any, tile: Any, offset: Any = ..., extents: Any = ...) -> None:
    """Add the elements of a tile to an array's, atomically."""

def tile_broadcast(tile: Any, shape: Any) -> Any:
    """A tile, repeated to a shape as by NumPy's `broadcast_to`."""

def tile_cumprod(tile: Any, axis: Any = ...) -> Any:
    """The running products of a tile along an axis."""

def tile_cumsum(tile: Any, axis: Any = ...) -> Any:
    """The running sums of a tile along an axis."""

def tile_expand_dims(tile: Any, axis: Any) -> Any:
    """A tile with one more axis, of the extent 1."""

def tile_extract(tile: Any, index: Any) -> Any:
    """One element of a tile. Each invocation may ask for a different one."""

def tile_full(shape: Any, value: Any, dtype: Any = ...) -> Any:
    """A tile with one number in every element."""

def tile_load(array: Any, shape: Any, offset: Any = ..., extents: Any = ..., fill: Any = ...) -> Any:
    """The tile of an array that starts at an offset."""

def tile_map(function: Any, /, *arguments: Any) -> Any:
    """The function's result for each element of the tiles among its arguments."""

def tile_matmul(a: Any, b: Any, accumulator: Any = ...) -> Any:
    """The matrix product of two tiles, added to the accumulator."""

def tile_max(tile: Any, axis: Any = ..., keepdims: Any = ...) -> Any:
    """The maximum, along one axis of a tile or all of them."""

def tile_min(tile: Any, axis: Any = ..., keepdims: Any = ...) -> Any:
    """The minimum, along one axis of a tile or all of them."""

def tile_prod(tile: Any, axis: Any = ..., keepdims: Any = ...) -> Any:
    """The product, along one axis of a tile or all of them."""

def tile_reshape(tile: Any, shape: Any) -> Any:
    """The elements of a tile in another shape."""

def tile_store(array: Any, tile: Any, offset: Any = ..., extents: Any = ...) -> None:
    """Store the elements of a tile that are inside an array."""

def tile_sum(tile: Any, axis: Any = ..., keepdims: Any = ...) -> Any:
    """The sum, along one axis of a tile or all of them."""

def tile_transpose(tile: Any, axes: Any = ...) -> Any:
    """A tile with its axes in another order, by default reversed."""

def tile_zeros(shape: Any, dtype: Any = ...) -> Any:
    """A tile of zeros."""

def transpose(m: _Matrix, /) -> Any:
    """The matrix whose columns are the rows of `m`. It is also `m.T`."""

def trunc(x: _F, /) -> _F:
    """The whole part of `x`, as a float."""

def two_product(a: float | _Vector[Any], b: float | _Vector[Any], /) -> Any:
    """A struct of the rounded product, `value`, and the `error` of that rounding."""

def two_sum(a: float | _Vector[Any], b: float | _Vector[Any], /) -> Any:
    """A struct of the rounded sum, `value`, and the `error` of that rounding."""

def unpack16x2ternary(word: int, /) -> list[int]:
    """The sixteen of -1, 0 and 1 in a word."""

def unpack2x16bfloat(word: int, /) -> vec2f:
    """The two bf16 in a word."""

def unpack2x16float(word: int, /) -> vec2f:
    """The two f16 in a word."""

def unpack2x16snorm(word: int, /) -> vec2f:
    """The two 16-bit fractions from -1 to 1 in a word."""

def unpack2x16unorm(word: int, /) -> vec2f:
    """The two 16-bit fractions from 0 to 1 in a word."""

def unpack32x1sign(word: int, /) -> list[int]:
    """The thirty-two of -1 and 1 in a word."""

def unpack4x8snorm(word: int, /) -> vec4f:
    """The four 8-bit fractions from -1 to 1 in a word."""

def unpack4x8unorm(word: int, /) -> vec4f:
    """The four 8-bit fractions from 0 to 1 in a word."""

def unpack4xi8(word: int, /) -> vec4i:
    """The four signed bytes in a word."""

def unpack4xu8(word: int, /) -> vec4u:
    """The four unsigned bytes in a word."""

def unpack8xi4(word: int, /) -> list[int]:
    """The eight signed 4-bit integers in a word."""

def untile(tile: Any) -> Any:
    """This invocation's own element of a tile, in the order of `local_index()`."""

def workgroup_add(x: _A, /) -> _A:
    """The sum of `x` over the workgroup, all of which must call this."""

def workgroup_barrier() -> None:
    """Wait for the whole workgroup, and for its writes to workgroup memory."""

def workgroup_exclusive_add(x: _A, /) -> _A:
    """The sum of `x` over the invocations of the workgroup before this one."""

def workgroup_id() -> vec3i:
    """The position of this workgroup in the grid."""

def workgroup_inclusive_add(x: _A, /) -> _A:
    """The sum of `x` over the workgroup, up to and with this invocation."""

def workgroup_max(x: _A, /) -> _A:
    """The greatest `x` in the workgroup, all of which must call this."""

def workgroup_min(x: _A, /) -> _A:
    """The least `x` in the workgroup, all of which must call this."""

def workgroup_size() -> vec3i:
    """The number of invocations along each axis of a workgroup."""

def workgroup_uniform_load(place: _P, /) -> _P:
    """Read workgroup memory between two barriers, so that all get the same value."""
