// The CUDA twin of transpose.wgsl.
extern "C" __global__ void __launch_bounds__(256)
transpose(const float* __restrict__ source, float* __restrict__ result, int rows, int columns) {
  __shared__ float tile[32][32];
#pragma unroll
  for (int j = 0; j < 32; j += 8) {
    int row = blockIdx.y * 32 + threadIdx.y + j;
    int column = blockIdx.x * 32 + threadIdx.x;
    if (row < rows && column < columns) {
      tile[threadIdx.y + j][threadIdx.x] = source[row * columns + column];
    }
  }
  __syncthreads();
#pragma unroll
  for (int j = 0; j < 32; j += 8) {
    int row = blockIdx.y * 32 + threadIdx.x;
    int column = blockIdx.x * 32 + threadIdx.y + j;
    if (row < rows && column < columns) {
      result[column * rows + row] = tile[threadIdx.x][threadIdx.y + j];
    }
  }
}
