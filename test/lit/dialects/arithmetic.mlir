// RUN: loomc-opt %s | filecheck %s
// RUN: loomc-opt --generic %s | loomc-opt - | filecheck %s

// CHECK:      loom.func<name = integers> (%i: u32, %j: u32) {
// CHECK-NEXT:   %add = loom.add(%i, %j) : u32
// CHECK-NEXT:   %sub = loom.sub(%i, %j) : u32
// CHECK-NEXT:   %mul = loom.mul(%i, %j) : u32
// CHECK-NEXT:   %div = loom.div(%i, %j) : u32
// CHECK-NEXT:   %rem = loom.rem(%i, %j) : u32
// CHECK-NEXT:   %min = loom.min(%i, %j) : u32
// CHECK-NEXT:   %max = loom.max(%i, %j) : u32
// CHECK-NEXT:   %and = loom.and(%i, %j) : u32
// CHECK-NEXT:   %or = loom.or(%i, %j) : u32
// CHECK-NEXT:   %xor = loom.xor(%i, %j) : u32
// CHECK-NEXT:   %shl = loom.shl(%i, %j) : u32
// CHECK-NEXT:   %shr = loom.shr(%i, %j) : u32
// CHECK-NEXT:   %not = loom.not(%i) : u32
// CHECK-NEXT:   %popcount = loom.popcount(%i) : u32
// CHECK-NEXT:   %reversebits = loom.reverse_bits(%i) : u32
// CHECK-NEXT:   %msb = loom.msb(%i) : u32
// CHECK-NEXT:   %eq = loom.eq(%i, %j) : bool
// CHECK-NEXT:   %ne = loom.ne(%i, %j) : bool
// CHECK-NEXT:   %lt = loom.lt(%i, %j) : bool
// CHECK-NEXT:   %le = loom.le(%i, %j) : bool
// CHECK-NEXT:   %select = loom.select(%lt, %i, %j) : u32
// CHECK-NEXT:   loom.return
// CHECK-NEXT: }
loom.func<name = integers> (%i: u32, %j: u32) {
  %add = loom.add(%i, %j) : u32
  %sub = loom.sub(%i, %j) : u32
  %mul = loom.mul(%i, %j) : u32
  %div = loom.div(%i, %j) : u32
  %rem = loom.rem(%i, %j) : u32
  %min = loom.min(%i, %j) : u32
  %max = loom.max(%i, %j) : u32
  %and = loom.and(%i, %j) : u32
  %or = loom.or(%i, %j) : u32
  %xor = loom.xor(%i, %j) : u32
  %shl = loom.shl(%i, %j) : u32
  %shr = loom.shr(%i, %j) : u32
  %not = loom.not(%i) : u32
  %popcount = loom.popcount(%i) : u32
  %reversebits = loom.reverse_bits(%i) : u32
  %msb = loom.msb(%i) : u32
  %eq = loom.eq(%i, %j) : bool
  %ne = loom.ne(%i, %j) : bool
  %lt = loom.lt(%i, %j) : bool
  %le = loom.le(%i, %j) : bool
  %select = loom.select(%lt, %i, %j) : u32
  loom.return
}

