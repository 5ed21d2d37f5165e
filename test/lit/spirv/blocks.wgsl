// REQUIRES: spirv-tools
// RUN: loomc %s --validate --emit spvasm | filecheck %s

// Buffers of one WGSL type each get a Block type, so that NonWritable cannot spread from one to another.
// CHECK:     OpDecorate [[FIRST:%\w+]] Block
// CHECK:     OpDecorate %source NonWritable
// CHECK:     OpDecorate [[SECOND:%\w+]] Block
// CHECK-NOT: NonWritable
// CHECK:     [[FIRST]] = OpTypeStruct
// CHECK:     [[TO_FIRST:%\w+]] = OpTypePointer StorageBuffer [[FIRST]]
// CHECK:     %source = OpVariable [[TO_FIRST]] StorageBuffer
// CHECK:     [[SECOND]] = OpTypeStruct
// CHECK:     [[TO_SECOND:%\w+]] = OpTypePointer StorageBuffer [[SECOND]]
// CHECK:     %copy = OpVariable [[TO_SECOND]] StorageBuffer
@group(0) @binding(0) var<storage> source: array<f32>;
@group(0) @binding(1) var<storage, read_write> copy: array<f32>;

@compute @workgroup_size(1)
fn main() {
  copy[0] = source[0];
}
