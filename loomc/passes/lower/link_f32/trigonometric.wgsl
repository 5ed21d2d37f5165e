// The trigonometric functions and their inverses.

// quadrant * pi / 2 + r, with |r| up to about pi / 4.
struct Angle { r: f32, quadrant: u32 }

// The upper words of the products of 24 bits with two words.
fn upper_products(digits: u32, words: vec2u) -> vec2u {
  let low = words & vec2(0xffff);
  let high = words >> vec2(16);
  let lowest = (digits >> 16) * low + (((digits & 0xffff) * low) >> vec2(16));
  let middle = (digits & 0xffff) * high + (lowest & vec2(0xffff));
  return (digits >> 16) * high + (lowest >> vec2(16)) + (middle >> vec2(16));
}

// Payne and Hanek's reduction, for |x| from 1/2 on: the digits of |x| * 2 / pi around the point, and no others.
fn reduce_huge(x: f32) -> Angle {
  let digits = (bits_of(x) & (LEAST_NORMAL - 1)) | LEAST_NORMAL;
  // Earlier bits of 2 / pi add only whole turns. Choosing among constants keeps the table out of memory.
  let start = (magnitude(x) >> 23) - 120;
  let early = select(TWO_OVER_PI_WORDS_0, TWO_OVER_PI_WORDS_1, start >= 32);
  let late = select(select(TWO_OVER_PI_WORDS_2, TWO_OVER_PI_WORDS_3, start >= 96), TWO_OVER_PI_WORDS_4, start >= 128);
  let words = select(early, late, start >= 64);
  let window = (words.xyz << vec3(start & 31)) | ((words.yzw >> vec3(1)) >> vec3(31 - (start & 31)));
  // The product modulo 4, with 62 bits after the point.
  let upper = upper_products(digits, window.yz);
  let low = digits * window.y + upper.y;
  let high = digits * window.x + upper.x + u32(low < upper.y);
  let leading = f32(i32((high << 2) & 0xfffffc00)) * 0x1p-32;
  let fraction = ordered_sum(leading, f32(((high & 0xff) << 16) | (low >> 16)) * 0x1p-46);
  let lesser = fma(f32(low & 0xffff), 0x1p-62, fraction.y);
  let r = fused(fraction.x, HALF_PI.x, fma(fraction.x, HALF_PI.y, lesser * HALF_PI.x));
  return Angle(from_bits(select(NAN, bits_of(r), magnitude(x) < INFINITY)), (high + 0x20000000) >> 30);
}

// That of |x|. Its r is NaN if x is not finite.
fn reduce(x: f32) -> Angle {
  let a = abs(x);
  var angle = Angle(a, 0);
  if FUSES {
    // Cody and Waite's reduction.
    let k = nearest_product(a, TWO_OVER_PI);
    angle = Angle(fma(k.value, -HALF_PI_2, fma(k.value, -HALF_PI_1, fma(k.value, -HALF_PI_0, a))), k.low_bits);
  }
  if !is_below(x, select(HALF_PI.x / 2, 0x1p17, FUSES)) { angle = reduce_huge(x); }
  return angle;
}

// sin(|x| + quadrants * pi / 2)
fn shifted_sine(x: f32, quadrants: u32) -> f32 {
  let angle = reduce(x);
  let quadrant = angle.quadrant + quadrants;
  let square = angle.r * angle.r;
  let sine = fma(square * angle.r, sin_rest(square), angle.r);
  let cosine = fma(square, cos_rest(square), 1);
  return flipped(select(sine, cosine, (quadrant & 1) != 0), (quadrant << 30) & SIGN);
}

fn f32_sin(x: f32) -> f32 { return odd(x, shifted_sine(x, 0)); }

fn f32_cos(x: f32) -> f32 { return shifted_sine(x, 1); }

fn f32_tan(x: f32) -> f32 {
  let angle = reduce(x);
  let square = angle.r * angle.r;
  let tangent = fma(square * angle.r, tan_rest(square), angle.r);
  return odd(x, select(tangent, flipped(reciprocal(abs(tangent)), sign_of(-tangent)), (angle.quadrant & 1) != 0));
}

// angle + a constant.
fn turned(angle: f32, by: Pair) -> f32 { return by.x + (angle + by.y); }

// atan t, or if `steep`, atan(1 / t), for t from 0 to 1.
fn direction(t: f32, steep: bool) -> f32 {
  let square = t * t;
  let flat = fma(square * atan_rest(square), t, t);
  return select(flat, turned(-flat, HALF_PI), steep);
}

fn f32_atan(x: f32) -> f32 {
  let a = min(abs(x), 0x1p60);
  return odd(x, direction(select(a, reciprocal(a), a > 1), a > 1));
}

// The special cases are those of C.
fn f32_atan2(y: f32, x: f32) -> f32 {
  let least = min(magnitude(x), magnitude(y));
  let most = max(magnitude(x), magnitude(y));
  var t = quotient(from_bits(least), from_bits(most));
  if !(is_at_least(from_bits(least), 0x1p-60) & is_below(from_bits(most), 0x1p60)) {
    // Two zeros and two infinities have no quotient.
    t = select(any_quotient(from_bits(least), from_bits(most)), f32(most != 0), least == most);
  }
  let steep = magnitude(y) > magnitude(x);
  let right = select(t, direction(t, steep), steep | is_at_least(t, 0x1p-12));
  let size = select(right, turned(-right, 2 * HALF_PI), bits_of(x) >= SIGN);
  return from_bits(select(bits_of(size) | sign_of(y), NAN, most > INFINITY));
}

// Up to here asin has a polynomial. Past it, acos |x| = 2 asin sqrt((1 - |x|) / 2).
const SHALLOW_SINE = 0.5625;

// asin |x| up to there, and past it half of acos |x|. It is NaN beyond 1.
fn folded_arcsine(x: f32) -> f32 {
  let a = abs(x);
  let square = select(fma(a, -0.5, 0.5), a * a, a <= SHALLOW_SINE);
  let s = select(root(square), a, a <= SHALLOW_SINE);
  return from_bits(select(NAN, bits_of(fma(square * asin_rest(square), s, s)), magnitude(x) <= ONE));
}

fn f32_asin(x: f32) -> f32 {
  let angle = folded_arcsine(x);
  return odd(x, select(fma(angle, -2, HALF_PI.x) + HALF_PI.y, angle, abs(x) <= SHALLOW_SINE));
}

fn f32_acos(x: f32) -> f32 {
  let angle = folded_arcsine(x);
  let far = select(2 * angle, turned(-2 * angle, 2 * HALF_PI), x < 0);
  return select(far, turned(-flipped(angle, sign_of(x)), HALF_PI), abs(x) <= SHALLOW_SINE);
}
