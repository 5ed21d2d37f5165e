// Written by tools/f64_coefficients.py.

// (e^x - 1 - x) / x^2
fn exp_rest(x: f32) -> f32 {
  var p = 2.806280258e-06f;
  p = fma(p, x, 2.535851224e-05f);
  p = fma(p, x, 1.983810197e-04f);
  p = fma(p, x, 1.388539691e-03f);
  p = fma(p, x, 8.333339676e-03f);
  p = fma(p, x, 4.166673660e-02f);
  p = fma(p, x, 1.666666665e-01f);
  p = fma(p, x, 4.999999978e-01f);
  return p;
}

// (2 atanh s - 2 s) / s^3, for x = s^2
fn log_rest(x: f32) -> f32 {
  var p = 2.685149802e-01f;
  p = fma(p, x, 2.823661981e-01f);
  p = fma(p, x, 4.000756064e-01f);
  p = fma(p, x, 6.666664034e-01f);
  return p;
}

// erf(z) / z - 1, for x = z^2
fn erf_rest(x: f32) -> f32 {
  var p = 7.875875063e-05f;
  p = fma(p, x, -8.016864287e-04f);
  p = fma(p, x, 5.189087423e-03f);
  p = fma(p, x, -2.685421201e-02f);
  p = fma(p, x, 1.128359472e-01f);
  p = fma(p, x, -3.761262667e-01f);
  p = fma(p, x, 1.283791658e-01f);
  return p;
}

// (1 + 2 z) e^(z^2) erfc(z) - 1, for x = (z - 4) / (z + 4)
fn erfc_rest(x: f32) -> f32 {
  var p = 5.342997488e-03f;
  p = fma(p, x, -1.646690344e-02f);
  p = fma(p, x, 3.700893677e-02f);
  p = fma(p, x, -6.630122272e-02f);
  p = fma(p, x, 9.375569959e-02f);
  p = fma(p, x, -1.010397767e-01f);
  p = fma(p, x, 6.809598809e-02f);
  p = fma(p, x, 1.537962622e-02f);
  p = fma(p, x, -1.396211076e-01f);
  p = fma(p, x, 2.329951191e-01f);
  return p;
}

// (atan u - u) / u^3, for x = u^2
fn atan_rest(x: f32) -> f32 {
  var p = -2.386997317e-03f;
  p = fma(p, x, 1.350777143e-02f);
  p = fma(p, x, -3.587153898e-02f);
  p = fma(p, x, 6.250169445e-02f);
  p = fma(p, x, -8.656880430e-02f);
  p = fma(p, x, 1.103376412e-01f);
  p = fma(p, x, -1.427856875e-01f);
  p = fma(p, x, 1.999973933e-01f);
  p = fma(p, x, -3.333333173e-01f);
  return p;
}
