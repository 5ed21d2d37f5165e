// RUN: not loomc-opt %s 2>&1 | filecheck %s

// CHECK:      invalid_types.mlir:7:10: error: loom.add cannot make f32 from f32, u32
// CHECK-NEXT: %sum = loom.add(%x, %n) : f32
// CHECK-NEXT: ^^^^^^^^
loom.func<name = f> (%x: f32, %n: u32) {
  %sum = loom.add(%x, %n) : f32
  loom.return
}
