// The CUDA twin of quadrature.wgsl.
__device__ __forceinline__ double integrand(double t, double power, double frequency) {
  return pow(t, power) * exp(-t) * sin(frequency * t) + log(1 + t) * cos(t);
}

extern "C" __global__ void __launch_bounds__(256)
quadrature(const double* __restrict__ cases, double* __restrict__ integrals, int count, int steps) {
  int i = blockIdx.x * 256 + threadIdx.x;
  if (i >= count) {
    return;
  }
  double width = cases[i * 3] / steps;
  double power = cases[i * 3 + 1];
  double frequency = cases[i * 3 + 2];
  double total = 0;
  for (int k = 0; k < steps; k++) {
    total += integrand((k + 0.5) * width, power, frequency);
  }
  integrals[i] = total * width;
}
