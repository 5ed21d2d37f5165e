// RUN: loomc-opt -p lower-precision %s | filecheck %s --check-prefixes CHECK,SPLIT
// RUN: loomc-opt -p 'lower-precision{fuses=true}' %s | filecheck %s --check-prefixes CHECK,FUSED

// CHECK-NOT:   precision.
// CHECK-LABEL: name = nibbles_use_the_dot_of_bytes
// CHECK:       bitwise.dot4_i8
// CHECK:       bitwise.dot4_i8
loom.func<name = nibbles_use_the_dot_of_bytes, returns = :i32> (%x: u32, %y: u32) {
  %r = precision.dot_i4(%x, %y) : i32
  loom.return(%r)
}

// CHECK-LABEL: name = signs_are_counted
// CHECK-NOT:   loom.mul
// CHECK:       loom.popcount
// CHECK-NOT:   loom.mul
// CHECK:       loom.popcount
// CHECK-NOT:   loom.mul
// CHECK:       loom.popcount
// CHECK-NOT:   loom.mul
loom.func<name = signs_are_counted, returns = :vec2<i32>> (%x: u32, %y: u32) {
  %a = precision.dot_ternary(%x, %y) : i32
  %b = precision.dot_sign(%x, %y) : i32
  %r = loom.construct(%a, %b) : vec2<i32>
  loom.return(%r)
}

// CHECK-LABEL: name = product
// FUSED:       loom.mul<exact>
// FUSED-NEXT:  loom.neg
// FUSED-NEXT:  loom.fma<exact>
// FUSED-NEXT:  loom.return
// SPLIT-COUNT-4: loom.fma<exact>
// SPLIT-NOT:   loom.fma
// SPLIT:       loom.return
loom.func<name = product, returns = :f64> (%m: u32, %n: u32) {
  %third = loom.constant<0.3333333333333333> : f64
  %a = loom.convert(%m) : f64
  %x = loom.mul(%a, %third) : f64
  %y = loom.convert(%n) : f64
  %r = precision.product_error(%x, %y) : f64
  loom.return(%r)
}

// CHECK-LABEL: name = keeps_other_ops
// CHECK-NEXT:  bitwise.dot4_i8
// CHECK-NEXT:  loom.return
// CHECK-NOT:   precision.
loom.func<name = keeps_other_ops, returns = :i32> (%x: u32) {
  %r = bitwise.dot4_i8(%x, %x) : i32
  loom.return(%r)
}

loom.func<name = errors, returns = :vec2<f32>> (%m: u32, %n: u32) {
  %third = loom.constant<0.25000002980232239> : f32
  %a = loom.convert(%m) : f32
  %x = loom.mul(%a, %third) : f32
  %y = loom.convert(%n) : f32
  %sum = precision.sum_error(%x, %y) : f32
  %product = precision.product_error(%x, %y) : f32
  %r = loom.construct(%sum, %product) : vec2<f32>
  loom.return(%r)
}

loom.func<name = halves, returns = :vec2<f32>> (%x: vec2<f32>) {
  %r = precision.round_f16(%x) : vec2<f32>
  loom.return(%r)
}

loom.func<name = bfloats, returns = :vec2<f32>> (%x: vec2<f32>) {
  %word = precision.pack_bf16(%x) : u32
  %r = precision.unpack_bf16(%word) : vec2<f32>
  loom.return(%r)
}

loom.func<name = packs, returns = :vec4<u32>> (%a: array<i32, 8>, %b: array<i32, 16>, %c: array<i32, 32>) {
  %x = precision.pack_i4(%a) : u32
  %y = precision.pack_ternary(%b) : u32
  %z = precision.pack_sign(%c) : u32
  %r = loom.construct(%x, %y, %z, %z) : vec4<u32>
  loom.return(%r)
}

loom.func<name = nibbles, returns = :array<i32, 8>> (%word: u32) {
  %r = precision.unpack_i4(%word) : array<i32, 8>
  loom.return(%r)
}

loom.func<name = trits, returns = :array<i32, 16>> (%word: u32) {
  %r = precision.unpack_ternary(%word) : array<i32, 16>
  loom.return(%r)
}

loom.func<name = signs, returns = :array<i32, 32>> (%word: u32) {
  %r = precision.unpack_sign(%word) : array<i32, 32>
  loom.return(%r)
}
