// Eigenvalues, in no order, and eigenvectors, as columns, of symmetric 6 x 6 matrices, by cyclic Jacobi rotations.
// Matrices are row-major. Dispatch an invocation for each.
const N = 6u;
const MOST_SWEEPS = 30u;

struct Params {
  count: u32,
}

@group(0) @binding(0) var<storage, read> matrices: array<f64>;
@group(0) @binding(1) var<storage, read_write> values: array<f64>;
@group(0) @binding(2) var<storage, read_write> vectors: array<f64>;
@group(0) @binding(3) var<uniform> params: Params;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
  let m = id.x;
  if m >= params.count {
    return;
  }
  var a: array<f64, N * N>;
  var v: array<f64, N * N>;
  var norm = f64(0);
  for (var i = 0u; i < N * N; i++) {
    a[i] = matrices[m * N * N + i];
    norm += a[i] * a[i];
  }
  for (var i = 0u; i < N; i++) {
    v[i * N + i] = 1.0;
  }
  for (var sweep = 0u; sweep < MOST_SWEEPS; sweep++) {
    var off = f64(0);
    for (var p = 0u; p < N; p++) {
      for (var q = p + 1u; q < N; q++) {
        off += a[p * N + q] * a[p * N + q];
      }
    }
    if off <= 1e-28 * norm {
      break;
    }
    for (var p = 0u; p < N; p++) {
      for (var q = p + 1u; q < N; q++) {
        let apq = a[p * N + q];
        if apq == 0.0 {
          continue;
        }
        let gap = a[q * N + q] - a[p * N + p];
        let root = sqrt(gap * gap + 4.0 * apq * apq);
        let t = 2.0 * apq / select(gap + root, gap - root, gap < 0.0);
        let c = 1.0 / sqrt(1.0 + t * t);
        let s = t * c;
        a[p * N + p] -= t * apq;
        a[q * N + q] += t * apq;
        a[p * N + q] = 0.0;
        a[q * N + p] = 0.0;
        for (var k = 0u; k < N; k++) {
          if k != p && k != q {
            let akp = a[k * N + p];
            let akq = a[k * N + q];
            a[k * N + p] = c * akp - s * akq;
            a[k * N + q] = s * akp + c * akq;
            a[p * N + k] = a[k * N + p];
            a[q * N + k] = a[k * N + q];
          }
          let vkp = v[k * N + p];
          let vkq = v[k * N + q];
          v[k * N + p] = c * vkp - s * vkq;
          v[k * N + q] = s * vkp + c * vkq;
        }
      }
    }
  }
  for (var i = 0u; i < N; i++) {
    values[m * N + i] = a[i * N + i];
  }
  for (var i = 0u; i < N * N; i++) {
    vectors[m * N * N + i] = v[i];
  }
}