// CHECK:      loom.func<name = floats> (%x: f32, %y: f32, %e: i32) {
// CHECK-NEXT:   %neg = loom.neg(%x) : f32
// CHECK-NEXT:   %abs = loom.abs(%x) : f32
// CHECK-NEXT:   %floor = loom.floor(%x) : f32
// CHECK-NEXT:   %ceil = loom.ceil(%x) : f32
// CHECK-NEXT:   %trunc = loom.trunc(%x) : f32
// CHECK-NEXT:   %round = loom.round(%x) : f32
// CHECK-NEXT:   %sqrt = loom.sqrt(%x) : f32
// CHECK-NEXT:   %rsqrt = loom.rsqrt(%x) : f32
// CHECK-NEXT:   %mantissa = loom.mantissa(%x) : f32
// CHECK-NEXT:   %exp = loom.exp(%x) : f32
// CHECK-NEXT:   %exp2 = loom.exp2(%x) : f32
// CHECK-NEXT:   %log = loom.log(%x) : f32
// CHECK-NEXT:   %log2 = loom.log2(%x) : f32
// CHECK-NEXT:   %sin = loom.sin(%x) : f32
// CHECK-NEXT:   %cos = loom.cos(%x) : f32
// CHECK-NEXT:   %tan = loom.tan(%x) : f32
// CHECK-NEXT:   %asin = loom.asin(%x) : f32
// CHECK-NEXT:   %acos = loom.acos(%x) : f32
// CHECK-NEXT:   %atan = loom.atan(%x) : f32
// CHECK-NEXT:   %sinh = loom.sinh(%x) : f32
// CHECK-NEXT:   %cosh = loom.cosh(%x) : f32
// CHECK-NEXT:   %tanh = loom.tanh(%x) : f32
// CHECK-NEXT:   %asinh = loom.asinh(%x) : f32
// CHECK-NEXT:   %acosh = loom.acosh(%x) : f32
// CHECK-NEXT:   %atanh = loom.atanh(%x) : f32
// CHECK-NEXT:   %pow = loom.pow(%x, %y) : f32
// CHECK-NEXT:   %atan2 = loom.atan2(%x, %y) : f32
// CHECK-NEXT:   %fma = loom.fma<exact>(%x, %y, %x) : f32
// CHECK-NEXT:   %ldexp = loom.ldexp(%x, %e) : f32
// CHECK-NEXT:   %exponent = loom.exponent(%x) : i32
// CHECK-NEXT:   loom.return
// CHECK-NEXT: }
loom.func<name = floats> (%x: f32, %y: f32, %e: i32) {
  %neg = loom.neg(%x) : f32
  %abs = loom.abs(%x) : f32
  %floor = loom.floor(%x) : f32
  %ceil = loom.ceil(%x) : f32
  %trunc = loom.trunc(%x) : f32
  %round = loom.round(%x) : f32
  %sqrt = loom.sqrt(%x) : f32
  %rsqrt = loom.rsqrt(%x) : f32
  %mantissa = loom.mantissa(%x) : f32
  %exp = loom.exp(%x) : f32
  %exp2 = loom.exp2(%x) : f32
  %log = loom.log(%x) : f32
  %log2 = loom.log2(%x) : f32
  %sin = loom.sin(%x) : f32
  %cos = loom.cos(%x) : f32
  %tan = loom.tan(%x) : f32
  %asin = loom.asin(%x) : f32
  %acos = loom.acos(%x) : f32
  %atan = loom.atan(%x) : f32
  %sinh = loom.sinh(%x) : f32
  %cosh = loom.cosh(%x) : f32
  %tanh = loom.tanh(%x) : f32
  %asinh = loom.asinh(%x) : f32
  %acosh = loom.acosh(%x) : f32
  %atanh = loom.atanh(%x) : f32
  %pow = loom.pow(%x, %y) : f32
  %atan2 = loom.atan2(%x, %y) : f32
  %fma = loom.fma<exact>(%x, %y, %x) : f32
  %ldexp = loom.ldexp(%x, %e) : f32
  %exponent = loom.exponent(%x) : i32
  loom.return
}

// CHECK:      loom.func<name = conversions> (%v: vec2<f32>) {
// CHECK-NEXT:   %convert = loom.convert(%v) : vec2<i64>
// CHECK-NEXT:   %bitcast = loom.bitcast(%v) : f64
// CHECK-NEXT:   %packhalves = loom.pack_halves(%v) : u32
// CHECK-NEXT:   %unpackhalves = loom.unpack_halves(%packhalves) : vec2<f32>
// CHECK-NEXT:   loom.return
// CHECK-NEXT: }
loom.func<name = conversions> (%v: vec2<f32>) {
  %convert = loom.convert(%v) : vec2<i64>
  %bitcast = loom.bitcast(%v) : f64
  %packhalves = loom.pack_halves(%v) : u32
  %unpackhalves = loom.unpack_halves(%packhalves) : vec2<f32>
  loom.return
}

