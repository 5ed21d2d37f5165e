// Correctly rounded quotients, exact remainders, and the other functions that work on a double's exponent.

// |x| = m * 2^k, with m from 1 up to 2.
struct Unpacked { m: f64, k: i32 }

// For an x that is finite and not zero.
fn unpack(x: f64) -> Unpacked {
  let subnormal = exponent(x) == -1023;
  let normal = select(x, as_integer(x), subnormal);
  let m = from_words((high_word(normal) & 0xfffff) | 0x3ff00000, low_word(normal));
  return Unpacked(m, exponent(normal) - select(0, 1074, subnormal));
}

// The double nearest to m * 2^k, for m from 1 up to 2. The sign of `lack` says to which side m has been rounded.
fn pack(m: f64, k: i32, lack: f64) -> f64 {
  var result = select(from_words(high_word(m) + (u32(k) << 20), low_word(m)), infinity(), k > 1023);
  if k < -1022 {
    // Adding this leaves the digits of a subnormal in the last places. What looks like a tie is one only without a lack.
    let offset = power_of_two(min(-1022 - k, 60));
    let tie = abs(m - ((m + offset) - offset)) == offset * 0x1p-53;
    let shifted = m + select(0, sign(lack) * 0x1p-52, tie) + offset;
    result = from_words(high_word(shifted) - high_word(offset), low_word(shifted));
  }
  return result;
}

fn is_finite_and_nonzero(x: f64) -> bool { return is_finite(x) && !is_zero(x); }

fn f64_div(x: f64, y: f64) -> f64 {
  if DIVIDES { return x / y; }
  let top = unpack(x);
  let bottom = unpack(y);
  let less = top.m < bottom.m;
  let m = select(top.m, 2 * top.m, less);
  let r = rough_reciprocal(bottom.m);
  let near = fma(residual(m, m * r, bottom.m), r, m * r);
  // That is one of the exact quotient's two neighbours, and its residual tells whether the other is nearer.
  let rest = residual(m, near, bottom.m);
  let moves = abs(rest) > bottom.m * 0x1p-53;
  let q = near + select(0, select(f64(0x1p-52), -0x1p-52, rest < 0), moves);
  var size = pack(q, top.k - bottom.k - i32(less), select(rest, -rest, moves));
  if !is_finite_and_nonzero(x) || !is_finite_and_nonzero(y) {
    let grows = !is_finite(x) || is_zero(y);
    let shrinks = is_zero(x) || !is_finite(y);
    size = from_words(select(select(0, EXPONENT, grows), 0x7ff80000, (grows && shrinks) || is_nan(x) || is_nan(y)), 0);
  }
  return negated_if(size, is_negative(x) != is_negative(y));
}

// Long division, by as many bits a step as a rough quotient gets right. It takes at most 44 steps.
fn f64_rem(x: f64, y: f64) -> f64 {
  let top = unpack(x);
  let bottom = unpack(y);
  var result = select(x, nan(), !is_finite(x) || is_zero(y) || is_nan(y));
  var gap = top.k - bottom.k;
  if is_finite_and_nonzero(x) && is_finite_and_nonzero(y) && gap >= 0 {
    let r = rough_reciprocal(bottom.m);
    var rest = top.m;
    loop {
      let step = min(gap, 48);
      rest *= power_of_two(step);
      rest = residual(rest, nearest_product(rest, r).value, bottom.m);
      gap -= step;
      if gap == 0 { break; }
    }
    let left = unpack(select(rest, rest + bottom.m, rest < 0));
    result = negated_if(select(pack(left.m, left.k + bottom.k, 0), 0, rest == 0), is_negative(x));
  }
  return result;
}

fn f64_ldexp(x: f64, k: i32) -> f64 {
  let parts = unpack(x);
  let size = pack(parts.m, parts.k + clamp(k, -2200, 2200), 0);
  return select(x, negated_if(size, is_negative(x)), is_finite_and_nonzero(x));
}

fn f64_mantissa(x: f64) -> f64 {
  return select(x, negated_if(0.5 * unpack(x).m, is_negative(x)), is_finite_and_nonzero(x));
}

fn f64_exponent(x: f64) -> i32 { return select(0, unpack(x).k + 1, is_finite_and_nonzero(x)); }
