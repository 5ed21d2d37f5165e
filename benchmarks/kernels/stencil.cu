// The CUDA twin of stencil.wgsl.
extern "C" __global__ void __launch_bounds__(256)
stencil(const float* __restrict__ before, float* __restrict__ after, int nx, int ny, int nz, float rate) {
  int x = blockIdx.x * 32 + threadIdx.x;
  int y = blockIdx.y * 4 + threadIdx.y;
  int z = blockIdx.z * 2 + threadIdx.z;
  if (x >= nx || y >= ny || z >= nz) {
    return;
  }
  int i = (z * ny + y) * nx + x;
  float centre = before[i];
  if (x == 0 || y == 0 || z == 0 || x == nx - 1 || y == ny - 1 || z == nz - 1) {
    after[i] = centre;
    return;
  }
  int plane = nx * ny;
  float around = before[i - 1] + before[i + 1] + before[i - nx] + before[i + nx] + before[i - plane] + before[i + plane];
  after[i] = centre + rate * (around - 6.0f * centre);
}
