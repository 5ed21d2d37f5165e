// The bits of a double, and arithmetic on pairs of doubles.
//
// Every operation in these files is exact, so nothing is fused or reordered, and only under FUSES does
// anything rely on fma rounding once, and only under DIVIDES on the driver's division and square root.
// Infinities and NaN are told by their bits, since a driver may assume that float comparisons never meet them.

// x + y, where y is at most about the last bit of x.
alias Pair = vec2<f64>;

const SIGN = 0x80000000u;
const EXPONENT = 0x7ff00000u;

fn high_word(x: f64) -> u32 { return bitcast<vec2u>(x).y; }
fn low_word(x: f64) -> u32 { return bitcast<vec2u>(x).x; }
fn from_words(high: u32, low: u32) -> f64 { return bitcast<f64>(vec2(low, high)); }

fn infinity() -> f64 { return from_words(EXPONENT, 0); }
fn nan() -> f64 { return from_words(0x7ff80000, 0); }

fn is_negative(x: f64) -> bool { return high_word(x) >= SIGN; }
fn is_finite(x: f64) -> bool { return (high_word(x) & EXPONENT) != EXPONENT; }
fn is_zero(x: f64) -> bool { return ((high_word(x) & ~SIGN) | low_word(x)) == 0; }
fn is_positive_and_finite(x: f64) -> bool { return high_word(x) < EXPONENT && !is_zero(x); }
fn is_nan(x: f64) -> bool { return ((high_word(x) & ~SIGN) | u32(low_word(x) != 0)) > EXPONENT; }

// The e for which 2^e <= |x| < 2^(e + 1). It is -1023 for zeros and subnormals, and 1024 past the finite.
fn exponent(x: f64) -> i32 { return i32((high_word(x) & EXPONENT) >> 20) - 1023; }

fn negated_if(x: f64, negate: bool) -> f64 { return from_words(high_word(x) ^ select(0, SIGN, negate), low_word(x)); }

// 2^k, for k from -1022 to 1023.
fn power_of_two(k: i32) -> f64 { return from_words(u32(k + 1023) << 20, 0); }

// x * 2^k, for k of up to twice that range. If x is near 1, only the second product rounds.
fn scaled(x: f64, k: i32) -> f64 { return x * power_of_two(k >> 1) * power_of_two(k - (k >> 1)); }

// A subnormal's bits as an integer, which is |x| * 2^1074. Some drivers take a subnormal operand for zero.
fn as_integer(x: f64) -> f64 { return from_words((high_word(x) & ~SIGN) | 0x43300000, low_word(x)) - 0x1p52; }

// The first 21 bits of a positive, normal f32. Moving bits is quicker than converting.
fn widened(x: f32) -> f64 { return from_words((bitcast<u32>(x) >> 3) + 0x38000000, 0); }

// 1 / x to about the last bit, for x near 1. A division spends as much again on rounding and on range.
fn rough_reciprocal(x: f64) -> f64 {
  let guess = widened(1 / bitcast<f32>((high_word(x) - 0x38000000) << 3));
  let e = fma(-x, guess, 1);
  return fma(fma(e, e, e), guess, guess);
}

struct Whole { value: f64, low_bits: i32 }

// The integer nearest to x, for |x| < 2^51. Adding 1.5 * 2^52 leaves no room for a fraction.
fn nearest(x: f64) -> Whole { return unshifted(x + 0x1.8p52); }
fn nearest_product(x: f64, y: f64) -> Whole { return unshifted(fma(x, y, 0x1.8p52)); }
fn unshifted(shifted: f64) -> Whole { return Whole(shifted - 0x1.8p52, i32(low_word(shifted))); }

// a + b without error.
fn sum(a: f64, b: f64) -> Pair {
  let s = twoSum(a, b);
  return Pair(s.value, s.error);
}

// The same, if a is zero or no smaller than b.
fn ordered_sum(a: f64, b: f64) -> Pair {
  let s = a + b;
  return Pair(s, b - (s - a));
}

// a - k * b without error, if k * b is exact and a is a multiple of its last bit.
fn less_multiple(a: f64, k: f64, b: f64) -> Pair {
  let s = fma(k, -b, a);
  return Pair(s, fma(k, -b, a - s));
}

// a * b without error, unless that is near the ends of the range.
fn product(a: f64, b: f64) -> Pair {
  let p = twoProduct(a, b);
  return Pair(p.value, p.error);
}

// c - a * b with one rounding, where the two nearly cancel.
fn residual(c: f64, a: f64, b: f64) -> f64 {
  if FUSES { return fma(-a, b, c); }
  let p = product(a, b);
  return (c - p.x) - p.y;
}

fn add(a: Pair, b: Pair) -> Pair {
  let s = sum(a.x, b.x);
  return sum(s.x, s.y + (a.y + b.y));
}

fn multiply(a: Pair, b: Pair) -> Pair {
  let p = product(a.x, b.x);
  return ordered_sum(p.x, p.y + fma(a.x, b.y, a.y * b.x));
}

fn divide(a: Pair, b: Pair) -> Pair {
  let q = f64_div(a.x, b.x);
  let p = product(q, b.x);
  return ordered_sum(q, (((a.x - p.x) - p.y) + fma(-q, b.y, a.y)) / b.x);
}

fn square_root(a: Pair) -> Pair {
  if is_zero(a.x) { return Pair(); }
  var r = sqrt(a.x);
  if !DIVIDES { r = f64_sqrt(a.x); }
  let p = product(r, r);
  return ordered_sum(r, (((a.x - p.x) - p.y) + a.y) / (2 * r));
}

const ONE = Pair(1, 0);
