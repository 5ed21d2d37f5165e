// RUN: loomc %s --emit mlir | loomc-opt -p sass-select,machine-dce | filecheck %s
// RUN: loomc %s --emit mlir | loomc-opt -p 'sass-select{isa=sm_70},machine-dce' | filecheck %s --check-prefix VOLTA

@group(0) @binding(0) var<storage, read_write> x: array<f32>;
var<workgroup> near: array<f32, 256>;

// Hopper has a buffer's address and its descriptor in uniform registers, and Volta reads the address from its bank.
// CHECK:      machine.func<name = main, isa = sm_90, workgroup_size = [64, 1, 1], workgroup_bytes = 1024
// CHECK:      sass.uldc<".64 U4:2 = c[0][0x208]:2">
// CHECK:      sass.uldc<".64 [[X:U\d+:2]] = c[0][0x210]:2">
// CHECK:      sass.imad_wide<".S32 [[AT:r\d+:2]] = {{.*}}, [[X]]">
// VOLTA:      sass.imad_wide<"{{.*}}, c[0][0x160]:2">
// The constant of an index goes into the address.
// CHECK-NEXT: sass.ldg<".32 {{r\d+}} = [[AT]], U4:2, 0xc">
// CHECK:      sass.bar
// Two neighbours are one load, and signs are modifiers.
// CHECK:      sass.lds<".64
// CHECK-NEXT: sass.fadd<"{{r\d+}} = {{r\d+}}, -|{{r\d+}}">
@compute @workgroup_size(64)
fn main(@builtin(local_invocation_index) i: u32) {
  near[i] = x[i + 3];
  workgroupBarrier();
  x[i] = near[2 * i] - abs(near[2 * i + 1]);
}
