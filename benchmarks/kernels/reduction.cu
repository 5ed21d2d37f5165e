// The CUDA twin of reduction.wgsl.
extern "C" __global__ void __launch_bounds__(256)
reduction(const float* __restrict__ values, float* __restrict__ sums, int count) {
  __shared__ float totals[256];
  int lane = threadIdx.x;
  float total = 0;
  for (int i = blockIdx.x * 256 + lane; i < count; i += gridDim.x * 256) {
    total += values[i];
  }
  totals[lane] = total;
  __syncthreads();
#pragma unroll
  for (int stride = 128; stride > 0; stride >>= 1) {
    if (lane < stride) {
      totals[lane] += totals[lane + stride];
    }
    __syncthreads();
  }
  if (lane == 0) {
    sums[blockIdx.x] = totals[0];
  }
}
