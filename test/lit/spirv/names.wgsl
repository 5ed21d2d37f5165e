// REQUIRES: spirv-tools
// RUN: loomc %s --validate --emit spvasm | filecheck %s

// CHECK:     OpEntryPoint GLCompute %advance "advance" %global_invocation_id
// CHECK:     OpExecutionMode %advance LocalSize 8 4 1
// CHECK-DAG: OpName %Particle "Particle"
// CHECK-DAG: OpMemberName %Particle 1 "speed"
// CHECK-DAG: OpName %particles "particles"
// CHECK-DAG: OpName %moved "moved"
// CHECK:     %moved = OpFAdd %float
struct Particle { place: f32, speed: f32 }
@group(0) @binding(0) var<storage, read_write> particles: array<Particle>;

@compute @workgroup_size(8, 4)
fn advance(@builtin(global_invocation_id) id: vec3u) {
  let moved = particles[id.x].place + particles[id.x].speed;
  particles[id.x].place = moved;
}
