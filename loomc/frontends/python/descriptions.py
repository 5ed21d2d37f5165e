"""What editors and `help` say of each builtin: the names of its parameters, its result, and a sentence.

The types of the parameters come from the table of builtins, unless they are written here. As there, T is the type that
a call's scalars or vectors share, and S is T's scalar. After a change, run `python -m tools.stub`.
"""

from __future__ import annotations

#: Each line is `name(parameters) result: sentence`. A builtin with several names is under the first.
_TEXT = """
global_id() vec3i: The position of this invocation in the whole grid.
local_id() vec3i: The position of this invocation in its workgroup.
local_index() int: The number of this invocation in its workgroup, with x counting fastest.
workgroup_id() vec3i: The position of this workgroup in the grid.
num_workgroups() vec3i: The number of workgroups along each axis of the grid.
workgroup_size() vec3i: The number of invocations along each axis of a workgroup.
subgroup_lane() int: The number of this invocation in its subgroup.
subgroup_size() int: The number of invocations in a subgroup.
subgroup_id() int: The number of this subgroup in its workgroup.
num_subgroups() int: The number of subgroups in a workgroup.
shared(type, shape=...) Any: Declare an array that a workgroup shares, which starts as zeros. Assign it to a name.
local(type, shape=...) Any: Declare an array of this invocation's own, which starts as zeros. Assign it to a name.
clone(array=A) A: A deep copy of a list or an array of fixed length.
bitcast(x, type) Any: The bits of `x` as a number or a vector of another type with the same size.
float_to_bits(x) Any: The bits of a float, as an unsigned integer.
bits_to_float(bits) Any: The float that has the bits of an unsigned integer.
exp(x) T: e to the power `x`.
exp2(x) T: 2 to the power `x`.
expm1(x) T: `exp(x) - 1`, which is accurate near 0.
log(x) T: The natural logarithm.
log2(x) T: The logarithm to the base 2.
log10(x=F) F: The logarithm to the base 10.
log1p(x) T: `log(1 + x)`, which is accurate near 0.
pow(base, exponent) Any: `base ** exponent`.
sqrt(x) T: The square root.
inverse_sqrt(x) T: `1 / sqrt(x)`.
erf(x) T: The error function.
erfc(x) T: `1 - erf(x)`, which is accurate for large `x`.
atan2(y, x) T: The angle of the point (x, y), from -pi to pi.
degrees(radians) T: An angle in degrees.
radians(degrees) T: An angle in radians.
floor(x) T: The greatest whole float that is not above `x`.
ceil(x) T: The least whole float that is not below `x`.
trunc(x) T: The whole part of `x`, as a float.
round(x) T: The nearest whole float. A tie goes to the even one.
fract(x) T: `x - floor(x)`.
modf(x) Any: A struct of the `fract` and the `whole` part of `x`, which both have its sign.
frexp(x) Any: A struct of a `fract` from 0.5 to 1 and an `exp`, where `x` is `fract * 2**exp`.
ldexp(x, exponent) T: `x * 2**exponent`, for an integer exponent.
fma(a, b, c) T: `a * b + c`, rounded once on a device that fuses.
abs(x) T: The absolute value.
sign(x) T: -1, 0 or 1, as `x` is negative, zero or positive.
min(a, b) T: The lesser of two numbers. If one is NaN, it gives the other.
max(a, b) T: The greater of two numbers. If one is NaN, it gives the other.
clamp(x, low, high) T: `min(max(x, low), high)`.
saturate(x) T: `clamp(x, 0, 1)`.
step(edge, x) T: 1 where `edge <= x`, and otherwise 0.
smoothstep(low, high, x) T: A cubic that rises from 0 at `low` to 1 at `high`.
mix(a, b, share) T: `a * (1 - share) + b * share`.
select(if_false, if_true, condition) T: One of two values, lane by lane. Both are computed.
all(x) bool: Whether every lane is true.
any(x) bool: Whether some lane is true.
dot(a, b) Any: The dot product of two vectors.
cross(a, b) T: The cross product of two vectors of three.
length(x) float: The Euclidean length of a vector.
distance(a, b) float: `length(a - b)`.
normalize(x) T: `x / length(x)`.
face_forward(normal, incident, reference) T: `normal` if `dot(incident, reference) < 0`, and otherwise `-normal`.
reflect(incident, normal) T: The direction of a ray that a surface with this unit normal reflects.
refract(incident, normal, ratio) T: The direction of a refracted ray, for a ratio of indices, or zero if there is none.
transpose(m) Any: The matrix whose columns are the rows of `m`. It is also `m.T`.
determinant(m) float: The determinant of a square matrix.
inverse(m=M) M: The inverse of a square matrix. That of a singular one is not finite.
conj(z=complex) complex: The complex conjugate.
phase(z=complex) float: The angle of a complex number, from -pi to pi.
two_sum(a, b) Any: A struct of the rounded sum, `value`, and the `error` of that rounding.
two_product(a, b) Any: A struct of the rounded product, `value`, and the `error` of that rounding.
quantize_to_f16(x) T: An f32, rounded to the nearest f16.
count_one_bits(x) T: The number of bits that are 1.
count_leading_zeros(x) T: The number of 0 bits above the highest 1.
count_trailing_zeros(x) T: The number of 0 bits below the lowest 1.
first_leading_bit(x) T: The position of the highest 1, or of a negative number's highest 0. All ones if there is none.
first_trailing_bit(x) T: The position of the lowest 1. All ones if there is none.
reverse_bits(x) T: The bits of `x` in the opposite order.
rotate_left(x, count) T: The bits of `x`, rotated towards the highest.
rotate_right(x, count) T: The bits of `x`, rotated towards the lowest.
extract_bits(x, offset, count) T: A field of bits. That of a signed integer has its sign extended.
insert_bits(x, field, offset, count) T: `x`, with the low bits of `field` in place of some of its own.
morton_encode(point) int: The Z-order code of a point in two or three dimensions.
morton_decode2(code) vec2u: The point in two dimensions that has this Z-order code.
morton_decode3(code) vec3u: The point in three dimensions that has this Z-order code.
hilbert_encode(point) int: The position along the Hilbert curve of a point in two or three dimensions.
hilbert_decode2(code) vec2u: The point in two dimensions at this position along the Hilbert curve.
hilbert_decode3(code) vec3u: The point in three dimensions at this position along the Hilbert curve.
lattice_forward(site=int, mu=int) int: The next site along an axis of the lattice.
lattice_backward(site=int, mu=int) int: The previous site along an axis of the lattice.
lattice_coordinate(site=int, mu=int) int: A site's coordinate on an axis of the lattice.
lattice_parity(site=int) int: The sum of a site's coordinates, modulo 2.
lattice_volume() int: The number of sites in the lattice.
random_bits(seed=Key, index=Key) vec4u: Four random words, which depend on the seed and the index alone.
random_uniform(seed=Key, index=Key, type=...) Any: A random float from 0 up to but without 1, or a vector of them.
random_normal(seed=Key, index=Key, type=...) Any: A float from the standard normal distribution, or a vector of them.
random_integer(seed=Key, index=Key, low=int, high=int) int: A random integer from `low` up to but without `high`.
atomic_load(place) P: Read an element atomically.
atomic_store(place, value) None: Write an element atomically.
atomic_exchange(place, value) P: Write an element atomically, and return what it held.
atomic_compare_exchange(place, expected, value) Any: Write `value` if the element is `expected`. See `.exchanged`.
workgroup_barrier() None: Wait for the whole workgroup, and for its writes to workgroup memory.
storage_barrier() None: Wait for the whole workgroup, and for its writes to array parameters.
subgroup_barrier() None: Wait for the whole subgroup, and for its writes to workgroup memory.
workgroup_uniform_load(place) P: Read workgroup memory between two barriers, so that all get the same value.
workgroup_add(x=A) A: The sum of `x` over the workgroup, all of which must call this.
workgroup_min(x=A) A: The least `x` in the workgroup, all of which must call this.
workgroup_max(x=A) A: The greatest `x` in the workgroup, all of which must call this.
workgroup_inclusive_add(x=A) A: The sum of `x` over the workgroup, up to and with this invocation.
workgroup_exclusive_add(x=A) A: The sum of `x` over the invocations of the workgroup before this one.
subgroup_elect() bool: True in the first active invocation of the subgroup alone.
subgroup_all(condition) bool: Whether a condition holds in every active invocation of the subgroup.
subgroup_any(condition) bool: Whether a condition holds in some active invocation of the subgroup.
subgroup_ballot(condition) vec4u: A bit for each invocation of the subgroup, which is set where the condition holds.
subgroup_broadcast(x, lane) T: The `x` of the invocation with this number, which must be a constant.
subgroup_broadcast_first(x) T: The `x` of the first active invocation of the subgroup.
subgroup_shuffle(x, lane) T: The `x` of the invocation with this number.
subgroup_shuffle_xor(x, mask) T: The `x` of the invocation whose number is this one's xor `mask`.
subgroup_shuffle_up(x, distance) T: The `x` of the invocation whose number is less by `distance`.
subgroup_shuffle_down(x, distance) T: The `x` of the invocation whose number is greater by `distance`.
quad_broadcast(x, lane) T: The `x` of one of the four invocations in this quad, whose number must be a constant.
quad_swap_x(x) T: The `x` of the invocation beside this one in its quad.
quad_swap_y(x) T: The `x` of the invocation above or below this one in its quad.
quad_swap_diagonal(x) T: The `x` of the invocation opposite this one in its quad.
tile_load(array, shape, offset=..., extents=..., fill=...) Any: The tile of an array that starts at an offset.
tile_store(array, tile, offset=..., extents=...) None: Store the elements of a tile that are inside an array.
tile_atomic_add(array, tile, offset=..., extents=...) None: Add the elements of a tile to an array's, atomically.
tile_zeros(shape, dtype=...) Any: A tile of zeros.
tile_full(shape, value, dtype=...) Any: A tile with one number in every element.
tile_arange(start, stop=..., step=...) Any: A tile of the i32s of a range with constant bounds.
tile_astype(tile, dtype) Any: A tile of the converted elements.
tile_map(function, *arguments) Any: The function's result for each element of the tiles among its arguments.
tile_transpose(tile, axes=...) Any: A tile with its axes in another order, by default reversed.
tile_broadcast(tile, shape) Any: A tile, repeated to a shape as by NumPy's `broadcast_to`.
tile_reshape(tile, shape) Any: The elements of a tile in another shape.
tile_expand_dims(tile, axis) Any: A tile with one more axis, of the extent 1.
tile_cumsum(tile, axis=...) Any: The running sums of a tile along an axis.
tile_cumprod(tile, axis=...) Any: The running products of a tile along an axis.
tile_matmul(a, b, accumulator=...) Any: The matrix product of two tiles, added to the accumulator.
tile_extract(tile, index) Any: One element of a tile. Each invocation may ask for a different one.
tile(value) Any: A tile of each invocation's own value, in the order of `local_index()`.
untile(tile) Any: This invocation's own element of a tile, in the order of `local_index()`.
"""
_ANGLES = {"sin": "sine", "cos": "cosine", "tan": "tangent"}
_COMBINATIONS = {"add": "sum", "mul": "product", "min": "minimum", "max": "maximum"}
_COMBINATIONS |= {name: f"bitwise {name}" for name in ("and", "or", "xor")}
_REDUCTIONS = {"sum": "The sum", "prod": "The product", "min": "The minimum", "max": "The maximum"}
_REDUCTIONS |= {"any": "Whether some element is true", "all": "Whether every element is true"}
#: What each packed format holds, and the type that it is unpacked to.
_FORMATS = {
    "2x16float": ("two f16", "vec2f"),
    "2x16bfloat": ("two bf16", "vec2f"),
    "2x16snorm": ("two 16-bit fractions from -1 to 1", "vec2f"),
    "2x16unorm": ("two 16-bit fractions from 0 to 1", "vec2f"),
    "4x8snorm": ("four 8-bit fractions from -1 to 1", "vec4f"),
    "4x8unorm": ("four 8-bit fractions from 0 to 1", "vec4f"),
    "4xi8": ("four signed bytes", "vec4i"),
    "4xu8": ("four unsigned bytes", "vec4u"),
    "8xi4": ("eight signed 4-bit integers", "list[int]"),
    "16x2ternary": ("sixteen of -1, 0 and 1", "list[int]"),
    "32x1sign": ("thirty-two of -1 and 1", "list[int]"),
}
_DOTS = {"4_i8": "4xi8", "4_u8": "4xu8", "8_i4": "8xi4", "16_ternary": "16x2ternary", "32_sign": "32x1sign"}

