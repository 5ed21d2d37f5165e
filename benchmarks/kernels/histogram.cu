// The CUDA twin of histogram.wgsl.
extern "C" __global__ void __launch_bounds__(256)
histogram(const float* __restrict__ values, unsigned* __restrict__ bins, int count, float low, float bins_per_unit) {
  __shared__ unsigned own[256];
  int lane = threadIdx.x;
  own[lane] = 0;
  __syncthreads();
  for (int i = blockIdx.x * 256 + lane; i < count; i += gridDim.x * 256) {
    int bin = (int)fminf(fmaxf((values[i] - low) * bins_per_unit, 0.0f), 255.0f);
    atomicAdd(&own[bin], 1u);
  }
  __syncthreads();
  atomicAdd(&bins[lane], own[lane]);
}
