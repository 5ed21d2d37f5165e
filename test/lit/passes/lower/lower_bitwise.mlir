// RUN: loomc-opt -p lower-bitwise %s | filecheck %s

// CHECK-NOT:   bitwise.
// CHECK-LABEL: name = rotation
// CHECK:       loom.shl
// CHECK:       loom.shr
// CHECK-NEXT:  loom.or
loom.func<name = rotation, returns = :u64> (%x: u64, %n: u32) {
  %r = bitwise.rotate_left(%x, %n) : u64
  loom.return(%r)
}

// A constant field needs no clamping.
// CHECK-LABEL: name = constant_field
// CHECK-NOT:   loom.min
// CHECK:       loom.shl
// CHECK-NEXT:  loom.shr
// CHECK-NEXT:  loom.return
loom.func<name = constant_field, returns = :i32> (%x: i32) {
  %eight = loom.constant<8> : u32
  %r = bitwise.extract_bits(%x, %eight, %eight) : i32
  loom.return(%r)
}

// CHECK-LABEL: name = keeps_loom_ops
// CHECK-NEXT:  loom.popcount
// CHECK-NOT:   bitwise.
loom.func<name = keeps_loom_ops, returns = :u32> (%x: u32) {
  %r = loom.popcount(%x) : u32
  loom.return(%r)
}

loom.func<name = fields_and_counts, returns = :array<i32, 6>> (%x: i32, %y: i32, %at: u32, %n: u32) {
  %a = bitwise.extract_bits(%x, %at, %n) : i32
  %b = bitwise.insert_bits(%x, %y, %at, %n) : i32
  %c = bitwise.leading_zeros(%x) : i32
  %d = bitwise.trailing_zeros(%x) : i32
  %e = bitwise.leading_bit(%x) : i32
  %f = bitwise.trailing_bit(%x) : i32
  %r = loom.construct(%a, %b, %c, %d, %e, %f) : array<i32, 6>
  loom.return(%r)
}

loom.func<name = packed_dots, returns = :vec2<u32>> (%x: u32, %y: u32) {
  %signed = bitwise.dot4_i8(%x, %y) : i32
  %a = loom.convert(%signed) : u32
  %b = bitwise.dot4_u8(%x, %y) : u32
  %r = loom.construct(%a, %b) : vec2<u32>
  loom.return(%r)
}

loom.func<name = morton, returns = :vec2<u32>> (%point: vec3<u32>) {
  %code = bitwise.morton_encode(%point) : u32
  %r = bitwise.morton_decode(%code) : vec2<u32>
  loom.return(%r)
}
