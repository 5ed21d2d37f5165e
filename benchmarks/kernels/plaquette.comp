#version 450
// The GLSL twin of plaquette.wgsl.
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Links { double links[]; };
layout(binding = 1) readonly buffer Neighbors { uint neighbors[]; };
layout(binding = 2) buffer Sums { double sums[]; };

double[18] link(uint site, uint mu) {
  double m[18];
  for (uint i = 0; i < 18; i++) {
    m[i] = links[(site * 4 + mu) * 18 + i];
  }
  return m;
}

double[18] multiply(double a[18], double b[18]) {
  double c[18];
  for (uint i = 0; i < 18; i++) {
    c[i] = 0.0;
  }
  for (uint i = 0; i < 3; i++) {
    for (uint j = 0; j < 3; j++) {
      for (uint k = 0; k < 3; k++) {
        uint p = (i * 3 + k) * 2;
        uint q = (k * 3 + j) * 2;
        uint r = (i * 3 + j) * 2;
        c[r] += a[p] * b[q] - a[p + 1] * b[q + 1];
        c[r + 1] += a[p] * b[q + 1] + a[p + 1] * b[q];
      }
    }
  }
  return c;
}

void main() {
  uint site = gl_GlobalInvocationID.x;
  double total = 0.0;
  for (uint mu = 0; mu < 4; mu++) {
    for (uint nu = mu + 1; nu < 4; nu++) {
      double x[18] = multiply(link(site, mu), link(neighbors[site * 8 + mu * 2], nu));
      double y[18] = multiply(link(site, nu), link(neighbors[site * 8 + nu * 2], mu));
      for (uint i = 0; i < 18; i++) {
        total += x[i] * y[i];
      }
    }
  }
  sums[site] = total;
}
