// What needs no arithmetic, on an IEEE double that is held as its two words. The op `lt` is the function `words_lt`.
//
// It uses only integers, so every result is IEEE's on any device. `pairs.wgsl` has SIGN, INFINITY and wide_sum.

// The low word first. It also serves for a 64-bit integer.
alias Words = vec2u;

fn is_nan(a: Words) -> bool { return ((a.y & ~SIGN) | u32(a.x != 0)) > 0x7ff00000; }
fn is_below(a: Words, b: Words) -> bool { return (a.y < b.y) | ((a.y == b.y) & (a.x < b.x)); }
fn negated(n: Words) -> Words { return wide_sum(~n, Words(1, 0)); }

// Unsigned integers in the order of the numbers, with the two zeros tied.
fn rank(a: Words) -> Words { return select(a, negated(words_abs(a)), a.y >= SIGN) ^ Words(0, SIGN); }

fn words_neg(a: Words) -> Words { return a ^ Words(0, SIGN); }
fn words_abs(a: Words) -> Words { return Words(a.x, a.y & ~SIGN); }
fn words_eq(a: Words, b: Words) -> bool { return all(rank(a) == rank(b)) & !is_nan(a); }
fn words_ne(a: Words, b: Words) -> bool { return !words_eq(a, b); }
fn words_lt(a: Words, b: Words) -> bool { return is_below(rank(a), rank(b)) & !is_nan(a) & !is_nan(b); }
fn words_le(a: Words, b: Words) -> bool { return !is_below(rank(b), rank(a)) & !is_nan(a) & !is_nan(b); }
fn words_select(condition: bool, a: Words, b: Words) -> Words { return select(b, a, condition); }
fn words_min(a: Words, b: Words) -> Words { return select(a, b, words_lt(b, a) | is_nan(a)); }
fn words_max(a: Words, b: Words) -> Words { return select(a, b, words_lt(a, b) | is_nan(a)); }

// Both take counts from 0 to 63.
fn shifted_left(n: Words, count: u32) -> Words {
  return select(Words(n.x << count, (n.y << count) | ((n.x >> 1) >> ~count)), Words(0, n.x << count), count >= 32);
}

fn shifted_right(n: Words, count: u32) -> Words {
  return select(Words((n.x >> count) | ((n.y << 1) << ~count), n.y >> count), Words(n.y >> count, 0), count >= 32);
}

// Whether to round up, to nearest even. `rest` is what was cut off, as a fraction of 2^32.
fn rounds_up(kept: u32, rest: u32) -> u32 { return u32((rest | (kept & 1)) > SIGN); }

// The nearest double to n * 2^power, which must be zero or normal.
fn scaled(n: Words, power: i32) -> Words {
  let zeros = select(31 - firstLeadingBit(n.y), 63 - firstLeadingBit(n.x), n.y == 0);
  let normal = shifted_left(n, zeros & 63);
  let kept = shifted_right(normal, 11);
  // The leading bit adds one to the exponent.
  let rest = Words(rounds_up(kept.x, normal.x << 21), u32(1085 - i32(zeros) + power) << 20);
  return select(wide_sum(kept, rest), Words(), zeros == 64);
}

fn words_from_u64(n: Words) -> Words { return scaled(n, 0); }
fn words_from_i64(n: Words) -> Words { return scaled(select(n, negated(n), n.y >= SIGN), 0) | Words(0, n.y & SIGN); }
fn words_from_u32(n: u32) -> Words { return words_from_u64(Words(n, 0)); }
fn words_from_i32(n: i32) -> Words { return words_from_i64(Words(u32(n), u32(n >> 31))); }

fn words_from_f32(x: f32) -> Words {
  let bits = bitcast<u32>(x);
  let field = (bits >> 23) & 0xff;
  let finite = scaled(Words((bits & 0x7fffff) | (u32(field != 0) << 23), 0), i32(max(field, 1)) - 150);
  return select(finite, Words(bits << 29, 0x7ff00000 | ((bits & ~SIGN) >> 3)), field == 0xff) | Words(0, bits & SIGN);
}

// With `to_odd`, an inexact result is the odd neighbour, so that rounding it again to f16 is no double rounding.
fn words_to_f32(a: Words, to_odd: bool) -> f32 {
  let field = i32((a.y >> 20) & 0x7ff) - (1023 - 127);
  let digits = 0x40000000 | ((a.y & 0xfffff) << 10) | (a.x >> 22) | u32((a.x << 10) != 0);
  let count = u32(7 + max(1 - field, 0));
  let kept = digits >> count;
  let rest = digits << (32 - count);
  let rounded = select(kept + rounds_up(kept, rest), kept | u32(rest != 0), to_odd);
  let size = select(min((u32(clamp(field, 1, 255) - 1) << 23) + rounded, INFINITY), 0, count > 31);
  return bitcast<f32>(select(size, 0x7fc00000, is_nan(a)) | (a.y & SIGN));
}

// Truncated, and kept within two whole numbers. NaN gives 0.
fn words_to_integer(a: Words, lowest: Words, highest: Words) -> Words {
  let within = words_min(words_max(a, lowest), highest);
  let field = (within.y >> 20) & 0x7ff;
  let size = shifted_right(shifted_left(within, 11) | Words(0, SIGN), (1086 - field) & 63);
  return select(select(size, negated(size), within.y >= SIGN), Words(), (field < 1023) | is_nan(a));
}
