#version 450
// The GLSL twin of reduction.wgsl.
layout(local_size_x = 256) in;
layout(binding = 0) readonly buffer Values { float values[]; };
layout(binding = 1) buffer Sums { float sums[]; };
layout(binding = 2) uniform Params { uint count; };

shared float totals[256];

void main() {
  uint lane = gl_LocalInvocationIndex;
  float total = 0.0;
  for (uint i = gl_WorkGroupID.x * 256 + lane; i < count; i += gl_NumWorkGroups.x * 256) {
    total += values[i];
  }
  totals[lane] = total;
  barrier();
  for (uint stride = 128; stride > 0; stride >>= 1) {
    if (lane < stride) {
      totals[lane] += totals[lane + stride];
    }
    barrier();
  }
  if (lane == 0) {
    sums[gl_WorkGroupID.x] = totals[0];
  }
}
