// The divisions for which the hardware has no instruction. This file is linked with the f64 library.

// The hardware's reciprocal, which has about 20 bits.
fn rough_inverse(y: f64) -> f64 { return 1 / y; }

// Whether |x| is from 2^-500 up to 2^500.
fn is_moderate(x: f64) -> bool { return (high_word(x) << 1) - (523u << 21) < 1000u << 21; }

// By Markstein's method, which rounds correctly where nothing on the way overflows or is subnormal.
fn f64_quotient(x: f64, y: f64) -> f64 {
  let guess = rough_inverse(y);
  let e = fma(-y, guess, 1);
  let near = fma(fma(e, e, e), guess, guess);
  let r = fma(fma(-y, near, 1), near, near);
  var q = fma(fma(-y, x * r, x), r, x * r);
  if !(is_moderate(x) & is_moderate(y)) { q = f64_div(x, y); }
  return q;
}

fn highest_bit(x: u64) -> u32 {
  let words = bitcast<vec2u>(x);
  return select(firstLeadingBit(words.x), 32 + firstLeadingBit(words.y), words.y != 0);
}

// Long division, a bit at a step. Dividing by 0 gives x.
fn u64_div(x: u64, y: u64) -> u64 {
  if (x | y) >> 32 == 0 { return u64(u32(x) / u32(y)); }
  if y == 0 { return x; }
  if x < y { return 0; }
  var gap = highest_bit(x) - highest_bit(y);
  var step = y << gap;
  var rest = x;
  var q = u64(0);
  loop {
    let fits = rest >= step;
    rest -= select(0, step, fits);
    q = 2 * q + u64(fits);
    if gap == 0 { break; }
    gap--;
    step >>= 1;
  }
  return q;
}

fn u64_rem(x: u64, y: u64) -> u64 { return select(x - u64_div(x, y) * y, 0, y == 0); }

fn i64_div(x: i64, y: i64) -> i64 {
  let size = bitcast<i64>(u64_div(bitcast<u64>(abs(x)), bitcast<u64>(abs(y))));
  return select(size, -size, (x < 0) != (y < 0));
}

fn i64_rem(x: i64, y: i64) -> i64 { return select(x - i64_div(x, y) * y, 0, y == 0); }
