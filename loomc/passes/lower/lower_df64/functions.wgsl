// The f64 functions for pairs of f32. They are written in f64, and lowered to pairs with the kernel.
//
// They share the polynomials of ../f64/coefficients.wgsl, but none of that library's work on bits,
// which needs all 53. Each constant that is split has parts of 24 bits, whose products a pair holds.

alias Pair = vec2<f64>;

const LN2_HIGH = f64(f32(LN2.x));
const LN2_LOW = LN2.x - LN2_HIGH + LN2.y;
const TURN_0 = f64(f32(HALF_PI.x));
const TURN_1 = f64(f32(HALF_PI.x - TURN_0));
const TURN_2 = HALF_PI.x - TURN_0 - TURN_1 + HALF_PI.y;

fn leading_bits(x: f64) -> u32 { return bitcast<u32>(f32(x)); }
fn is_negative(x: f64) -> bool { return leading_bits(x) >= 0x80000000; }
fn is_nan(x: f64) -> bool { return (leading_bits(x) & 0x7fffffff) > 0x7f800000; }
fn is_finite(x: f64) -> bool { return (leading_bits(x) & 0x7fffffff) < 0x7f800000; }
fn from_bits(bits: u32) -> f64 { return f64(bitcast<f32>(bits)); }
fn infinity() -> f64 { return from_bits(0x7f800000); }
fn nan() -> f64 { return from_bits(0x7fc00000); }
fn with_sign_of(x: f64, size: f64) -> f64 { return select(size, -size, is_negative(x)); }

// e^r - 1, for |r| up to ln(2) / 2.
fn expm1_near_zero(r: f64) -> f64 { return fma(r * r, exp_rest(r), r); }

// 2^k e^r, in two steps so that neither factor leaves the range.
fn scaled_exp(r: f64, k: i32) -> f64 { return ldexp(ldexp(1 + expm1_near_zero(r), k >> 1), k - (k >> 1)); }

// 2^shift e^x.
fn shifted_exp(x: f64, shift: i32) -> f64 {
  let limited = clamp(x, -120, 120);
  let k = round(f32(limited) * f32(LOG2_E.x));
  return select(scaled_exp(limited - f64(k) * LN2_HIGH - f64(k) * LN2_LOW, i32(k) + shift), x, is_nan(x));
}

fn f64_exp(x: f64) -> f64 { return shifted_exp(x, 0); }

fn f64_exp2(x: f64) -> f64 {
  let limited = clamp(x, -170, 170);
  let k = round(f32(limited));
  return select(scaled_exp((limited - f64(k)) * LN2.x, i32(k)), x, is_nan(x));
}

fn f64_expm1(x: f64) -> f64 {
  if abs(x) < 0.34 { return select(expm1_near_zero(x), x, x == 0); }
  return f64_exp(x) - 1;
}

// 1 / (2 k + 1), from the last term of the series below to its second.
const ODD_RECIPROCALS = array<f64, 9>(1. / 19, 1. / 17, 1. / 15, 1. / 13, 1. / 11, 1. / 9, 1. / 7, 1. / 5, 1. / 3);

// atanh s if z is s^2, and atan s if it is -s^2, for |s| up to 0.2.
fn odd_series(s: f64, z: f64) -> f64 {
  var p = 1lf / 21;
  for (var k = 0; k < 9; k++) { p = fma(p, z, ODD_RECIPROCALS[k]); }
  return fma(s * z, p, s);
}

// log(1 + x), for x from -0.3 to 0.42.
fn log1p_near_zero(x: f64) -> f64 {
  let s = x / (2 + x);
  return 2 * odd_series(s, s * s);
}

// x = 2^k e^rest. Where x has no finite logarithm, `rest` is the result.
struct Logarithm { k: f64, rest: f64 }

fn logarithm(x: f64) -> Logarithm {
  if x == 0 { return Logarithm(0, -infinity()); }
  if is_negative(x) { return Logarithm(0, nan()); }
  if !is_finite(x) { return Logarithm(0, x); }
  let parts = frexp(x);
  let small = parts.fract < 0.7071;
  return Logarithm(f64(parts.exp - i32(small)), log1p_near_zero(select(parts.fract, 2 * parts.fract, small) - 1));
}

fn f64_log(x: f64) -> f64 {
  let parts = logarithm(x);
  return fma(parts.k, LN2_HIGH, fma(parts.k, LN2_LOW, parts.rest));
}

fn f64_log2(x: f64) -> f64 {
  let parts = logarithm(x);
  return fma(parts.rest, LOG2_E.x, parts.k);
}

fn f64_log1p(x: f64) -> f64 {
  if x > -0.29 && x < 0.41 { return select(log1p_near_zero(x), x, abs(x) < 0x1p-60); }
  return f64_log(1 + x);
}

