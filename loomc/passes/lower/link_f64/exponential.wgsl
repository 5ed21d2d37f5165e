// Exponentials, logarithms, powers, and the hyperbolic functions with their inverses.

// (near_one.x + near_one.y) * 2^k
struct Power { near_one: Pair, k: i32 }

// e^r, for |r| up to ln 2 / 2. The second part may be as large as a tenth of the first.
fn exp_reduced(r: Pair) -> Pair {
  let head = ordered_sum(1, r.x);
  return Pair(head.x, fma(r.x * r.x, exp_rest(r.x), fma(r.y, head.x, head.y)));
}

// e^x, for |x| up to about 1400.
fn exp_of_pair(x: Pair) -> Power {
  let k = nearest_product(x.x, LOG2_E.x);
  let r = sum(fma(k.value, -LN2_0, x.x), fma(k.value, -LN2_1, x.y));
  return Power(exp_reduced(r), k.low_bits);
}

fn rounded(p: Power) -> f64 { return scaled(p.near_one.x + p.near_one.y, p.k); }

// The exponential of an argument so large that only its sign matters, or of NaN.
fn exp_of_huge(x: f64) -> f64 {
  return select(select(infinity(), 0, is_negative(x)), x, is_nan(x));
}

// x * 2^k, if both that and x are normal, as e^x is below 708.
fn scaled_normally(x: f64, k: i32) -> f64 { return from_words(high_word(x) + (u32(k) << 20), low_word(x)); }

fn f64_exp(x: f64) -> f64 {
  let k = nearest_product(x, LOG2_E.x);
  let leading = fma(k.value, -LN2_0, x);
  let r = fma(k.value, -LN2_1, leading);
  let head = ordered_sum(1, leading);
  let near_one = head.x + fma(r * r, exp_rest(r), fma(k.value, -LN2_1, head.y));
  var result = scaled_normally(near_one, k.low_bits);
  if (high_word(x) & ~SIGN) >= 0x40862000 {
    result = select(scaled(near_one, k.low_bits), exp_of_huge(x), exponent(x) >= 10);
  }
  return result;
}

fn f64_exp2(x: f64) -> f64 {
  if exponent(x) >= 11 { return exp_of_huge(x); }
  let k = nearest(x);
  return rounded(Power(exp_reduced(multiply(Pair(x - k.value, 0), LN2)), clamp(k.low_bits, -2000, 2000)));
}

// x = m * 2^k, with m between the square roots of 1/2 and 2.
struct Split { m: f64, k: f64 }

// For a positive, finite x.
fn split(x: f64) -> Split {
  var normal = x;
  var k = 0;
  if exponent(x) == -1023 {
    normal = as_integer(x);
    k = -1074;
  }
  let steps = i32(high_word(normal) - 0x3fe6a09e) >> 20;
  return Split(from_words(high_word(normal) - (u32(steps) << 20), low_word(normal)), f64(k + steps));
}

// The logarithm of a zero, a negative number, an infinity or NaN.
fn special_logarithm(x: f64) -> f64 {
  return select(select(x, nan(), is_negative(x)), negated_if(infinity(), true), is_zero(x));
}

fn f64_log(x: f64) -> f64 {
  if !is_positive_and_finite(x) { return special_logarithm(x); }
  let parts = split(x);
  // log(1 + f) = 2 atanh s = f - f^2 / 2 + s (f^2 / 2 + s^2 rest), in which f is exact and s only corrects.
  let f = parts.m - 1;
  let s = f * rough_reciprocal(parts.m + 1);
  let half_square = 0.5 * f * f;
  let correction = fma(s, fma(s * s, log_rest(s * s), half_square), parts.k * LN2_1) - half_square;
  let head = ordered_sum(parts.k * LN2_0, f);
  return head.x + (head.y + correction);
}

// log m to about 70 bits, for an m from `split`.
fn log_near_one(m: f64) -> Pair {
  let s = divide(Pair(m - 1, 0), sum(m, 1));
  let square = multiply(s, s);
  let fifths = add(TWO_FIFTHS, Pair(square.x * log_far_rest(square.x), 0));
  let thirds = add(TWO_THIRDS, multiply(square, fifths));
  return add(2 * s, multiply(multiply(s, square), thirds));
}

// For a positive, finite x.
fn precise_log(x: f64) -> Pair {
  let parts = split(x);
  return add(Pair(parts.k * LN2_0, parts.k * LN2_1), log_near_one(parts.m));
}

fn log_of_pair(x: Pair) -> f64 { return add(precise_log(x.x), Pair(x.y / x.x, 0)).x; }

fn f64_log2(x: f64) -> f64 {
  if !is_positive_and_finite(x) { return special_logarithm(x); }
  let parts = split(x);
  return add(Pair(parts.k, 0), multiply(log_near_one(parts.m), LOG2_E)).x;
}

// log x to 2^-59, for a positive, finite x. The second part may be as large as 0.004.
fn quick_log(x: f64) -> Pair {
  let parts = split(x);
  let f = parts.m - 1;
  let reciprocal = rough_reciprocal(parts.m + 1);
  let s = f * reciprocal;
  // What s lacks of f / (2 + f), doubled.
  let p = product(s, f);
  let lack = ((fma(s, -2, f) - p.x) - p.y) * (2 * reciprocal);
  let square = s * s;
  let rest = fma(square, fma(s, log_rest(square), lack), fma(parts.k, LN2_1, lack));
  let head = ordered_sum(parts.k * LN2_0, 2 * s);
  return Pair(head.x, head.y + rest);
}

