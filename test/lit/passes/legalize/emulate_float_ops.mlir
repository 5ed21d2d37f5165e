// RUN: loomc-opt -p emulate-float-ops %s | filecheck %s

// CHECK-LABEL: name = rounds
// CHECK-NOT:   loom.{{floor|ceil|trunc|round}}(
loom.func<name = rounds, returns = :vec4<f32>> (%x: f32) {
  %floor = loom.floor(%x) : f32
  %ceil = loom.ceil(%x) : f32
  %trunc = loom.trunc(%x) : f32
  %round = loom.round(%x) : f32
  %all = loom.construct(%floor, %ceil, %trunc, %round) : vec4<f32>
  loom.return(%all)
}

// CHECK-LABEL: name = to_float
// CHECK-NOT:   loom.convert{{.*}}f32
// CHECK:       loom.add<exact>
loom.func<name = to_float, returns = :vec2<f32>> (%i: i32, %u: u32) {
  %signed = loom.convert(%i) : f32
  %unsigned = loom.convert(%u) : f32
  %both = loom.construct(%signed, %unsigned) : vec2<f32>
  loom.return(%both)
}

// CHECK-LABEL: name = to_integer
// CHECK:       loom.shr
loom.func<name = to_integer, returns = :vec2<i32>> (%x: vec2<f32>) {
  %low = loom.constant<[-5.0, -1.0e9]> : vec2<f32>
  %high = loom.constant<[5.0, 1.0e9]> : vec2<f32>
  %above = loom.max(%x, %low) : vec2<f32>
  %within = loom.min(%above, %high) : vec2<f32>
  %i = loom.convert(%within) : vec2<i32>
  loom.return(%i)
}

// It leaves other floats alone.
// CHECK-LABEL: name = half
// CHECK:       loom.floor
loom.func<name = half, returns = :f16> (%x: f16) {
  %floor = loom.floor(%x) : f16
  loom.return(%floor)
}