fn f64_pow(x: f64, y: f64) -> f64 {
  if y == 0 || x == 1 || (x == -1 && abs(y) == infinity()) { return 1; }
  let whole = floor(y) == y;
  if x < 0 && is_finite(x) && !whole { return nan(); }
  let size = f64_exp2(y * f64_log2(abs(x)));
  return select(size, with_sign_of(x, size), whole && floor(y * 0.5) != y * 0.5);
}

// (sin x, cos x). From 2^46 on, a pair cannot tell which turn x is in, so both are NaN.
fn sin_and_cos(x: f64) -> Pair {
  if is_nan(x) || abs(x) >= 0x1p46 { return Pair(nan()); }
  var r = x;
  var quarter = 0;
  // The first round takes off the leading 24 bits of the count of quarter turns, and the second the others.
  for (var step = 0; step < 2; step++) {
    let k = f32(round(r * TWO_OVER_PI));
    r = r - f64(k) * TURN_0 - f64(k) * TURN_1 - f64(k) * TURN_2;
    quarter += i32(k - 4 * floor(k * 0.25));
  }
  let z = r * r;
  let near = Pair(select(fma(r * z, sin_rest(z), r), x, x == 0), fma(z * z, cos_rest(z), 1 - 0.5 * z));
  let turned = select(near, Pair(near.y, -near.x), (quarter & 1) != 0);
  return select(turned, -turned, (quarter & 2) != 0);
}

fn f64_sin(x: f64) -> f64 { return sin_and_cos(x).x; }
fn f64_cos(x: f64) -> f64 { return sin_and_cos(x).y; }

fn f64_tan(x: f64) -> f64 {
  let both = sin_and_cos(x);
  return both.x / both.y;
}

fn f64_atan2(y: f64, x: f64) -> f64 {
  if is_nan(x) || is_nan(y) { return nan(); }
  let steep = abs(y) > abs(x);
  let sides = select(abs(Pair(y, x)), abs(Pair(x, y)), steep);
  let slope = select(select(sides.x / sides.y, 1, sides.x == sides.y), 0, sides.x == 0);
  let k = u32(round(4 * f32(slope)));
  let anchor = f64(0.25 * f32(k));
  let s = (slope - anchor) / fma(slope, anchor, 1);
  var anchors = array(0, ARCTANGENTS[1].x, ARCTANGENTS[2].x, ARCTANGENTS[3].x, ARCTANGENTS[4].x);
  var angle = anchors[k] + odd_series(s, -s * s);
  if steep { angle = HALF_PI.x - angle; }
  if is_negative(x) { angle = 2 * HALF_PI.x - angle; }
  return with_sign_of(y, angle);
}

fn f64_atan(x: f64) -> f64 { return f64_atan2(x, 1); }
fn f64_asin(x: f64) -> f64 { return f64_atan2(x, sqrt((1 - x) * (1 + x))); }
fn f64_acos(x: f64) -> f64 { return f64_atan2(sqrt((1 - x) * (1 + x)), x); }

fn f64_sinh(x: f64) -> f64 {
  if abs(x) < 0.34 {
    let e = expm1_near_zero(abs(x));
    return with_sign_of(x, 0.5 * (e + e / (e + 1)));
  }
  let half = shifted_exp(abs(x), -1);
  return with_sign_of(x, half - 0.25 / half);
}

fn f64_cosh(x: f64) -> f64 {
  let half = shifted_exp(abs(x), -1);
  return half + 0.25 / half;
}

fn f64_tanh(x: f64) -> f64 {
  let e = f64_expm1(2 * abs(x));
  return with_sign_of(x, select(e / (e + 2), 1, abs(x) > 20));
}

fn f64_asinh(x: f64) -> f64 {
  let a = abs(x);
  let large = a > 0x1p26;
  let near = a + a * a / (1 + sqrt(fma(a, a, 1)));
  return with_sign_of(x, f64_log1p(select(near, a - 1, large)) + select(0, LN2.x, large));
}

fn f64_acosh(x: f64) -> f64 {
  if x < 1 { return nan(); }
  let t = x - 1;
  let large = x > 0x1p26;
  return f64_log1p(select(t + sqrt(t * (t + 2)), t, large)) + select(0, LN2.x, large);
}

fn f64_atanh(x: f64) -> f64 {
  if abs(x) > 1 { return nan(); }
  return with_sign_of(x, 0.5 * f64_log1p(2 * abs(x) / (1 - abs(x))));
}

// erfc x, for x from 1/2 on.
fn erfc_tail(x: f64) -> f64 {
  if x > 10 { return 0; }
  return f64_exp(-x * x) * ((1 + erfc_rest((x - 4) / (x + 4))) / (1 + 2 * x));
}

fn f64_erf(x: f64) -> f64 {
  if abs(x) < 0.5 { return fma(x, erf_rest(x * x), x); }
  return with_sign_of(x, 1 - erfc_tail(abs(x)));
}

fn f64_erfc(x: f64) -> f64 {
  if abs(x) < 0.5 { return 1 - fma(x, erf_rest(x * x), x); }
  let tail = erfc_tail(abs(x));
  return select(tail, 2 - tail, is_negative(x));
}
