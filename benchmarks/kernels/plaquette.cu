// The CUDA twin of plaquette.wgsl.
struct Su3 {
  double at[18];
};

__device__ __forceinline__ Su3 link(const double* __restrict__ links, unsigned site, unsigned mu) {
  const double* first = links + (site * 4 + mu) * 18;
  Su3 m;
#pragma unroll
  for (unsigned i = 0; i < 18; i++) {
    m.at[i] = first[i];
  }
  return m;
}

__device__ __forceinline__ Su3 multiply(const Su3& a, const Su3& b) {
  Su3 c = {};
#pragma unroll
  for (unsigned i = 0; i < 3; i++) {
#pragma unroll
    for (unsigned j = 0; j < 3; j++) {
#pragma unroll
      for (unsigned k = 0; k < 3; k++) {
        unsigned p = (i * 3 + k) * 2;
        unsigned q = (k * 3 + j) * 2;
        unsigned r = (i * 3 + j) * 2;
        c.at[r] += a.at[p] * b.at[q] - a.at[p + 1] * b.at[q + 1];
        c.at[r + 1] += a.at[p] * b.at[q + 1] + a.at[p + 1] * b.at[q];
      }
    }
  }
  return c;
}

extern "C" __global__ void __launch_bounds__(64)
plaquette(const double* __restrict__ links, const unsigned* __restrict__ neighbors, double* __restrict__ sums) {
  unsigned site = blockIdx.x * 64 + threadIdx.x;
  double total = 0;
#pragma unroll
  for (unsigned mu = 0; mu < 4; mu++) {
#pragma unroll
    for (unsigned nu = mu + 1; nu < 4; nu++) {
      Su3 x = multiply(link(links, site, mu), link(links, neighbors[site * 8 + mu * 2], nu));
      Su3 y = multiply(link(links, site, nu), link(links, neighbors[site * 8 + nu * 2], mu));
#pragma unroll
      for (unsigned i = 0; i < 18; i++) {
        total += x.at[i] * y.at[i];
      }
    }
  }
  sums[site] = total;
}
