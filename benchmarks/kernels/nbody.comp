#version 450
// The GLSL twin of nbody.wgsl.
layout(local_size_x = 256) in;
layout(binding = 0) readonly buffer Bodies { vec4 bodies[]; };
layout(binding = 1) buffer Accelerations { vec4 accelerations[]; };
layout(binding = 2) uniform Params { uint count; float softening_squared; };

void main() {
  uint i = gl_GlobalInvocationID.x;
  if (i >= count) {
    return;
  }
  vec3 here = bodies[i].xyz;
  vec3 total = vec3(0.0);
  for (uint j = 0; j < count; j++) {
    vec4 other = bodies[j];
    vec3 d = other.xyz - here;
    float nearness = inversesqrt(dot(d, d) + softening_squared);
    total += d * (other.w * nearness * nearness * nearness);
  }
  accelerations[i] = vec4(total, 0.0);
}
