// Arithmetic on a number that is held as the sum of two f32s. The op `add` is the function `df64_add`.
//
// Every operation here is exact, so nothing is fused or reordered. Nothing relies on fma being fused, or on
// the driver's division and square root being correctly rounded.

// x + y, where x is the f32 nearest to the sum. Beside a zero, an infinity or NaN, y is zero.
alias Pair = vec2f;

const SIGN = 0x80000000u;
const INFINITY = 0x7f800000u;

fn magnitude(x: f32) -> u32 { return bitcast<u32>(x) & ~SIGN; }
fn sign_bit(x: f32) -> u32 { return bitcast<u32>(x) & SIGN; }
fn signed(x: f32, sign: u32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ sign); }

// a + b without error.
fn sum(a: f32, b: f32) -> Pair {
  let s = twoSum(a, b);
  return Pair(s.value, s.error);
}

// The same, if a is zero or no smaller than b.
fn ordered_sum(a: f32, b: f32) -> Pair {
  let s = a + b;
  return Pair(s, b - (s - a));
}

// a * b without error.
fn product(a: f32, b: f32) -> Pair {
  let p = twoProduct(a, b);
  return Pair(p.value, p.error);
}

// Error terms lose a zero's sign and turn an infinity to NaN. For those, the result in plain f32 decides.
fn settled(result: Pair, rough: f32) -> Pair {
  let size = magnitude(result.x);
  let special = select(rough, bitcast<f32>(sign_bit(rough)), size == 0);
  return select(result, Pair(special, 0), size == 0 || size >= INFINITY);
}

// The low parts are summed without error too, which keeps the error relative when the high parts cancel.
fn plus(a: Pair, b: Pair) -> Pair {
  let high = sum(a.x, b.x);
  let low = sum(a.y, b.y);
  let first = ordered_sum(high.x, high.y + low.x);
  return ordered_sum(first.x, first.y + low.y);
}

fn times(a: Pair, b: Pair) -> Pair {
  let p = product(a.x, b.x);
  return ordered_sum(p.x, p.y + fma(a.x, b.y, a.y * b.x));
}

fn df64_add(a: Pair, b: Pair) -> Pair { return settled(plus(a, b), a.x + b.x); }
fn df64_sub(a: Pair, b: Pair) -> Pair { return settled(plus(a, -b), a.x - b.x); }
fn df64_mul(a: Pair, b: Pair) -> Pair { return settled(times(a, b), a.x * b.x); }
fn df64_fma(a: Pair, b: Pair, c: Pair) -> Pair { return settled(plus(times(a, b), c), a.x * b.x + c.x); }
fn df64_neg(a: Pair) -> Pair { return -a; }
fn df64_abs(a: Pair) -> Pair { return Pair(abs(a.x), signed(a.y, sign_bit(a.x))); }

// Long division, with three digits since each may be a few bits off.
fn df64_div(a: Pair, b: Pair) -> Pair {
  let first = a.x / b.x;
  let rest = plus(a, -times(b, Pair(first, 0)));
  let second = rest.x / b.x;
  let p = product(second, b.x);
  let third = (((rest.x - p.x) - p.y) + (rest.y - second * b.y)) / b.x;
  let q = ordered_sum(first, second);
  return settled(ordered_sum(q.x, q.y + third), first);
}

fn df64_rem(a: Pair, b: Pair) -> Pair { return df64_fma(-b, df64_trunc(df64_div(a, b)), a); }

// Two steps of Newton's method, the second on what the first leaves over.
fn df64_sqrt(a: Pair) -> Pair {
  let first = sqrt(a.x);
  let twice = first + first;
  let rest = plus(a, -product(first, first));
  let second = rest.x / twice;
  let p = product(second, twice);
  let third = (((rest.x - p.x) - p.y) + (rest.y - second * second)) / twice;
  let root = ordered_sum(first, second);
  return settled(ordered_sum(root.x, root.y + third), first);
}

fn df64_rsqrt(a: Pair) -> Pair { return df64_div(Pair(1, 0), df64_sqrt(a)); }

fn df64_eq(a: Pair, b: Pair) -> bool { return all(a == b); }
fn df64_ne(a: Pair, b: Pair) -> bool { return any(a != b); }
fn df64_lt(a: Pair, b: Pair) -> bool { return (a.x < b.x) | ((a.x == b.x) & (a.y < b.y)); }
fn df64_le(a: Pair, b: Pair) -> bool { return (a.x < b.x) | ((a.x == b.x) & (a.y <= b.y)); }
fn df64_select(condition: bool, a: Pair, b: Pair) -> Pair { return select(b, a, condition); }
fn df64_min(a: Pair, b: Pair) -> Pair { return select(a, b, df64_lt(b, a) | (magnitude(a.x) > INFINITY)); }
fn df64_max(a: Pair, b: Pair) -> Pair { return select(a, b, df64_lt(a, b) | (magnitude(a.x) > INFINITY)); }

