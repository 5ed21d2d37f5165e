// RUN: loomc-opt -p promote-narrow %s | filecheck %s

// A shift counts modulo the narrow width, and bits are counted and reversed within it.
// CHECK-LABEL: name = integers
// CHECK:       loom.mul({{.*}}) : i32
// CHECK-NEXT:  loom.convert({{.*}}) : i8
// CHECK:       loom.and
// CHECK-NEXT:  loom.shl({{.*}}) : i32
// CHECK:       loom.and
// CHECK-NEXT:  loom.popcount({{.*}}) : i32
// CHECK:       loom.reverse_bits({{.*}}) : i32
// CHECK-NEXT:  loom.shr
loom.func<name = integers, returns = :vec4<i8>> (%n: i32, %count: u32) {
  %x = loom.convert(%n) : i8
  %square = loom.mul(%x, %x) : i8
  %shifted = loom.shl(%x, %count) : i8
  %ones = loom.popcount(%x) : i8
  %reversed = loom.reverse_bits(%x) : i8
  %r = loom.construct(%square, %shifted, %ones, %reversed) : vec4<i8>
  loom.return(%r)
}

// A float saturates at the narrow type's limits.
// CHECK-LABEL: name = floats
// CHECK:       loom.add({{.*}}) : f32
// CHECK-NEXT:  loom.convert({{.*}}) : bf16
// CHECK:       loom.min({{.*}}) : i32
// CHECK-NEXT:  loom.convert({{.*}}) : i16
loom.func<name = floats, returns = :vec2<i16>> (%double: f64, %n: i32) {
  %x = loom.convert(%double) : bf16
  %y = loom.convert(%n) : bf16
  %sum = loom.add(%x, %y) : bf16
  %whole = loom.convert(%sum) : i16
  %bits = loom.bitcast(%y) : i16
  %r = loom.construct(%whole, %bits) : vec2<i16>
  loom.return(%r)
}

// CHECK-LABEL: name = keeps_f16
// CHECK-NEXT:  loom.add({{.*}}) : f16
loom.func<name = keeps_f16, returns = :f16> (%x: f16) {
  %r = loom.add(%x, %x) : f16
  loom.return(%r)
}
