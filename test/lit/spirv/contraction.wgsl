// REQUIRES: spirv-tools
// RUN: loomc %s --validate --emit spvasm | filecheck %s
// RUN: loomc %s --validate --emit spvasm --fp strict | filecheck %s --check-prefix STRICT
// RUN: loomc %s --validate --emit spvasm --fp fast --target rdna | filecheck %s --check-prefix FAST
// RUN: loomc %s --validate --emit spvasm --target rdna | filecheck %s --check-prefix CONTROLS

// CHECK-NOT:  SignedZeroInfNanPreserve
// CHECK:      OpDecorate %sum NoContraction
// CHECK:      %sum = OpExtInst %float {{%\w+}} Fma

// FAST-NOT:   SignedZeroInfNanPreserve
// FAST-NOT:   NoContraction
// FAST:       %sum = OpExtInst %float {{%\w+}} Fma

// CONTROLS:     OpExecutionMode %main SignedZeroInfNanPreserve 32
// CONTROLS-NOT: DenormPreserve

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