LINES = _TEXT.strip().splitlines()
for _name, _word in _ANGLES.items():
    LINES += [f"{_name}(x) T: The {_word} of an angle in radians.", f"a{_name}(x) T: The inverse {_word}, in radians."]
    LINES += [f"{_name}h(x) T: The hyperbolic {_word}.", f"a{_name}h(x) T: The inverse hyperbolic {_word}."]
for _name, _word in (_COMBINATIONS | {"sub": "difference"}).items():
    _update = f"Set an element to the {_word} of it and `value`, atomically, and return what it held."
    LINES += [f"atomic_{_name}(place, value) P: {_update}"] * (_name != "mul")
    _over = f"(x) T: The {_word} of `x` over the subgroup's active invocations"
    LINES += [f"subgroup_{_name}{_over}."] * (_name != "sub")
    if _name in ("add", "mul"):
        LINES += [f"subgroup_inclusive_{_name}{_over}, up to and with this one."]
        LINES += [f"subgroup_exclusive_{_name}{_over} before this one."]
for _name, (_word, _result) in _FORMATS.items():
    LINES += [f"pack{_name}(x) int: A word of {_word}, with the first in its lowest bits."]
    LINES += [f"unpack{_name}(word) {_result}: The {_word} in a word."]
    LINES += [f"pack{_name}_clamp(x) int: A word of {_word}, each clamped to its range."] * (_name in ("4xi8", "4xu8"))
for _name, _word in _REDUCTIONS.items():
    LINES += [f"tile_{_name}(tile, axis=..., keepdims=...) Any: {_word}, along one axis of a tile or all of them."]
for _name, _word in _DOTS.items():
    LINES += [f"dot{_name}_packed(a, b) int: The dot product of two words that each hold {_FORMATS[_word][0]}."]
