// The functions that Vulkan has and PTX lacks.

const HALF_PI = 1.5707963267948966;
const LN2 = 0.6931471805599453;

fn f32_atan2(y: f32, x: f32) -> f32 {
  let steep = abs(y) > abs(x);
  // Two zeros and two infinities have no quotient.
  let even = select(1.0, 0.0, x == 0);
  let t = select(select(abs(y), abs(x), steep) / select(abs(x), abs(y), steep), even, abs(x) == abs(y));
  let flat = fma(t * t * t, atan_rest(t * t), t);
  let right = select(flat, HALF_PI - flat, steep);
  return with_sign_of(y, select(right, 2 * HALF_PI - right, bitcast<u32>(x) >= SIGN));
}

fn f32_atan(x: f32) -> f32 { return f32_atan2(x, 1); }
fn f32_asin(x: f32) -> f32 { return f32_atan2(x, sqrt((1 - x) * (1 + x))); }
fn f32_acos(x: f32) -> f32 { return f32_atan2(sqrt((1 - x) * (1 + x)), x); }

// e^|x| / 2, which is finite for a little longer than e^|x|.
fn half_exp(x: f32) -> f32 { return exp2(fma(abs(x), 1 / LN2, -1)); }

fn f32_sinh(x: f32) -> f32 {
  let rise = f32_expm1(abs(x));
  return with_sign_of(x, select(half_exp(x), 0.5 * (rise + rise / (rise + 1)), abs(x) < 10));
}

fn f32_cosh(x: f32) -> f32 { return half_exp(x) + 0.25 / half_exp(x); }

fn f32_tanh(x: f32) -> f32 {
  let rise = f32_expm1(2 * abs(x));
  return with_sign_of(x, select(rise / (rise + 2), 1, abs(x) > 10));
}

fn f32_asinh(x: f32) -> f32 {
  let size = abs(x);
  return with_sign_of(x, select(log(size) + LN2, f32_log1p(size + x * x / (1 + sqrt(fma(x, x, 1)))), size < 4096));
}

fn f32_acosh(x: f32) -> f32 {
  let over = x - 1;
  return select(log(x) + LN2, f32_log1p(over + sqrt(over) * sqrt(x + 1)), x < 4096);
}

fn f32_atanh(x: f32) -> f32 { return with_sign_of(x, 0.5 * f32_log1p(2 * abs(x) / (1 - abs(x)))); }
