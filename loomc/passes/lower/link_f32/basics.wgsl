// The bits of an f32, and the steps that the functions share.
//
// Every operation in these files is exact, so nothing is fused or reordered. They count on no more than Vulkan
// promises, but for what these constants allow:
//
//   FUSES       fma rounds once.
//   SUBNORMALS  A product keeps subnormals. Without it, they are made as bits, as they are always read.
//   TIGHT       fma rounds once, comparisons respect NaN, and 1 / x, inverseSqrt and exp2 are NVIDIA's.
//   SCALES      The driver spends six instructions on the range of a division, and none on that of inverseSqrt.

const SIGN = 0x80000000u;
const INFINITY = 0x7f800000u;
const NAN = 0x7fc00000u;
const LEAST_NORMAL = 0x00800000u;
const ONE = 0x3f800000u;

fn bits_of(x: f32) -> u32 { return bitcast<u32>(x); }
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn magnitude(x: f32) -> u32 { return bits_of(x) & ~SIGN; }
fn sign_of(x: f32) -> u32 { return bits_of(x) & SIGN; }
fn flipped(x: f32, sign: u32) -> f32 { return from_bits(bits_of(x) ^ sign); }

// Comparisons of |x| with a positive, normal number. Both are false for NaN.
fn is_below(x: f32, limit: f32) -> bool {
  if TIGHT { return abs(x) < limit; }
  return magnitude(x) < bits_of(limit);
}

fn is_at_least(x: f32, limit: f32) -> bool {
  if TIGHT { return abs(x) >= limit; }
  return magnitude(x) - bits_of(limit) <= INFINITY - bits_of(limit);
}

fn is_nan(x: f32) -> bool { return magnitude(x) > INFINITY; }
fn is_finite_and_nonzero(x: f32) -> bool { return magnitude(x) - 1 < INFINITY - 1; }
fn is_positive_and_normal(x: f32) -> bool { return bits_of(x) - LEAST_NORMAL < INFINITY - LEAST_NORMAL; }

// An odd function that starts as x + x^3, from its value at |x|. That is x itself for a tiny x, and for NaN.
fn odd(x: f32, size: f32) -> f32 { return select(x, flipped(size, sign_of(x)), is_at_least(x, 0x1p-12)); }

// a * b + c, with little more than one rounding on any device.
fn fused(a: f32, b: f32, c: f32) -> f32 {
  if FUSES { return fma(a, b, c); }
  let p = twoProduct(a, b);
  let s = twoSum(p.value, c);
  return s.value + (s.error + p.error);
}

// The same for c - a * b, where the two nearly cancel.
fn residual(c: f32, a: f32, b: f32) -> f32 {
  if FUSES { return fma(-a, b, c); }
  let p = twoProduct(a, b);
  return (c - p.value) - p.error;
}

// x + y, where y is much the smaller.
alias Pair = vec2f;

// a + b without error, if a is zero or no smaller than b.
fn ordered_sum(a: f32, b: f32) -> Pair {
  let s = a + b;
  return Pair(s, b - (s - a));
}

// 1 / x to 2^-21, for a positive x.
fn rough_reciprocal(x: f32) -> f32 {
  if !SCALES { return 1 / x; }
  let r = inverseSqrt(x);
  return r * r;
}

// These three are for results well inside the range, and a positive divisor. The first is good to 1 ULP, and the
// others to little more than 1/2.
fn reciprocal(x: f32) -> f32 {
  let r = rough_reciprocal(x);
  if TIGHT && !SCALES { return r; }
  return fma(residual(1, r, x), r, r);
}

fn quotient(x: f32, y: f32) -> f32 {
  let r = rough_reciprocal(y);
  let q = x * r;
  return fma(residual(x, q, y), r, q);
}

fn root(x: f32) -> f32 {
  let r = inverseSqrt(max(x, 0x1p-100));
  let s = x * r;
  return fma(residual(x, s, s), 0.5 * r, s);
}

// An integer, whose lowest 22 bits are also those of `low_bits`.
struct Whole { value: f32, low_bits: u32 }

// The one nearest to x * y, which is below 2^22. Adding 1.5 * 2^23 leaves no room for a fraction.
fn nearest_product(x: f32, y: f32) -> Whole {
  if FUSES {
    let shifted = fma(x, y, 0x1.8p23);
    return Whole(shifted - 0x1.8p23, bits_of(shifted));
  }
  let value = round(x * y);
  return Whole(value, bits_of(value + 0x1.8p23));
}

fn as_integer(k: Whole) -> i32 { return i32(k.low_bits - 0x4b400000); }

// 2^k, for k from -126 to 127.
fn power_of_two(k: i32) -> f32 { return from_bits(u32(k + 127) << 23); }

// x * 2^-126, for x from 0 to 1.
fn subnormal(x: f32) -> f32 { return from_bits(bits_of(x + 1) - ONE); }

// x * 2^k, for a positive x near 1 and k from -252 to 254.
fn scaled(x: f32, k: i32) -> f32 {
  let plain = x * power_of_two(k >> 1) * power_of_two(k - (k >> 1));
  if SUBNORMALS { return plain; }
  return select(plain, subnormal(x * power_of_two(k + 126)), plain < 0x1p-126);
}

// digits * 2^(exponent - 23), where the digits have 24 bits.
struct Unpacked { digits: u32, exponent: i32 }

// |x|, which is finite and not zero.
fn unpack(x: f32) -> Unpacked {
  let size = magnitude(x);
  let bits = select(size, bits_of(f32(size)) - (149u << 23), size < LEAST_NORMAL);
  return Unpacked((bits & (LEAST_NORMAL - 1)) | LEAST_NORMAL, (i32(bits) >> 23) - 127);
}

// The bits of the f32 nearest to digits * 2^(exponent - 25), where the digits have 26 bits.
fn pack(digits: u32, exponent: i32) -> u32 {
  let dropped = u32(clamp(-124 - exponent, 2, 28));
  let kept = (digits + (1u << (dropped - 1)) - 1 + ((digits >> dropped) & 1)) >> dropped;
  return min(kept + (u32(clamp(exponent + 126, 0, 254)) << 23), INFINITY);
}

fn f32_ldexp(x: f32, k: i32) -> f32 {
  let parts = unpack(x);
  let size = pack(parts.digits << 2, parts.exponent + clamp(k, -300, 300));
  return select(x, from_bits(size | sign_of(x)), is_finite_and_nonzero(x));
}

fn f32_mantissa(x: f32) -> f32 {
  return select(x, from_bits((unpack(x).digits + (125u << 23)) | sign_of(x)), is_finite_and_nonzero(x));
}

fn f32_exponent(x: f32) -> i32 { return select(0, unpack(x).exponent + 1, is_finite_and_nonzero(x)); }
