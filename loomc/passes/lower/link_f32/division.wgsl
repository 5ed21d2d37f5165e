// Correctly rounded quotients and square roots, and exact remainders.
//
// Each has a way in integers, which is right for any operands on any device. Where fma rounds once, a few of
// those serve the usual operands instead.

// A step of Newton's method is made with its slope this much too high and too low. The exact result lies between the
// two, so if they round alike, that is its rounding.
const STEEP = 1 + 0x1p-19;
const SHALLOW = 1 - 0x1p-19;

// -1, 0 or 1, as the last bit of a number that a remainder shows to be inexact.
fn sticky(remainder: i32) -> u32 { return u32(clamp(remainder, -1, 1)); }

// Those of |x / y|, for operands that are finite and not zero.
fn quotient_bits(x: f32, y: f32) -> u32 {
  let top = unpack(x);
  let bottom = unpack(y);
  let less = u32(top.digits < bottom.digits);
  let digits = top.digits << less;
  // The guess is out by a few units, so its remainder is right although both terms wrap.
  let r = rough_reciprocal(f32(bottom.digits));
  let guess = u32(f32(digits) * r * 0x1p24);
  let rest = (digits << 24) - guess * bottom.digits;
  let lack = u32(as_integer(nearest_product(f32(i32(rest)), r)));
  let exact = 2 * (guess + lack) + sticky(i32(rest - lack * bottom.digits));
  return pack(exact, top.exponent - bottom.exponent - i32(less));
}

fn any_quotient(x: f32, y: f32) -> f32 {
  let a = magnitude(x);
  let b = magnitude(y);
  var size = select(select(0, INFINITY, a > b), NAN, (a == b) | (max(a, b) > INFINITY));
  if is_finite_and_nonzero(x) & is_finite_and_nonzero(y) { size = quotient_bits(x, y); }
  return from_bits(size | ((bits_of(x) ^ bits_of(y)) & SIGN));
}

fn f32_div(x: f32, y: f32) -> f32 {
  if !FUSES { return any_quotient(x, y); }
  let r = flipped(rough_reciprocal(abs(y)), sign_of(y));
  let guess = x * r;
  let step = fma(-y, guess, x) * r;
  var q = fma(step, STEEP, guess);
  // A divisor that is out of range, or that is flushed on the way, fails one of these too.
  let sure = (q == fma(step, SHALLOW, guess)) & is_at_least(x, 0x1p-78) & is_at_least(q, 0x1p-100);
  if !sure { q = any_quotient(x, y); }
  return q;
}

// Those of sqrt(x), for a positive, finite x.
fn root_bits(x: f32) -> u32 {
  let parts = unpack(x);
  let digits = parts.digits << u32(1 + (parts.exponent & 1));
  let r = inverseSqrt(f32(digits));
  let guess = u32(f32(digits) * r * 0x1p12);
  let lack = nearest_product(f32(i32((digits << 24) - guess * guess)), r * 0x1p-13);
  let near = guess + u32(as_integer(lack));
  let exact = 2 * near + sticky(i32((digits << 24) - near * near));
  // A root is normal, and never a tie.
  return ((exact + 2) >> 2) + (u32((parts.exponent >> 1) + 126) << 23);
}

fn any_root(x: f32) -> f32 {
  var bits = select(bits_of(x), NAN, bits_of(x) > SIGN);
  if bits_of(x) - 1 < INFINITY - 1 { bits = root_bits(x); }
  return from_bits(bits);
}

fn f32_sqrt(x: f32) -> f32 {
  if !FUSES { return any_root(x); }
  let r = inverseSqrt(x);
  let guess = x * r;
  let rest = fma(-guess, guess, x);
  var s = fma(rest, r * select(0.5 * STEEP, 0.5, TIGHT), guess);
  var sure = bits_of(x) - bits_of(0x1p-78) < bits_of(0x1p127) - bits_of(0x1p-78);
  if !TIGHT { sure &= s == fma(rest, r * (0.5 * SHALLOW), guess); }
  if !sure { s = any_root(x); }
  return s;
}

fn f32_rsqrt(x: f32) -> f32 {
  var r = inverseSqrt(x);
  if !is_positive_and_normal(x) {
    let swaps = (magnitude(x) == 0) | (bits_of(x) == INFINITY);
    let special = from_bits(select(NAN, bits_of(x) ^ INFINITY, swaps));
    r = select(special, inverseSqrt(f32(2 * bits_of(x))) * 0x1p75, bits_of(x) - 1 < LEAST_NORMAL);
  }
  return r;
}

// Long division, by as many bits a step as a rough quotient gets right. It takes at most 16 steps.
fn any_remainder(x: f32, y: f32) -> f32 {
  let a = magnitude(x);
  let b = magnitude(y);
  var size = select(a, NAN, (a >= INFINITY) | (b - 1 >= INFINITY));
  if (a >= b) & (size != NAN) {
    let top = unpack(x);
    let bottom = unpack(y);
    let r = rough_reciprocal(f32(bottom.digits));
    var rest = i32(top.digits);
    var gap = top.exponent - bottom.exponent;
    loop {
      let step = min(gap, 18);
      let times = as_integer(nearest_product(f32(rest), r * power_of_two(step)));
      rest = (rest << u32(step)) - times * i32(bottom.digits);
      gap -= step;
      if gap == 0 { break; }
    }
    let left = unpack(f32(rest + select(0, i32(bottom.digits), rest < 0)));
    size = select(pack(left.digits << 2, left.exponent + bottom.exponent - 23), 0, rest == 0);
  }
  return from_bits(size | sign_of(x));
}

fn f32_rem(x: f32, y: f32) -> f32 {
  if !FUSES { return any_remainder(x, y); }
  let a = abs(x);
  let b = abs(y);
  let times = nearest_product(a, rough_reciprocal(b)).value;
  let rest = fma(-times, b, a);
  var result = select(flipped(select(rest, rest + b, rest < 0), sign_of(x)), x, a < b);
  if !(is_below(times, 0x1p19) & is_at_least(y, 0x1p-100) & is_below(y, 0x1p125)) { result = any_remainder(x, y); }
  return result;
}
