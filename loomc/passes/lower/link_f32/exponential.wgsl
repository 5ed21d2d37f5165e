// Exponentials, the hyperbolic functions and the error functions.

// (1 + r + rest) * 2^k, where rest is at most a fifth of r.
struct Power { r: f32, rest: f32, k: i32 }

// e^(x + lesser), for |x| up to 170.
fn exp_parts(x: f32, lesser: f32) -> Power {
  let k = nearest_product(x, LOG2_E.x);
  let leading = fma(k.value, -LN2_0, x);
  let trailing = fma(k.value, -LN2_1, lesser);
  let r = leading + trailing;
  return Power(leading, fused(r * r, exp_rest(r), trailing), as_integer(k));
}

fn near_one(p: Power) -> f32 { return 1 + (p.r + p.rest); }

// 2^r, for |r| up to 1/2.
fn exp2_series(r: f32) -> f32 { return fma(r, exp2_rest(r), 1); }

fn f32_exp(x: f32) -> f32 {
  if !TIGHT {
    let p = exp_parts(clamp(x, -110, 90), -0.0);
    return select(scaled(near_one(p), p.k), x, is_nan(x));
  }
  // k stays from -126 to 127, and exp2 sees to whatever lies beyond. Saturating costs the hardware nothing.
  let shifted = fma(saturate(fma(x, LOG2_E.x / 253, 126.0 / 253)), 253, 0x1.8p23 + 1);
  let k = shifted - (0x1.8p23 + 127);
  let rest = exp2(fma(x, LOG2_E.y, fma(x, LOG2_E.x, -k)));
  let plain = rest * from_bits(bits_of(shifted) << 23);
  if SUBNORMALS { return plain; }
  return select(plain, subnormal(rest), plain < 0x1p-126);
}

fn f32_exp2(x: f32) -> f32 {
  if !TIGHT {
    let within = clamp(x, -160, 130);
    let k = nearest_product(within, 1);
    return select(scaled(exp2_series(within - k.value), as_integer(k)), x, is_nan(x));
  }
  let low = x < -126;
  let power = exp2(select(x, x + 126, low));
  return select(power, subnormal(power), low);
}

fn f32_expm1(x: f32) -> f32 {
  let p = exp_parts(clamp(x, -17.5, 89), -0.0);
  // (1 - 2^-k + r + rest) * 2^k, with 2^k in two factors since k may be 128.
  let half = power_of_two(p.k - 1);
  let whole = ordered_sum(1, -power_of_two(-min(p.k, 100)));
  let head = ordered_sum(whole.x, p.r);
  return select(x, (head.x + (head.y + (whole.y + p.rest))) * half * 2, is_at_least(x, 0x1p-25));
}

// (e^|x| + side * e^-|x|) / 2
fn half_sum_of_exponentials(x: f32, side: f32) -> f32 {
  let a = min(abs(x), 90);
  let k = nearest_product(a, LOG2_E.x);
  let near = exp2_series(fma(a, LOG2_E.y, -residual(k.value, a, LOG2_E.x)));
  let eighth = from_bits(bits_of(near) + ((k.low_bits - 3) << 23));
  return 4 * fma(reciprocal(min(eighth, 0x1p60)), side * 0x1p-6, eighth);
}

fn f32_sinh(x: f32) -> f32 {
  let a = abs(x);
  return odd(x, select(half_sum_of_exponentials(x, -1), fma(a * a * a, sinh_rest(a * a), a), a < 1));
}

fn f32_cosh(x: f32) -> f32 {
  let square = x * x;
  return select(select(half_sum_of_exponentials(x, 1), fma(square, cosh_rest(square), 1), abs(x) < 1), x, is_nan(x));
}

// 2^x, for |x| up to 100.
fn moderate_exp2(x: f32) -> f32 {
  if TIGHT { return exp2(x); }
  let k = nearest_product(x, 1);
  return from_bits(bits_of(exp2_series(x - k.value)) + (k.low_bits << 23));
}

fn f32_tanh(x: f32) -> f32 {
  let a = abs(x);
  let far = fma(reciprocal(moderate_exp2(min(a, 10) * (2 * LOG2_E.x)) + 1), -2, 1);
  return odd(x, select(far, fma(a * a * a, tanh_rest(a * a), a), a < 0.7));
}

// erf x, for |x| up to 1.
fn erf_near_zero(x: f32) -> f32 { return fma(x, erf_rest(x * x), x); }

fn f32_erf(x: f32) -> f32 {
  let a = min(abs(x), 4);
  var size = select(1 - moderate_exp2(fma(a, erfc_exponent(a - 1), -a)), erf_near_zero(a), a < 1);
  if !is_at_least(x, 0x1p-100) {
    let parts = unpack(x);
    let digits = f32(parts.digits) * 0x1p-23;
    size = select(abs(x), scaled(fma(digits, erf_rest(0), digits), parts.exponent), is_finite_and_nonzero(x));
  }
  return from_bits(bits_of(size) | sign_of(x));
}

fn f32_erfc(x: f32) -> f32 {
  let z = min(abs(x), 10.1);
  let r = rough_reciprocal(z + 2);
  let rough = fma(-4, r, 1);
  // (z - 2) / (z + 2), by a residual in which neither sum rounds.
  let t = fma(fused(-rough, z, fma(rough + 1, -2, z)), r, rough);
  let rest = erfc_rest(t);
  // (1 + rest) / (1 + 2 z), likewise.
  let slope = rough_reciprocal(fma(z, 2, 1));
  let guess = fma(rest, slope, slope);
  let factor = fma((fused(guess, -2 * z, 1) - guess) + rest, slope, guess);
  let square = twoProduct(z, z);
  let p = exp_parts(-square.value, -square.error);
  let tail = scaled(fma(factor, p.r + p.rest, factor), p.k);
  return select(select(tail, 2 - tail, x < 0), x, is_nan(x));
}
