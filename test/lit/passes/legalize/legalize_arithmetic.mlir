// RUN: loomc-opt -p legalize-arithmetic %s | filecheck %s

// CHECK-LABEL: name = unsigned_division
// CHECK:       [[ZERO:%\w+]] = loom.eq
// CHECK-NEXT:  [[SAFE:%\w+]] = loom.select([[ZERO]],
// CHECK-NEXT:  loom.div({{%\w+}}, [[SAFE]])
loom.func<name = unsigned_division, returns = :u32> (%x: u32, %y: u32) {
  %r = loom.div(%x, %y) : u32
  loom.return(%r)
}

// CHECK-LABEL: name = signed_remainder
// CHECK:       loom.constant<-2147483648>
// CHECK:       loom.select
// CHECK-NEXT:  loom.div
// CHECK-NEXT:  loom.mul
// CHECK-NEXT:  loom.sub
// CHECK-NEXT:  loom.return
loom.func<name = signed_remainder, returns = :i32> (%x: i32, %y: i32) {
  %r = loom.rem(%x, %y) : i32
  loom.return(%r)
}

// CHECK-LABEL: name = shift
// CHECK-NEXT:  loom.constant<63>
// CHECK-NEXT:  [[N:%\w+]] = loom.and
// CHECK-NEXT:  loom.shl({{%\w+}}, [[N]])
loom.func<name = shift, returns = :u64> (%x: u64, %n: u32) {
  %r = loom.shl(%x, %n) : u64
  loom.return(%r)
}

// CHECK-LABEL: name = saturation
// CHECK:       loom.constant<2147483520.0>
// CHECK:       loom.max
// CHECK-NEXT:  loom.min
// CHECK-NEXT:  loom.min
// CHECK-NEXT:  loom.max
// CHECK-NEXT:  loom.add
// CHECK-NEXT:  loom.convert
loom.func<name = saturation, returns = :i32> (%x: f32) {
  %r = loom.convert(%x) : i32
  loom.return(%r)
}

// CHECK-LABEL: name = through_bool
// CHECK-NOT:   loom.convert
// CHECK:       loom.ne
// CHECK-NEXT:  loom.select
// CHECK-NEXT:  loom.return
loom.func<name = through_bool, returns = :u32> (%x: f32) {
  %same = loom.convert(%x) : f32
  %b = loom.convert(%same) : bool
  %r = loom.convert(%b) : u32
  loom.return(%r)
}

// CHECK-LABEL: name = wide_bits
// CHECK-COUNT-2: loom.popcount({{.*}}) : u32
// CHECK-COUNT-2: loom.reverse_bits({{.*}}) : u32
// CHECK-COUNT-2: loom.msb({{.*}}) : u32
loom.func<name = wide_bits, returns = :vec3<u64>> (%x: u64) {
  %a = loom.popcount(%x) : u64
  %b = loom.reverse_bits(%x) : u64
  %c = loom.msb(%x) : u64
  %r = loom.construct(%a, %b, %c) : vec3<u64>
  loom.return(%r)
}

// CHECK-LABEL: name = ranges_make_guards_needless
// CHECK:       loom.and
// CHECK-NEXT:  loom.add
// CHECK-NEXT:  loom.shr
// CHECK-NEXT:  loom.rem
// CHECK-NEXT:  loom.convert
// CHECK-NEXT:  loom.div
loom.func<name = ranges_make_guards_needless, returns = :f32> (%x: u32, %y: u32, %f: f32) {
  %seven = loom.constant<7> : u32
  %low = loom.and(%y, %seven) : u32
  %n = loom.add(%low, %seven) : u32
  %shifted = loom.shr(%x, %n) : u32
  %rest = loom.rem(%shifted, %n) : u32
  %float = loom.convert(%rest) : f32
  %r = loom.div(%float, %f) : f32
  loom.return(%r)
}
