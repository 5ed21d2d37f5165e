// The CUDA twin of sgemm.wgsl. N is a macro.
extern "C" __global__ void __launch_bounds__(256)
sgemm(const float* __restrict__ A, const float* __restrict__ B, float* __restrict__ C) {
  __shared__ float tile_a[1024];
  __shared__ float tile_b[1024];
  unsigned lane = threadIdx.x;
  unsigned tx = lane % 16;
  unsigned ty = lane / 16;
  float acc[64] = {};
  for (unsigned k0 = 0; k0 < N; k0 += 8) {
#pragma unroll
    for (unsigned t = 0; t < 4; t++) {
      unsigned e = lane + t * 256;
      tile_a[(e % 8) * 128 + e / 8] = A[(blockIdx.y * 128 + e / 8) * N + k0 + e % 8];
      tile_b[e] = B[(k0 + e / 128) * N + blockIdx.x * 128 + e % 128];
    }
    __syncthreads();
#pragma unroll
    for (unsigned k = 0; k < 8; k++) {
#pragma unroll
      for (unsigned i = 0; i < 8; i++) {
#pragma unroll
        for (unsigned j = 0; j < 8; j++) {
          acc[i * 8 + j] += tile_a[k * 128 + ty * 8 + i] * tile_b[k * 128 + tx + j * 16];
        }
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (unsigned i = 0; i < 8; i++) {
#pragma unroll
    for (unsigned j = 0; j < 8; j++) {
      C[(blockIdx.y * 128 + ty * 8 + i) * N + blockIdx.x * 128 + tx + j * 16] = acc[i * 8 + j];
    }
  }
}
