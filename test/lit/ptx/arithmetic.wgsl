// RUN: loomc %s --emit ptx | filecheck %s
// RUN: loomc %s --emit ptx --entry floats --fp strict | filecheck %s --check-prefix STRICT
enable f16;

@group(0) @binding(0) var<storage, read_write> x: array<f32, 4>;
@group(0) @binding(1) var<storage, read_write> n: array<i32, 4>;
@group(0) @binding(2) var<storage, read_write> h: array<f16, 4>;
@group(0) @binding(3) var<storage, read_write> d: array<f64, 4>;

// CHECK-LABEL: .entry floats(
// CHECK:       fma.rn.f32
// CHECK:       div.approx.ftz.f32
// CHECK:       sqrt.approx.ftz.f32
// CHECK:       ex2.approx.ftz.f32
// STRICT:      div.rn.f32
// STRICT:      sqrt.rn.f32
@compute @workgroup_size(1) fn floats() { x[0] = exp(sqrt((x[0] * x[1] + x[2]) / x[3])); }

// A named rounding keeps ptxas from fusing and from reassociating.
// CHECK-LABEL: .entry exact(
// CHECK:       mul.rn.f32
// CHECK-NEXT:  add.rn.f32
// @no_fma
@compute @workgroup_size(1) fn exact() { x[0] = x[0] * x[1] + x[2]; }

// CHECK-LABEL: .entry guarded(
// CHECK:       min.f32
// CHECK:       and.b32 [[COUNT:%r\d+]], {{%r\d+}}, 31;
// CHECK:       selp.b32 [[DIVISOR:%r\d+]], 1,
// CHECK:       cvt.rzi.s32.f32
// CHECK:       div.s32 {{%r\d+}}, {{%r\d+}}, [[DIVISOR]];
// CHECK:       shr.s32 {{%r\d+}}, {{%r\d+}}, [[COUNT]];
@compute @workgroup_size(1) fn guarded() { n[0] = ((n[0] / n[1]) >> u32(n[2])) + i32(x[0]); }

// CHECK-LABEL: .entry halves(
// CHECK:       mul.rn.f16
// CHECK:       cvt.f32.f16
// CHECK:       div.approx.ftz.f32
// CHECK:       cvt.rn.f16.f32
@compute @workgroup_size(1) fn halves() { h[0] = h[0] * h[1] / h[2]; }

// CHECK-LABEL: .entry doubles(
// CHECK-NOT:   ex2
// CHECK:       fma.rn.f64
// CHECK-NOT:   call
@compute @workgroup_size(1) fn doubles() { d[0] = exp(d[0]); }

// CHECK-LABEL: .entry sevenths(
// CHECK-NOT:   div.
// CHECK:       mul.hi.u32 {{%r\d+}}, {{%r\d+}}, 613566757;
@compute @workgroup_size(1) fn sevenths() { n[0] /= 7; }
