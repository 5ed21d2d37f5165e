// REQUIRES: spirv-tools
// RUN: loomc %s --validate --emit spvasm | filecheck %s
// RUN: loomc %s --validate --emit spvasm --fp strict | filecheck %s --check-prefix STRICT

// CHECK-NOT:  NoContraction
// CHECK:      %sum = OpExtInst %float {{%\w+}} Fma

// STRICT:     OpDecorate %product NoContraction
// STRICT:     OpDecorate %sum NoContraction
// STRICT:     %product = OpFMul %float
// STRICT:     %sum = OpFAdd %float %product
@group(0) @binding(0) var<storage, read_write> v: vec3f;

@compute @workgroup_size(1)
fn main() {
  let product = v.x * v.y;
  let sum = product + v.z;
  v.x = sum;
}
