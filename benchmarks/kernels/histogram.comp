#version 450
// The GLSL twin of histogram.wgsl.
layout(local_size_x = 256) in;
layout(binding = 0) readonly buffer Values { float values[]; };
layout(binding = 1) buffer Bins { uint bins[]; };
layout(binding = 2) uniform Params { uint count; float low; float bins_per_unit; };

shared uint own[256];

void main() {
  uint lane = gl_LocalInvocationIndex;
  own[lane] = 0;
  barrier();
  for (uint i = gl_WorkGroupID.x * 256 + lane; i < count; i += gl_NumWorkGroups.x * 256) {
    uint bin = uint(clamp((values[i] - low) * bins_per_unit, 0.0, 255.0));
    atomicAdd(own[bin], 1);
  }
  barrier();
  atomicAdd(bins[lane], own[lane]);
}
