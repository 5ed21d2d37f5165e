// Written by tools/coefficients.py.

const LN2 = Pair(0x1.62e42fefa39efp-1lf, 0x1.abc9e3b39803fp-56lf);
const LOG2_E = Pair(0x1.71547652b82fep+0lf, 0x1.777d0ffda0d24p-56lf);
const HALF_PI = Pair(0x1.921fb54442d18p+0lf, 0x1.1a62633145c07p-54lf);
const TWO_THIRDS = Pair(0x1.5555555555555p-1lf, 0x1.5555555555555p-55lf);
const TWO_FIFTHS = Pair(0x1.999999999999ap-2lf, -0x1.999999999999ap-56lf);
const TWO_OVER_PI = 0x1.45f306dc9c883p-1lf;
const LN2_0 = 0x1.62e42fefa4000p-1lf;
const LN2_1 = -0x1.8432a1b0e2634p-43lf;
const HALF_PI_0 = 0x1.921fb54400000p+0lf;
const HALF_PI_1 = 0x1.0b4611a600000p-34lf;
const HALF_PI_2 = 0x1.3198a2e000000p-69lf;
const HALF_PI_3 = 0x1.b839a252049c1p-104lf;
const FUSED_HALF_PI_0 = 0x1.921fb54442d18p+0lf;
const FUSED_HALF_PI_1 = 0x1.1a62633100000p-54lf;
const FUSED_HALF_PI_2 = 0x1.1701b839a2520p-88lf;

// atan(k / 4)
const ARCTANGENTS = array(
  Pair(0x0.0p+0lf, 0x0.0p+0lf),
  Pair(0x1.f5b75f92c80ddp-3lf, 0x1.8ab6e3cf7afbdp-57lf),
  Pair(0x1.dac670561bb4fp-2lf, 0x1.a2b7f222f65e2p-56lf),
  Pair(0x1.4978fa3269ee1p-1lf, 0x1.2419a87f2a458p-56lf),
  Pair(0x1.921fb54442d18p-1lf, 0x1.1a62633145c07p-55lf),
);

// 2 / pi in base 2^24, with 3 zeros before the point.
const TWO_OVER_PI_DIGITS = array<u32, 53>(
  0x000000, 0x000000, 0x000000, 0xa2f983, 0x6e4e44, 0x1529fc, 0x2757d1, 0xf534dd, 0xc0db62,
  0x95993c, 0x439041, 0xfe5163, 0xabdebb, 0xc561b7, 0x246e3a, 0x424dd2, 0xe00649, 0x2eea09,
  0xd1921c, 0xfe1deb, 0x1cb129, 0xa73ee8, 0x8235f5, 0x2ebb44, 0x84e99c, 0x7026b4, 0x5f7e41,
  0x3991d6, 0x398353, 0x39f49c, 0x845f8b, 0xbdf928, 0x3b1ff8, 0x97ffde, 0x05980f, 0xef2f11,
  0x8b5a0a, 0x6d1f6d, 0x367ecf, 0x27cb09, 0xb74f46, 0x3f669e, 0x5fea2d, 0x7527ba, 0xc7ebe5,
  0xf17b3d, 0x0739f7, 0x8a5292, 0xea6bfb, 0x5fb11f, 0x8d5d08, 0x560330, 0x46fc7b,
);

// (e^x - 1 - x) / x^2
fn exp_rest(x: f64) -> f64 {
  var p = 0x1.1f7340dbc337ep-29lf;
  p = fma(p, x, 0x1.af4e554377204p-26lf);
  p = fma(p, x, 0x1.27e4db46cddd1p-22lf);
  p = fma(p, x, 0x1.71de01fdbf9cap-19lf);
  p = fma(p, x, 0x1.a01a01a6e1e2ap-16lf);
  p = fma(p, x, 0x1.a01a01abf85abp-13lf);
  p = fma(p, x, 0x1.6c16c16c162c3p-10lf);
  p = fma(p, x, 0x1.11111111100bep-7lf);
  p = fma(p, x, 0x1.5555555555556p-5lf);
  p = fma(p, x, 0x1.5555555555557p-3lf);
  p = fma(p, x, 0x1.0000000000000p-1lf);
  return p;
}

// (sin r - r) / r^3, for x = r^2
fn sin_rest(x: f64) -> f64 {
  var p = -0x1.ab161757f0c63p-41lf;
  p = fma(p, x, 0x1.61217c1864fa1p-33lf);
  p = fma(p, x, -0x1.ae64540f0ba18p-26lf);
  p = fma(p, x, 0x1.71de3a545e700p-19lf);
  p = fma(p, x, -0x1.a01a01a019926p-13lf);
  p = fma(p, x, 0x1.1111111111110p-7lf);
  p = fma(p, x, -0x1.5555555555555p-3lf);
  return p;
}

// (cos r - 1 + r^2 / 2) / r^4, for x = r^2
fn cos_rest(x: f64) -> f64 {
  var p = -0x1.907c0e63adbb6p-37lf;
  p = fma(p, x, 0x1.1eeb66b683028p-29lf);
  p = fma(p, x, -0x1.27e4fa15bd814p-22lf);
  p = fma(p, x, 0x1.a01a019f4d0edp-16lf);
  p = fma(p, x, -0x1.6c16c16c16960p-10lf);
  p = fma(p, x, 0x1.5555555555555p-5lf);
  return p;
}

