// The trigonometric functions and their inverses.

// quadrant * pi / 2 + r, with |r| up to pi / 4.
struct Angle { r: Pair, quadrant: i32 }

// Payne and Hanek's reduction: the digits of x * 2 / pi around the point, and no others.
fn reduce_huge(x: f64) -> Angle {
  // x is an integer of four digits in base 2^24, times 2^(24 * shift).
  let shift = (exponent(x) - 52 + 48) / 24 - 2;
  var rest = x * power_of_two(-24 * shift);
  var digits: vec4<f64>;
  for (var d = 3; d >= 0; d--) {
    digits[d] = trunc(rest * power_of_two(-24 * d));
    rest -= digits[d] * power_of_two(24 * d);
  }
  // From the last place up. Each digit is rounded to nearest, so those that cancel come out as zeros.
  var carry: f64;
  var fraction: Pair;
  for (var place = 7; ; place--) {
    var column = carry;
    for (var d = 0; d < 4; d++) {
      column = fma(digits[d], f64(TWO_OVER_PI_DIGITS[shift + d + place + 2]), column);
    }
    if place == 0 { return Angle(multiply(fraction, HALF_PI), nearest(column).low_bits); }
    carry = nearest(column * 0x1p-24).value;
    fraction = add(Pair(fma(carry, -0x1p24, column), 0), fraction) * 0x1p-24;
  }
}

// The second part of r may pass the last bit of the first, but only where both are tiny. It is NaN if x is not finite.
fn reduce(x: f64) -> Angle {
  if exponent(x) >= 20 {
    if !is_finite(x) { return Angle(Pair(nan()), 0); }
    return reduce_huge(x);
  }
  // Cody and Waite's reduction. It takes some 140 bits of pi, since up to 60 may cancel.
  let k = nearest_product(x, TWO_OVER_PI);
  if FUSES {
    let r = less_multiple(fma(k.value, -FUSED_HALF_PI_0, x), k.value, FUSED_HALF_PI_1);
    return Angle(Pair(r.x, fma(k.value, -FUSED_HALF_PI_2, r.y)), k.low_bits);
  }
  let first = less_multiple(fma(k.value, -HALF_PI_0, x), k.value, HALF_PI_1);
  let second = less_multiple(first.x, k.value, HALF_PI_2);
  return Angle(Pair(second.x, fma(k.value, -HALF_PI_3, first.y + second.y)), k.low_bits);
}

// These two take the square of r.x, so that invocations in different quadrants share it.
fn sin_reduced(r: Pair, square: f64) -> Pair {
  return Pair(r.x, fma(square, fma(r.x, sin_rest(square), -0.5 * r.y), r.y));
}

fn cos_reduced(r: Pair, square: f64) -> Pair {
  let head = less_multiple(1, square, 0.5);
  return Pair(head.x, fma(square * square, cos_rest(square), fma(-r.x, r.y, head.y)));
}

// sin(x + quadrants * pi / 2)
fn shifted_sine(x: f64, quadrants: i32) -> f64 {
  let angle = reduce(x);
  let quadrant = angle.quadrant + quadrants;
  let square = angle.r.x * angle.r.x;
  var parts: Pair;
  if (quadrant & 1) == 0 { parts = sin_reduced(angle.r, square); } else { parts = cos_reduced(angle.r, square); }
  return negated_if(parts.x + parts.y, (quadrant & 2) != 0);
}

fn f64_sin(x: f64) -> f64 { return select(shifted_sine(x, 0), x, exponent(x) < TINY); }

fn f64_cos(x: f64) -> f64 { return shifted_sine(x, 1); }

fn f64_tan(x: f64) -> f64 {
  if exponent(x) < TINY { return x; }
  let angle = reduce(x);
  let square = angle.r.x * angle.r.x;
  let s = sin_reduced(angle.r, square);
  let c = cos_reduced(angle.r, square);
  let sine = ordered_sum(s.x, s.y);
  let cosine = ordered_sum(c.x, c.y);
  let odd = (angle.quadrant & 1) != 0;
  return divide(select(sine, -cosine, odd), select(cosine, sine, odd)).x;
}

// The angle of (x, y), or if `behind`, of (-x, y). Neither is negative, and the larger is near 1.
fn direction(y: Pair, x: Pair, behind: bool) -> f64 {
  let steep = y.x > x.x;
  let t = divide(select(y, x, steep), select(x, y, steep));
  // atan t = atan c + atan u, for the nearest c of 0, 1/4, 1/2, 3/4 and 1.
  let k = nearest(4 * t.x);
  let c = Pair(0.25 * k.value, 0);
  let u = divide(add(t, -c), add(ONE, multiply(t, c)));
  let square = u.x * u.x;
  var angle = add(ARCTANGENTS[k.low_bits], Pair(u.x, fma(u.x * square, atan_rest(square), u.y)));
  if steep { angle = add(HALF_PI, -angle); }
  if behind { angle = add(2 * HALF_PI, -angle); }
  return angle.x;
}

// The special cases are those of C.
fn f64_atan2(y: f64, x: f64) -> f64 {
  if is_nan(x) || is_nan(y) { return nan(); }
  var up = negated_if(y, is_negative(y));
  var along = negated_if(x, is_negative(x));
  if !is_finite(x) || !is_finite(y) {
    up = f64(!is_finite(y));
    along = f64(!is_finite(x));
  } else if is_zero(x) || is_zero(y) {
    up = f64(!is_zero(y));
    along = f64(is_zero(y));
  } else {
    let top = split(up);
    let bottom = split(along);
    let gap = i32(top.k - bottom.k);
    // An angle this small is the ratio itself, which may be subnormal.
    if gap < -60 && !is_negative(x) { return negated_if(scaled(f64_div(top.m, bottom.m), max(gap, -2000)), is_negative(y)); }
    up = top.m * power_of_two(clamp(gap, -80, 80));
    along = bottom.m;
  }
  return negated_if(direction(Pair(up, 0), Pair(along, 0), is_negative(x)), is_negative(y));
}

fn f64_atan(x: f64) -> f64 { return select(f64_atan2(x, 1), x, exponent(x) < TINY); }

fn is_beyond_one(x: f64) -> bool { return !is_finite(x) || abs(x) > 1; }

// sqrt(1 - x^2)
fn other_leg(x: f64) -> Pair { return square_root(add(ONE, -product(x, x))); }

fn f64_asin(x: f64) -> f64 {
  if exponent(x) < TINY { return x; }
  if is_beyond_one(x) { return nan(); }
  return negated_if(direction(Pair(abs(x), 0), other_leg(x), false), is_negative(x));
}

fn f64_acos(x: f64) -> f64 {
  if is_beyond_one(x) { return nan(); }
  return direction(other_leg(x), Pair(abs(x), 0), is_negative(x));
}
