// The functions that GLSL.std.450 lacks, on top of the driver's exp and log.
//
// Nothing here depends on the order of its operations, so every device can run it. Infinities and NaN
// are told by their bits, and exp and log never meet them, since a driver may assume as much.

const SIGN = 0x80000000u;
const INFINITY = 0x7f800000u;

fn magnitude(x: f32) -> u32 { return bitcast<u32>(x) & ~SIGN; }
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn with_sign_of(x: f32, size: f32) -> f32 { return from_bits(magnitude(size) | (bitcast<u32>(x) & SIGN)); }

// x itself for NaN, and where it is so small that a function which starts as x + x^2 is x.
fn unless_trivial(x: f32, result: f32) -> f32 {
  return select(result, x, (magnitude(x) > INFINITY) | (magnitude(x) < 0x33000000));
}

fn f32_expm1(x: f32) -> f32 {
  let far = select(exp(clamp(x, -20, 89)) - 1, from_bits(max(magnitude(x), INFINITY)), x >= 88.72284);
  return unless_trivial(x, select(far, fma(x * x, exp_rest(x), x), abs(x) < 1));
}

fn f32_log1p(x: f32) -> f32 {
  // log(1 + x) = 2 atanh s, in which 2 s = x - x s.
  let s = x / (2 + x);
  let near = fma(s, fma(s * s, log_rest(s * s), -x), x);
  let plain = select(log(max(1 + x, 0x1p-24)), near, (x > -0.5) & (x < 1));
  let edge = from_bits(select(0x7fc00000u, SIGN | INFINITY, x == -1));
  return unless_trivial(x, select(select(plain, edge, x <= -1), x, bitcast<u32>(x) == INFINITY));
}

// For |x| up to 1.
fn erf_near_zero(x: f32) -> f32 { return fma(x, erf_rest(x * x), x); }

// erfc |x|, from 1/2 on.
fn erfc_tail(x: f32) -> f32 {
  let z = min(abs(x), 10.1);
  return select(exp(-z * z) * ((1 + erfc_rest((z - 4) / (z + 4))) / (1 + 2 * z)), 0, z >= 10.1);
}

fn f32_erf(x: f32) -> f32 {
  return select(with_sign_of(x, select(1 - erfc_tail(x), erf_near_zero(x), abs(x) < 1)), x, magnitude(x) > INFINITY);
}

fn f32_erfc(x: f32) -> f32 {
  let tail = erfc_tail(x);
  return select(select(select(tail, 2 - tail, x < 0), 1 - erf_near_zero(x), abs(x) < 0.5), x, magnitude(x) > INFINITY);
}
