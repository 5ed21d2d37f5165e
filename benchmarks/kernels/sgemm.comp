#version 450
// The GLSL twin of sgemm.wgsl. N is a macro.
layout(local_size_x = 256) in;
layout(binding = 0) readonly buffer InA { float A[]; };
layout(binding = 1) readonly buffer InB { float B[]; };
layout(binding = 2) buffer Out { float C[]; };

shared float tile_a[1024];
shared float tile_b[1024];

void main() {
  uvec3 group = gl_WorkGroupID;
  uint lane = gl_LocalInvocationIndex;
  uint tx = lane % 16;
  uint ty = lane / 16;
  float acc[64];
  for (uint i = 0; i < 64; i++) {
    acc[i] = 0.0;
  }
  for (uint k0 = 0; k0 < N; k0 += 8) {
    for (uint t = 0; t < 4; t++) {
      uint e = lane + t * 256;
      tile_a[(e % 8) * 128 + e / 8] = A[(group.y * 128 + e / 8) * N + k0 + e % 8];
      tile_b[e] = B[(k0 + e / 128) * N + group.x * 128 + e % 128];
    }
    barrier();
    for (uint k = 0; k < 8; k++) {
      for (uint i = 0; i < 8; i++) {
        for (uint j = 0; j < 8; j++) {
          acc[i * 8 + j] += tile_a[k * 128 + ty * 8 + i] * tile_b[k * 128 + tx + j * 16];
        }
      }
    }
    barrier();
  }
  for (uint i = 0; i < 8; i++) {
    for (uint j = 0; j < 8; j++) {
      C[(group.y * 128 + ty * 8 + i) * N + group.x * 128 + tx + j * 16] = acc[i * 8 + j];
    }
  }
}
