// One explicit step of the heat equation, with the 7-point Laplacian, on a grid whose faces stay fixed.
// x varies fastest. Dispatch an invocation for each cell.
struct Params {
  nx: u32,
  ny: u32,
  nz: u32,
  rate: f32,
}

@group(0) @binding(0) var<storage, read> before: array<f32>;
@group(0) @binding(1) var<storage, read_write> after: array<f32>;
@group(0) @binding(2) var<uniform> params: Params;

@compute @workgroup_size(32, 4, 2)
fn main(@builtin(global_invocation_id) id: vec3u) {
  let nx = params.nx;
  let ny = params.ny;
  let nz = params.nz;
  if id.x >= nx || id.y >= ny || id.z >= nz {
    return;
  }
  let i = (id.z * ny + id.y) * nx + id.x;
  let centre = before[i];
  if id.x == 0u || id.y == 0u || id.z == 0u || id.x == nx - 1u || id.y == ny - 1u || id.z == nz - 1u {
    after[i] = centre;
    return;
  }
  let plane = nx * ny;
  let around = before[i - 1u] + before[i + 1u] + before[i - nx] + before[i + nx] + before[i - plane] + before[i + plane];
  after[i] = centre + params.rate * (around - 6.0 * centre);
}
