// Written by tools/coefficients.py.

const LN2 = Pair(6.931471825e-01f, -1.904654212e-09f);
const LOG2_E = Pair(1.442695022e+00f, 1.925963034e-08f);
const HALF_PI = Pair(1.570796371e+00f, -4.371138829e-08f);
const CUBIC = Pair(9.617967010e-01f, -7.028461813e-09f);
const TWO_OVER_PI = 6.366197724e-01f;
const LN2_0 = 6.931457520e-01f;
const LN2_1 = 1.428606765e-06f;
const HALF_PI_0 = 1.570796371e+00f;
const HALF_PI_1 = -4.371138829e-08f;
const HALF_PI_2 = -1.715124510e-15f;

// 2 / pi in base 2^32, from each of its first digits on. The very first is the zero before the point.
const TWO_OVER_PI_WORDS_0 = vec4u(0x00000000, 0xa2f9836e, 0x4e441529, 0xfc2757d1);
const TWO_OVER_PI_WORDS_1 = vec4u(0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0);
const TWO_OVER_PI_WORDS_2 = vec4u(0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599);
const TWO_OVER_PI_WORDS_3 = vec4u(0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041);
const TWO_OVER_PI_WORDS_4 = vec4u(0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab);

// (e^x - 1 - x) / x^2
fn exp_rest(x: f32) -> f32 {
  var p = 1.995907078e-04f;
  p = fma(p, x, 1.393490820e-03f);
  p = fma(p, x, 8.333191276e-03f);
  p = fma(p, x, 4.166646674e-02f);
  p = fma(p, x, 1.666666716e-01f);
  p = fma(p, x, 5.000000000e-01f);
  return p;
}

// (2^x - 1) / x
fn exp2_rest(x: f32) -> f32 {
  var p = 1.520005462e-04f;
  p = fma(p, x, 1.339168637e-03f);
  p = fma(p, x, 9.618995711e-03f);
  p = fma(p, x, 5.550358072e-02f);
  p = fma(p, x, 2.402264327e-01f);
  p = fma(p, x, 6.931471825e-01f);
  return p;
}

// (log(1 + x) - x) / x^2
fn log_rest(x: f32) -> f32 {
  var p = -4.603387788e-02f;
  p = fma(p, x, 1.057732403e-01f);
  p = fma(p, x, -1.319337189e-01f);
  p = fma(p, x, 1.447111517e-01f);
  p = fma(p, x, -1.664350480e-01f);
  p = fma(p, x, 1.999082565e-01f);
  p = fma(p, x, -2.500019073e-01f);
  p = fma(p, x, 3.333345354e-01f);
  p = fma(p, x, -5.000000000e-01f);
  return p;
}

// The same over ln 2
fn log2_rest(x: f32) -> f32 {
  var p = -1.116759926e-01f;
  p = fma(p, x, 1.873855144e-01f);
  p = fma(p, x, -1.909566373e-01f);
  p = fma(p, x, 2.043953091e-01f);
  p = fma(p, x, -2.396029085e-01f);
  p = fma(p, x, 2.885780334e-01f);
  p = fma(p, x, -3.606978357e-01f);
  p = fma(p, x, 4.808980823e-01f);
  p = fma(p, x, -7.213473320e-01f);
  return p;
}

// (2 (atanh s - s) / ln 2 - CUBIC s^3) / s^5, for x = s^2
fn atanh_rest(x: f32) -> f32 {
  var p = 3.379399478e-01f;
  p = fma(p, x, 4.118444920e-01f);
  p = fma(p, x, 5.770802498e-01f);
  return p;
}

// erf(z) / z - 1, for x = z^2
fn erf_rest(x: f32) -> f32 {
  var p = 7.846108201e-05f;
  p = fma(p, x, -8.007878205e-04f);
  p = fma(p, x, 5.188073963e-03f);
  p = fma(p, x, -2.685369179e-02f);
  p = fma(p, x, 1.128358319e-01f);
  p = fma(p, x, -3.761262596e-01f);
  p = fma(p, x, 1.283791661e-01f);
  return p;
}

