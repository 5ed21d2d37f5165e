// REQUIRES: spirv-tools
// RUN: loomc %s --validate --emit spvasm | filecheck %s

// CHECK-DAG: OpMemberDecorate %Data 0 Offset 0
// CHECK-DAG: OpMemberDecorate %Data 1 Offset 16
// CHECK-DAG: OpMemberDecorate %Data 2 Offset 28
// CHECK-DAG: OpMemberDecorate %Data 3 Offset 64
// CHECK-DAG: OpMemberDecorate %Data 4 Offset 96
// CHECK-DAG: OpDecorate %_runtimearr_v3float ArrayStride 16
// CHECK-DAG: OpDecorate %Data Block
// CHECK-DAG: OpDecorate %data DescriptorSet 1
// CHECK-DAG: OpDecorate %data Binding 3
// Only the host's memory may have a layout.
// CHECK-NOT: ArrayStride 4
struct Data { a: f32, b: vec3f, c: u32, @align(64) @size(20) d: f32, rest: array<vec3f> }
@group(1) @binding(3) var<storage, read_write> data: Data;
var<workgroup> tile: array<f32, 4>;

@compute @workgroup_size(1)
fn main() {
  data.rest[0].x = tile[data.c];
}