fn df64_floor(a: Pair) -> Pair {
  let whole = floor(a.x);
  return settled(ordered_sum(whole, select(0, floor(a.y), whole == a.x)), a.x);
}

fn df64_ceil(a: Pair) -> Pair { return -df64_floor(-a); }
fn df64_trunc(a: Pair) -> Pair { return with_sign_of(a, df64_floor(df64_abs(a))); }

fn with_sign_of(a: Pair, size: Pair) -> Pair { return bitcast<Pair>(bitcast<vec2u>(size) ^ vec2(sign_bit(a.x))); }

fn df64_round(a: Pair) -> Pair {
  let size = df64_abs(a);
  let whole = df64_floor(size);
  let fraction = plus(size, -whole);
  let odd = df64_ne(df64_floor(whole * 0.5), whole * 0.5);
  let up = df64_lt(Pair(0.5, 0), fraction) | (df64_eq(fraction, Pair(0.5, 0)) & odd);
  return with_sign_of(a, df64_add(whole, Pair(f32(up), 0)));
}

fn df64_ldexp(a: Pair, k: i32) -> Pair {
  let scaled = ldexp(a, vec2(k));
  return settled(scaled, scaled.x);
}

// Whether the number lies just under the power of two that its first part is.
fn under_power(a: Pair) -> bool { return ((bitcast<u32>(a.x) & 0x7fffff) == 0) & (signed(a.y, sign_bit(a.x)) < 0); }

fn df64_exponent(a: Pair) -> i32 { return frexp(a.x).exp - i32(under_power(a)); }
fn df64_mantissa(a: Pair) -> Pair { return df64_ldexp(a, -df64_exponent(a)); }

// From the two words of an IEEE double, low one first.
fn df64_decode(words: vec2u) -> Pair {
  let sign = words.y & SIGN;
  let field = (words.y >> 20) & 0x7ff;
  let leading = (0x800000 | ((words.y & 0xfffff) << 3) | (words.x >> 29)) + ((words.x >> 28) & 1);
  let scale = bitcast<f32>(sign | ((field - (1023 - 127)) << 23));
  let high = f32(leading) * 0x1p-23 * scale;
  let low = f32(i32(words.x << 3) >> 3) * 0x1p-52 * scale;
  let is_nan = ((words.y & ~SIGN) | u32(words.x != 0)) > 0x7ff00000;
  let outside = sign | select(0, select(INFINITY, 0x7fc00000, is_nan), field > 1023);
  return select(Pair(bitcast<f32>(outside), 0), settled(ordered_sum(high, low), high), field - (1023 - 126) < 254);
}

// The second part, counted in last bits of the double, is added to the bits of the first.
fn df64_encode(a: Pair) -> vec2u {
  let size = magnitude(a.x);
  let field = size >> 23;
  let inverse = bitcast<f32>(sign_bit(a.x) | ((255 - field) << 23));
  let step = i32(round(a.y * inverse * select(0x1p51f, 0x1p52f, under_power(a))));
  let words = wide_sum(vec2(size << 29, (size >> 3) + ((1023 - 127) << 20)), vec2(u32(step), u32(step >> 31)));
  let outside = select(0u, select(0x7ff00000u, 0x7ff80000u, size > INFINITY), field == 255);
  return select(vec2(0, outside), words, field - 1 < 254) | vec2(0, sign_bit(a.x));
}

// The sum of two 64-bit integers, each as two words.
fn wide_sum(a: vec2u, b: vec2u) -> vec2u { return vec2(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x)); }

// A whole f32, modulo 2^64.
fn wide(x: f32) -> vec2u {
  let upper = floor(abs(x) * 0x1p-32);
  let words = vec2(u32(abs(x) - upper * 0x1p32), select(u32(upper), 0, upper == 0x1p32));
  return select(words, wide_sum(~words, vec2(1, 0)), x < 0);
}

fn df64_to_integer(a: Pair, lowest: Pair, highest: Pair) -> vec2u {
  let whole = df64_trunc(df64_min(df64_max(a, lowest), highest));
  return select(wide_sum(wide(whole.x), wide(whole.y)), vec2(0), magnitude(a.x) > INFINITY);
}

fn df64_from_i32(n: i32) -> Pair { return ordered_sum(f32(n & ~0xffff), f32(n & 0xffff)); }
fn df64_from_u32(n: u32) -> Pair { return ordered_sum(f32(n & 0xffff0000), f32(n & 0xffff)); }
fn df64_from_i64(n: vec2u) -> Pair { return plus(df64_from_i32(i32(n.y)) * 0x1p32, df64_from_u32(n.x)); }
fn df64_from_u64(n: vec2u) -> Pair { return plus(df64_from_u32(n.y) * 0x1p32, df64_from_u32(n.x)); }
