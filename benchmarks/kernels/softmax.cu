// The CUDA twin of softmax.wgsl. expf is more accurate than WGSL's exp has to be, and takes a few more instructions.
extern "C" __global__ void __launch_bounds__(256)
softmax(const float* __restrict__ logits, float* __restrict__ shares, int columns) {
  __shared__ float partial[256];
  int lane = threadIdx.x;
  int first = blockIdx.x * columns;

  float largest = -3.4e38f;
  for (int i = lane; i < columns; i += 256) {
    largest = fmaxf(largest, logits[first + i]);
  }
  partial[lane] = largest;
  __syncthreads();
#pragma unroll
  for (int stride = 128; stride > 0; stride >>= 1) {
    if (lane < stride) {
      partial[lane] = fmaxf(partial[lane], partial[lane + stride]);
    }
    __syncthreads();
  }
  largest = partial[0];
  __syncthreads();

  float total = 0;
  for (int i = lane; i < columns; i += 256) {
    total += expf(logits[first + i] - largest);
  }
  partial[lane] = total;
  __syncthreads();
#pragma unroll
  for (int stride = 128; stride > 0; stride >>= 1) {
    if (lane < stride) {
      partial[lane] += partial[lane + stride];
    }
    __syncthreads();
  }
  float scale = 1.0f / partial[0];

  for (int i = lane; i < columns; i += 256) {
    shares[first + i] = expf(logits[first + i] - largest) * scale;
  }
}