// log2(erfc z) / z + 1, for x = z - 1
fn erfc_exponent(x: f32) -> f32 {
  var p = -2.598443461e-05f;
  p = fma(p, x, 4.098585341e-04f);
  p = fma(p, x, -3.232918680e-03f);
  p = fma(p, x, 1.763822883e-02f);
  p = fma(p, x, -7.755234838e-02f);
  p = fma(p, x, -1.138807178e+00f);
  p = fma(p, x, -1.668416739e+00f);
  return p;
}

// (1 + 2 z) e^(z^2) erfc(z) - 1, for x = (z - 2) / (z + 2)
fn erfc_rest(x: f32) -> f32 {
  var p = -3.977650194e-04f;
  p = fma(p, x, -1.225799206e-03f);
  p = fma(p, x, 1.311374828e-03f);
  p = fma(p, x, 8.627139963e-03f);
  p = fma(p, x, -8.059469052e-03f);
  p = fma(p, x, -5.420257896e-02f);
  p = fma(p, x, 1.640553474e-01f);
  p = fma(p, x, -1.660316736e-01f);
  p = fma(p, x, -9.276398271e-02f);
  p = fma(p, x, 2.769784033e-01f);
  return p;
}

// (sin r - r) / r^3, for x = r^2
fn sin_rest(x: f32) -> f32 {
  var p = -1.950569858e-04f;
  p = fma(p, x, 8.332096040e-03f);
  p = fma(p, x, -1.666665375e-01f);
  return p;
}

// (tan r - r) / r^3, for x = r^2
fn tan_rest(x: f32) -> f32 {
  var p = 9.770708159e-03f;
  p = fma(p, x, 2.469114028e-03f);
  p = fma(p, x, 2.483525872e-02f);
  p = fma(p, x, 5.329811946e-02f);
  p = fma(p, x, 1.334015876e-01f);
  p = fma(p, x, 3.333310485e-01f);
  return p;
}

// (asin r - r) / r^3, for x = r^2
fn asin_rest(x: f32) -> f32 {
  var p = 4.747537151e-02f;
  p = fma(p, x, 6.750084925e-03f);
  p = fma(p, x, 3.400838003e-02f);
  p = fma(p, x, 4.423251376e-02f);
  p = fma(p, x, 7.502096146e-02f);
  p = fma(p, x, 1.666663140e-01f);
  return p;
}

// (atan r - r) / r^3, for x = r^2
fn atan_rest(x: f32) -> f32 {
  var p = 2.919707913e-03f;
  p = fma(p, x, -1.636408083e-02f);
  p = fma(p, x, 4.320579022e-02f);
  p = fma(p, x, -7.551719993e-02f);
  p = fma(p, x, 1.066578478e-01f);
  p = fma(p, x, -1.421100348e-01f);
  p = fma(p, x, 1.999376714e-01f);
  p = fma(p, x, -3.333315253e-01f);
  return p;
}

// (sinh r - r) / r^3, for x = r^2
fn sinh_rest(x: f32) -> f32 {
  var p = 2.790061671e-06f;
  p = fma(p, x, 1.984165865e-04f);
  p = fma(p, x, 8.333315141e-03f);
  p = fma(p, x, 1.666666716e-01f);
  return p;
}

// (tanh r - r) / r^3, for x = r^2
fn tanh_rest(x: f32) -> f32 {
  var p = -5.136097316e-03f;
  p = fma(p, x, 2.008871548e-02f);
  p = fma(p, x, -5.355740711e-02f);
  p = fma(p, x, 1.332908422e-01f);
  p = fma(p, x, -3.333318830e-01f);
  return p;
}

// (cos r - 1) / r^2, for x = r^2
fn cos_rest(x: f32) -> f32 {
  var p = 2.442864570e-05f;
  p = fma(p, x, -1.388729084e-03f);
  p = fma(p, x, 4.166664556e-02f);
  p = fma(p, x, -5.000000000e-01f);
  return p;
}

// (cosh r - 1) / r^2, for x = r^2
fn cosh_rest(x: f32) -> f32 {
  var p = 2.552206570e-05f;
  p = fma(p, x, 1.388232107e-03f);
  p = fma(p, x, 4.166691005e-02f);
  p = fma(p, x, 4.999999702e-01f);
  return p;
}
