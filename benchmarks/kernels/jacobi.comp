#version 450
// The GLSL twin of jacobi.wgsl.
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Matrices { double matrices[]; };
layout(binding = 1) buffer Values { double values[]; };
layout(binding = 2) buffer Vectors { double vectors[]; };
layout(binding = 3) uniform Params { uint count; };

const uint N = 6;
const uint MOST_SWEEPS = 30;

void main() {
  uint m = gl_GlobalInvocationID.x;
  if (m >= count) {
    return;
  }
  double a[N * N];
  double v[N * N];
  double norm = 0.0;
  for (uint i = 0; i < N * N; i++) {
    a[i] = matrices[m * N * N + i];
    v[i] = 0.0;
    norm += a[i] * a[i];
  }
  for (uint i = 0; i < N; i++) {
    v[i * N + i] = 1.0;
  }
  for (uint sweep = 0; sweep < MOST_SWEEPS; sweep++) {
    double off = 0.0;
    for (uint p = 0; p < N; p++) {
      for (uint q = p + 1; q < N; q++) {
        off += a[p * N + q] * a[p * N + q];
      }
    }
    if (off <= 1e-28lf * norm) {
      break;
    }
    for (uint p = 0; p < N; p++) {
      for (uint q = p + 1; q < N; q++) {
        double apq = a[p * N + q];
        if (apq == 0.0) {
          continue;
        }
        double gap = a[q * N + q] - a[p * N + p];
        double root = sqrt(gap * gap + 4.0 * apq * apq);
        double t = 2.0 * apq / (gap < 0.0 ? gap - root : gap + root);
        double c = 1.0 / sqrt(1.0 + t * t);
        double s = t * c;
        a[p * N + p] -= t * apq;
        a[q * N + q] += t * apq;
        a[p * N + q] = 0.0;
        a[q * N + p] = 0.0;
        for (uint k = 0; k < N; k++) {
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
  for (uint i = 0; i < N; i++) {
    values[m * N + i] = a[i * N + i];
  }
  for (uint i = 0; i < N * N; i++) {
    vectors[m * N * N + i] = v[i];
  }
}