// (2 atanh s - 2 s) / s^3, for x = s^2
fn log_rest(x: f64) -> f64 {
  var p = 0x1.0c0aff044a970p-3lf;
  p = fma(p, x, 0x1.0fbde0f4ad17bp-3lf);
  p = fma(p, x, 0x1.3b1c3c1c81c8fp-3lf);
  p = fma(p, x, 0x1.745cf8e4bba1bp-3lf);
  p = fma(p, x, 0x1.c71c7201a55d7p-3lf);
  p = fma(p, x, 0x1.2492492476a1ap-2lf);
  p = fma(p, x, 0x1.9999999999a39p-2lf);
  p = fma(p, x, 0x1.5555555555555p-1lf);
  return p;
}

// The same series from its term in s^7 on, over s^7
fn log_far_rest(x: f64) -> f64 {
  var p = 0x1.b2ebd5566f660p-4lf;
  p = fma(p, x, 0x1.acf7370081675p-4lf);
  p = fma(p, x, 0x1.e1f004ce6b5cap-4lf);
  p = fma(p, x, 0x1.1110f7ed90f7bp-3lf);
  p = fma(p, x, 0x1.3b13b16b845a0p-3lf);
  p = fma(p, x, 0x1.745d1745a3aecp-3lf);
  p = fma(p, x, 0x1.c71c71c71c824p-3lf);
  p = fma(p, x, 0x1.2492492492492p-2lf);
  return p;
}

// (atan u - u) / u^3, for x = u^2
fn atan_rest(x: f64) -> f64 {
  var p = -0x1.0442983872405p-4lf;
  p = fma(p, x, 0x1.3acdddba56741p-4lf);
  p = fma(p, x, -0x1.745c5987c1a4fp-4lf);
  p = fma(p, x, 0x1.c71c70bde3185p-4lf);
  p = fma(p, x, -0x1.2492492439eb1p-3lf);
  p = fma(p, x, 0x1.9999999999838p-3lf);
  p = fma(p, x, -0x1.5555555555555p-2lf);
  return p;
}

// erf(z) / z - 1, for x = z^2
fn erf_rest(x: f64) -> f64 {
  var p = -0x1.39fb524e9c1f7p-23lf;
  p = fma(p, x, 0x1.b776442df3041p-20lf);
  p = fma(p, x, -0x1.f4bb9f7301dedp-17lf);
  p = fma(p, x, 0x1.f9a2a6635fe79p-14lf);
  p = fma(p, x, -0x1.c02db23d41138p-11lf);
  p = fma(p, x, 0x1.565bcd0aa6349p-8lf);
  p = fma(p, x, -0x1.b82ce3127f739p-6lf);
  p = fma(p, x, 0x1.ce2f21a042b29p-4lf);
  p = fma(p, x, -0x1.812746b0379e6p-2lf);
  p = fma(p, x, 0x1.06eba8214db69p-3lf);
  return p;
}

// (1 + 2 z) e^(z^2) erfc(z) - 1, for x = (z - 4) / (z + 4)
fn erfc_rest(x: f64) -> f64 {
  var p = 0x1.795ef4160f63ap-30lf;
  p = fma(p, x, 0x1.3eac0dbea8620p-29lf);
  p = fma(p, x, -0x1.e90a224fc9198p-27lf);
  p = fma(p, x, -0x1.4e4acf5144f55p-26lf);
  p = fma(p, x, 0x1.d8116743dc572p-24lf);
  p = fma(p, x, 0x1.49c285e9b7fb6p-24lf);
  p = fma(p, x, -0x1.baef0b9ad0e42p-21lf);
  p = fma(p, x, 0x1.39a99c370e857p-22lf);
  p = fma(p, x, 0x1.7f264bda5f680p-18lf);
  p = fma(p, x, -0x1.7885726b24885p-17lf);
  p = fma(p, x, -0x1.995911f6b6b99p-16lf);
  p = fma(p, x, 0x1.3be042908e21ap-13lf);
  p = fma(p, x, -0x1.a1df26ad550fep-13lf);
  p = fma(p, x, -0x1.8d4a9a375eb47p-11lf);
  p = fma(p, x, 0x1.49c6728759c3ep-8lf);
  p = fma(p, x, -0x1.09623884bc15bp-6lf);
  p = fma(p, x, 0x1.3079edf6802a3p-5lf);
  p = fma(p, x, -0x1.0fb06dfe4ae60p-4lf);
  p = fma(p, x, 0x1.7fee004e125eep-4lf);
  p = fma(p, x, -0x1.9ddb23c3e8fdep-4lf);
  p = fma(p, x, 0x1.16ecefcfa5393p-4lf);
  p = fma(p, x, 0x1.f7f5df66fd79fp-7lf);
  p = fma(p, x, -0x1.1df1ad154a28ep-3lf);
  p = fma(p, x, 0x1.dd2c8b74febf6p-3lf);
  return p;
}