// CHECK:      loom.func<name = bits> (%w: u32, %n: u32) {
// CHECK-NEXT:   %extractbits = bitwise.extract_bits(%w, %n, %n) : u32
// CHECK-NEXT:   %insertbits = bitwise.insert_bits(%w, %w, %n, %n) : u32
// CHECK-NEXT:   %rotateleft = bitwise.rotate_left(%w, %n) : u32
// CHECK-NEXT:   %dot4u8 = bitwise.dot4_u8(%w, %n) : u32
// CHECK-NEXT:   %dot4i8 = bitwise.dot4_i8(%w, %n) : i32
// CHECK-NEXT:   %leadingzeros = bitwise.leading_zeros(%w) : u32
// CHECK-NEXT:   %trailingzeros = bitwise.trailing_zeros(%w) : u32
// CHECK-NEXT:   %leadingbit = bitwise.leading_bit(%w) : u32
// CHECK-NEXT:   %trailingbit = bitwise.trailing_bit(%w) : u32
// CHECK-NEXT:   %mortondecode = bitwise.morton_decode(%w) : vec3<u32>
// CHECK-NEXT:   %mortonencode = bitwise.morton_encode(%mortondecode) : u32
// CHECK-NEXT:   loom.return
// CHECK-NEXT: }
loom.func<name = bits> (%w: u32, %n: u32) {
  %extractbits = bitwise.extract_bits(%w, %n, %n) : u32
  %insertbits = bitwise.insert_bits(%w, %w, %n, %n) : u32
  %rotateleft = bitwise.rotate_left(%w, %n) : u32
  %dot4u8 = bitwise.dot4_u8(%w, %n) : u32
  %dot4i8 = bitwise.dot4_i8(%w, %n) : i32
  %leadingzeros = bitwise.leading_zeros(%w) : u32
  %trailingzeros = bitwise.trailing_zeros(%w) : u32
  %leadingbit = bitwise.leading_bit(%w) : u32
  %trailingbit = bitwise.trailing_bit(%w) : u32
  %mortondecode = bitwise.morton_decode(%w) : vec3<u32>
  %mortonencode = bitwise.morton_encode(%mortondecode) : u32
  loom.return
}

// CHECK:      loom.func<name = doubles> (%d: f64) {
// CHECK-NEXT:   %expm1 = loom.expm1(%d) : f64
// CHECK-NEXT:   %log1p = loom.log1p(%d) : f64
// CHECK-NEXT:   %erf = loom.erf(%d) : f64
// CHECK-NEXT:   %erfc = loom.erfc(%d) : f64
loom.func<name = doubles> (%d: f64) {
  %expm1 = loom.expm1(%d) : f64
  %log1p = loom.log1p(%d) : f64
  %erf = loom.erf(%d) : f64
  %erfc = loom.erfc(%d) : f64
  loom.return
}

// CHECK:      loom.func<name = narrow> (%single: f32, %singles: vec2<f32>, %packed: u32) {
// CHECK-NEXT:   %half = precision.round_f16(%single) : f32
// CHECK-NEXT:   %word = precision.pack_bf16(%singles) : u32
// CHECK-NEXT:   %pair = precision.unpack_bf16(%packed) : vec2<f32>
// CHECK-NEXT:   %sum = precision.sum_error(%single, %single) : f32
// CHECK-NEXT:   %product = precision.product_error(%singles, %singles) : vec2<f32>
// CHECK-NEXT:   %nibbles = precision.unpack_i4(%packed) : array<i32, 8>
// CHECK-NEXT:   %nibblesword = precision.pack_i4(%nibbles) : u32
// CHECK-NEXT:   %nibblesdot = precision.dot_i4(%packed, %packed) : i32
// CHECK-NEXT:   %trits = precision.unpack_ternary(%packed) : array<i32, 16>
// CHECK-NEXT:   %tritsword = precision.pack_ternary(%trits) : u32
// CHECK-NEXT:   %tritsdot = precision.dot_ternary(%packed, %packed) : i32
// CHECK-NEXT:   %signs = precision.unpack_sign(%packed) : array<i32, 32>
// CHECK-NEXT:   %signsword = precision.pack_sign(%signs) : u32
// CHECK-NEXT:   %signsdot = precision.dot_sign(%packed, %packed) : i32
loom.func<name = narrow> (%single: f32, %singles: vec2<f32>, %packed: u32) {
  %half = precision.round_f16(%single) : f32
  %word = precision.pack_bf16(%singles) : u32
  %pair = precision.unpack_bf16(%packed) : vec2<f32>
  %sum = precision.sum_error(%single, %single) : f32
  %product = precision.product_error(%singles, %singles) : vec2<f32>
  %nibbles = precision.unpack_i4(%packed) : array<i32, 8>
  %nibblesword = precision.pack_i4(%nibbles) : u32
  %nibblesdot = precision.dot_i4(%packed, %packed) : i32
  %trits = precision.unpack_ternary(%packed) : array<i32, 16>
  %tritsword = precision.pack_ternary(%trits) : u32
  %tritsdot = precision.dot_ternary(%packed, %packed) : i32
  %signs = precision.unpack_sign(%packed) : array<i32, 32>
  %signsword = precision.pack_sign(%signs) : u32
  %signsdot = precision.dot_sign(%packed, %packed) : i32
  loom.return
}
