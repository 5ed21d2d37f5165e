// The CUDA twin of jacobi.wgsl.
constexpr int N = 6;
constexpr int MOST_SWEEPS = 30;

extern "C" __global__ void __launch_bounds__(64)
jacobi(const double* __restrict__ matrices, double* __restrict__ values, double* __restrict__ vectors, int count) {
  int m = blockIdx.x * 64 + threadIdx.x;
  if (m >= count) {
    return;
  }
  double a[N * N];
  double v[N * N] = {};
  double norm = 0;
  const double* matrix = matrices + m * N * N;
#pragma unroll
  for (int i = 0; i < N * N; i++) {
    a[i] = matrix[i];
    norm += a[i] * a[i];
  }
#pragma unroll
  for (int i = 0; i < N; i++) {
    v[i * N + i] = 1;
  }
  for (int sweep = 0; sweep < MOST_SWEEPS; sweep++) {
    double off = 0;
#pragma unroll
    for (int p = 0; p < N; p++) {
#pragma unroll
      for (int q = p + 1; q < N; q++) {
        off += a[p * N + q] * a[p * N + q];
      }
    }
    if (off <= 1e-28 * norm) {
      break;
    }
#pragma unroll
    for (int p = 0; p < N; p++) {
#pragma unroll
      for (int q = p + 1; q < N; q++) {
        double apq = a[p * N + q];
        if (apq == 0) {
          continue;
        }
        double gap = a[q * N + q] - a[p * N + p];
        double root = sqrt(gap * gap + 4 * apq * apq);
        double t = 2 * apq / (gap < 0 ? gap - root : gap + root);
        double c = 1 / sqrt(1 + t * t);
        double s = t * c;
        a[p * N + p] -= t * apq;
        a[q * N + q] += t * apq;
        a[p * N + q] = 0;
        a[q * N + p] = 0;
#pragma unroll
        for (int k = 0; k < N; k++) {
          if (k != p && k != q) {
            double akp = a[k * N + p];
            double akq = a[k * N + q];
            a[k * N + p] = c * akp - s * akq;
            a[k * N + q] = s * akp + c * akq;
            a[p * N + k] = a[k * N + p];
            a[q * N + k] = a[k * N + q];
          }
          double vkp = v[k * N + p];
          double vkq = v[k * N + q];
          v[k * N + p] = c * vkp - s * vkq;
          v[k * N + q] = s * vkp + c * vkq;
        }
      }
    }
  }
  double* own_values = values + m * N;
  double* own_vectors = vectors + m * N * N;
#pragma unroll
  for (int i = 0; i < N; i++) {
    own_values[i] = a[i * N + i];
  }
#pragma unroll
  for (int i = 0; i < N * N; i++) {
    own_vectors[i] = v[i];
  }
}
