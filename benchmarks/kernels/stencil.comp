#version 450
// The GLSL twin of stencil.wgsl.
layout(local_size_x = 32, local_size_y = 4, local_size_z = 2) in;
layout(binding = 0) readonly buffer Before { float before[]; };
layout(binding = 1) buffer After { float after[]; };
layout(binding = 2) uniform Params { uint nx; uint ny; uint nz; float rate; };

void main() {
  uvec3 id = gl_GlobalInvocationID;
  if (id.x >= nx || id.y >= ny || id.z >= nz) {
    return;
  }
  uint i = (id.z * ny + id.y) * nx + id.x;
  float centre = before[i];
  if (id.x == 0 || id.y == 0 || id.z == 0 || id.x == nx - 1 || id.y == ny - 1 || id.z == nz - 1) {
    after[i] = centre;
    return;
  }
  uint plane = nx * ny;
  float around = before[i - 1] + before[i + 1] + before[i - nx] + before[i + nx] + before[i - plane] + before[i + plane];
  after[i] = centre + rate * (around - 6.0 * centre);
}
