// The CUDA twin of nbody.wgsl. rsqrtf is approximate, as inverseSqrt is.
extern "C" __global__ void __launch_bounds__(256)
nbody(const float4* __restrict__ bodies, float4* __restrict__ accelerations, int count, float softening_squared) {
  int i = blockIdx.x * 256 + threadIdx.x;
  if (i >= count) {
    return;
  }
  float4 here = bodies[i];
  float3 total = make_float3(0, 0, 0);
  for (int j = 0; j < count; j++) {
    float4 other = bodies[j];
    float3 d = make_float3(other.x - here.x, other.y - here.y, other.z - here.z);
    float nearness = rsqrtf(d.x * d.x + d.y * d.y + d.z * d.z + softening_squared);
    float pull = other.w * nearness * nearness * nearness;
    total.x += d.x * pull;
    total.y += d.y * pull;
    total.z += d.z * pull;
  }
  accelerations[i] = make_float4(total.x, total.y, total.z, 0);
}
