// Logarithms, powers, and the inverse hyperbolic functions.

// x = (1 + f) * 2^k
struct Split { f: f32, k: f32 }

const THREE_QUARTERS = 0x3f400000u;
const ROOT_OF_HALF = 0x3f3504f3u;

// With 1 + f from `lowest` up to twice that, for a positive, normal x.
fn split_normal(x: f32, lowest: u32) -> Split {
  let steps = (bits_of(x) - lowest) & 0xff800000;
  return Split(from_bits(bits_of(x) - steps) - 1, f32(i32(steps) >> 23));
}

// For any x. Where the logarithm is not finite, k is that logarithm.
fn split(x: f32, lowest: u32) -> Split {
  var parts = split_normal(x, lowest);
  if !is_positive_and_normal(x) {
    parts = split_normal(f32(magnitude(x)), lowest);
    let special = select(select(bits_of(x), NAN, bits_of(x) > SIGN), SIGN | INFINITY, magnitude(x) == 0);
    parts.k = select(from_bits(special), parts.k - 149, bits_of(x) - 1 < LEAST_NORMAL);
  }
  return parts;
}

// For a split at three quarters.
fn log_of_parts(parts: Split) -> f32 {
  let f = parts.f;
  if FUSES { return fma(parts.k, LN2.x, fma(f * log_rest(f), f, f)); }
  return fma(parts.k, LN2_0, f + fused(f * log_rest(f), f, clamp(parts.k, -200, 200) * LN2_1));
}

fn f32_log(x: f32) -> f32 { return log_of_parts(split(x, THREE_QUARTERS)); }

fn f32_log2(x: f32) -> f32 {
  let parts = split(x, ROOT_OF_HALF);
  let f = parts.f;
  return fused(f, LOG2_E.x, f * fma(f, log2_rest(f), LOG2_E.y)) + parts.k;
}

// The split of 1 + x at three quarters, without rounding that sum, for a finite x above -1.
fn split_successor(x: f32) -> Split {
  let steps = (bits_of(1 + x) - THREE_QUARTERS) & 0xff800000;
  let offset = fma(from_bits(bits_of(4) - steps), 0.25, -1);
  return Split(from_bits(bits_of(x) - steps) + offset, f32(i32(steps) >> 23));
}

fn f32_log1p(x: f32) -> f32 {
  var result = log_of_parts(split_successor(x));
  if !((bits_of(x) < INFINITY) | is_below(x, 1)) {
    result = from_bits(select(select(bits_of(x), NAN, bits_of(x) > SIGN), SIGN | INFINITY, bits_of(x) == (SIGN | ONE)));
  }
  return select(result, x, is_below(x, 0x1p-25));
}

// log(1 + near), or for an x so large that its square is in danger, log 2x.
fn log_of_root_sum(x: f32, near: f32) -> f32 {
  let huge = x > 0x1p30;
  let parts = split_successor(select(near, x, huge));
  return select(x, log_of_parts(Split(parts.f, parts.k + f32(huge))), bits_of(x) < INFINITY);
}

fn f32_asinh(x: f32) -> f32 {
  let a = abs(x);
  return odd(x, log_of_root_sum(a, fma(a, a * reciprocal(1 + root(fma(a, a, 1))), a)));
}

fn f32_acosh(x: f32) -> f32 {
  let over = x - 1;
  let result = log_of_root_sum(x, over + root(fma(over, x, over)));
  return from_bits(select(NAN, bits_of(result), i32(bits_of(x)) >= i32(ONE)));
}

fn f32_atanh(x: f32) -> f32 {
  let a = abs(x);
  let size = 0.5 * log_of_parts(split_successor(quotient(2 * a, 1 - a)));
  return odd(x, from_bits(select(select(NAN, INFINITY, magnitude(x) == ONE), bits_of(size), is_below(x, 1))));
}

// log2 x to about 32 bits, for a split at the root of a half.
fn precise_log2(parts: Split) -> Pair {
  // log(1 + f) = 2 atanh s, for s = f / (2 + f).
  let f = parts.f;
  let r = rough_reciprocal(f + 2);
  let s = f * r;
  let lack = residual(fma(s, -2, f), s, f) * r;
  let square = twoProduct(s, s);
  let cube = twoProduct(square.value, s);
  let cube_lack = fma(square.value, 3 * lack, fma(square.error, s, cube.error));
  let head = fused(s, 2 * LOG2_E.x, parts.k);
  let small = fma(lack, 2 * LOG2_E.x, fma(s, 2 * LOG2_E.y, -residual(head - parts.k, s, 2 * LOG2_E.x)));
  let rest = fma(square.value, atanh_rest(square.value), CUBIC.y);
  return ordered_sum(head, fused(cube.value, CUBIC.x, fma(cube.value, rest, fma(cube_lack, CUBIC.x, small))));
}

// The special cases are those of C.
fn f32_pow(x: f32, y: f32) -> f32 {
  // With no branch on the way, a driver can take the logarithm of a fixed x out of a loop.
  let a = magnitude(x);
  let parts = split_normal(select(from_bits(a), f32(a), a < LEAST_NORMAL), ROOT_OF_HALF);
  let logarithm = precise_log2(Split(parts.f, select(parts.k, parts.k - 149, a < LEAST_NORMAL)));
  let rough = logarithm.x * y;
  let k = nearest_product(rough, 1);
  let near = exp2_series(fma(logarithm.y, y, -residual(k.value, logarithm.x, y)));
  var result = from_bits(bits_of(near) + (k.low_bits << 23));
  if !(is_positive_and_normal(x) & is_below(y, 0x1p64) & is_below(rough, 125)) {
    let b = magnitude(y);
    var size = select(0, INFINITY, (a > ONE) == (bits_of(y) < SIGN));
    let in_range = is_finite_and_nonzero(x) & is_below(y, 0x1p64) & is_below(rough, 200);
    size = select(size, bits_of(scaled(near, as_integer(k))), in_range);
    let whole = (b >= ONE) & (trunc(y) == y);
    let negative = (bits_of(x) >= SIGN) & whole & (trunc(0.5 * y) != 0.5 * y);
    let undefined = (max(a, b) > INFINITY) | ((bits_of(x) > SIGN) & (a < INFINITY) & !whole);
    size = select(select(size, ONE, a == ONE), NAN, undefined) | select(0, SIGN, negative);
    result = from_bits(select(size, ONE, (b == 0) | (bits_of(x) == ONE)));
  }
  return result;
}