// A small exponent magnifies the logarithm's error little, so a third of the work does.
fn f64_pow(x: f64, y: f64) -> f64 {
  if exponent(y) >= 3 || high_word(x) - ((1023u - 120) << 20) >= 240u << 20 { return any_power(x, y); }
  let logarithm = quick_log(x);
  let power = product(logarithm.x, y);
  let lesser = fma(logarithm.y, y, power.y);
  let k = nearest_product(power.x + lesser, LOG2_E.x);
  let leading = fma(k.value, -LN2_0, power.x);
  let trailing = fma(k.value, -LN2_1, lesser);
  let r = leading + trailing;
  let head = ordered_sum(1, leading);
  return scaled_normally(head.x + fma(r * r, exp_rest(r), head.y + trailing), k.low_bits);
}

// The special cases are those of C.
fn any_power(x: f64, y: f64) -> f64 {
  let base = negated_if(x, is_negative(x));
  let is_unit = high_word(base) == 0x3ff00000 && low_word(base) == 0;
  if is_zero(y) || (is_unit && !is_negative(x)) { return 1; }
  if is_nan(x) || is_nan(y) { return nan(); }
  let whole = exponent(y) >= 52 || (exponent(y) >= 0 && trunc(y) == y);
  let odd = whole && exponent(y) < 53 && trunc(0.5 * y) != 0.5 * y;
  var magnitude: f64 = 1;
  if is_positive_and_finite(base) && is_negative(x) && !whole {
    return nan();
  } else if !is_unit {
    // Unless the result turns out to be in range, all that matters is whether it grows.
    magnitude = select(infinity(), 0, (exponent(base) < 0) != is_negative(y));
    if is_positive_and_finite(base) && exponent(y) < 64 {
      let power = multiply(precise_log(base), Pair(y, 0));
      if exponent(power.x) < 10 { magnitude = rounded(exp_of_pair(power)); }
    }
  }
  return negated_if(magnitude, odd && is_negative(x));
}

// Below 2^TINY, a function that starts as x + x^3 is x. Above 2^LARGE, e^-x is nothing beside e^x.
const TINY = -28;
const LARGE = 5;

fn exp_as_pair(x: f64) -> Pair {
  let p = exp_of_pair(Pair(x, 0));
  return ordered_sum(p.near_one.x, p.near_one.y) * power_of_two(p.k);
}

fn f64_expm1(x: f64) -> f64 {
  if exponent(x) < -54 { return x; }
  if exponent(x) > LARGE { return f64_exp(x) - 1; }
  return add(exp_as_pair(x), -ONE).x;
}

fn f64_log1p(x: f64) -> f64 {
  if exponent(x) < -54 { return x; }
  if !is_positive_and_finite(1 + x) { return special_logarithm(1 + x); }
  return log_of_pair(sum(1, x));
}

// (e^x + side * e^-x) / 2, for an x that is not negative.
fn half_sum_of_exponentials(x: f64, side: f64) -> f64 {
  if exponent(x) >= 10 { return x * infinity(); }
  if exponent(x) >= LARGE {
    let p = exp_of_pair(Pair(x, 0));
    return rounded(Power(p.near_one, p.k - 1));
  }
  let e = exp_as_pair(x);
  return 0.5 * add(e, side * divide(ONE, e)).x;
}

fn f64_sinh(x: f64) -> f64 {
  if exponent(x) < TINY { return x; }
  return negated_if(half_sum_of_exponentials(abs(x), -1), is_negative(x));
}

fn f64_cosh(x: f64) -> f64 { return half_sum_of_exponentials(abs(x), 1); }

fn f64_tanh(x: f64) -> f64 {
  if exponent(x) < TINY || is_nan(x) { return x; }
  if exponent(x) >= LARGE { return negated_if(1, is_negative(x)); }
  let e = exp_as_pair(2 * abs(x));
  return negated_if(divide(add(e, -ONE), add(e, ONE)).x, is_negative(x));
}

// log(x + sqrt(x^2 + side)), for a positive, finite x.
fn log_of_root_sum(x: f64, side: f64) -> f64 {
  // For a huge x that is log 2x, whose square would overflow.
  let huge = exponent(x) >= 30;
  var argument = Pair(x, 0);
  if !huge { argument = add(argument, square_root(add(product(x, x), Pair(side, 0)))); }
  return add(precise_log(argument.x), select(Pair(argument.y / argument.x, 0), LN2, huge)).x;
}

fn f64_asinh(x: f64) -> f64 {
  if exponent(x) < TINY || !is_finite(x) { return x; }
  return negated_if(log_of_root_sum(abs(x), 1), is_negative(x));
}

fn f64_acosh(x: f64) -> f64 {
  if is_negative(x) || exponent(x) < 0 { return nan(); }
  if !is_finite(x) { return x; }
  return log_of_root_sum(x, -1);
}

fn f64_atanh(x: f64) -> f64 {
  if exponent(x) < TINY { return x; }
  let a = abs(x);
  if exponent(x) >= 0 { return select(nan(), negated_if(infinity(), is_negative(x)), is_finite(x) && a == 1); }
  return negated_if(0.5 * log_of_pair(divide(sum(1, a), sum(1, -a))), is_negative(x));
}
