// Square roots, in half the operations that NVIDIA's driver takes.
//
// Before its last rounding, each result is within 2^-100 of the exact one. So it is IEEE's result, but where
// the exact one lies that close to a tie. Without DIVIDES the driver has nothing better, so ties are settled too.

// The root of x and that root's reciprocal, each over the power of two that `shift` adds to a high word.
struct Root { value: f64, reciprocal: f64, shift: u32 }

// For a positive, finite x.
fn root_parts(x: f64) -> Root {
  let subnormal = high_word(x) < 0x00100000;
  // The drivers that divide also keep subnormals.
  let normal = select(x, select(as_integer(x), x * 0x1p54, DIVIDES), subnormal);
  // x = m * 4^k, with m from 1/2 to 2.
  let kept = high_word(normal) & 0x1fffff;
  let m = from_words(kept + 0x3fe00000, low_word(normal));
  let guess = widened(inverseSqrt(bitcast<f32>((kept << 3) + 0x3f000000)));
  // Halley's step takes 19 bits to 56.
  let e = fma(m, -(guess * guess), 1);
  let y = fma(fma(e, 0.375, 0.5), guess * e, guess);
  let rough = m * y;
  var root = fma(residual(m, rough, rough), from_words(high_word(y) - 0x100000, low_word(y)), rough);
  if !DIVIDES {
    // Tuckerman's test: m lies between the products of the right root with its two neighbours.
    let above = root + root * 0x1.01p-53;
    let below = root - root * 0x1.01p-53;
    root = select(select(root, above, residual(m, root, above) > 0), below, residual(m, root, below) <= 0);
  }
  let shift = ((high_word(normal) >> 1) & 0x3ff00000) - select(511u << 20, select(1048u, 538u, DIVIDES) << 20, subnormal);
  return Root(root, fma(residual(1, root, y), y, y), shift);
}

fn f64_sqrt(x: f64) -> f64 {
  let root = root_parts(x);
  let plain = from_words(high_word(root.value) + root.shift, low_word(root.value));
  let special = from_words(select(high_word(x), 0x7ff80000, is_negative(x) && !is_zero(x)), low_word(x));
  return select(special, plain, is_positive_and_finite(x));
}

// 1 / sqrt(x), with both roundings.
fn f64_rsqrt(x: f64) -> f64 {
  let root = root_parts(x);
  let plain = from_words(high_word(root.reciprocal) - root.shift, low_word(root.reciprocal));
  let swaps = is_zero(x) || (high_word(x) == EXPONENT && low_word(x) == 0);
  return select(from_words(select(0x7ff80000, high_word(x) ^ EXPONENT, swaps), 0), plain, is_positive_and_finite(x));
}
