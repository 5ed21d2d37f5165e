// Transposes a row-major matrix through a tile, so that reads and writes both run along rows.
// Dispatch a workgroup for each 32 x 32 tile of the source.
struct Params {
  rows: u32,
  columns: u32,
}

@group(0) @binding(0) var<storage, read> source: array<f32>;
@group(0) @binding(1) var<storage, read_write> result: array<f32>;
@group(0) @binding(2) var<uniform> params: Params;

var<workgroup> tile: array<array<f32, 32>, 32>;

@compute @workgroup_size(32, 8)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_id) lane: vec3u) {
  for (var j = 0u; j < 32u; j += 8u) {
    let row = group.y * 32u + lane.y + j;
    let column = group.x * 32u + lane.x;
    if row < params.rows && column < params.columns {
      tile[lane.y + j][lane.x] = source[row * params.columns + column];
    }
  }
  workgroupBarrier();
  for (var j = 0u; j < 32u; j += 8u) {
    let row = group.y * 32u + lane.x;
    let column = group.x * 32u + lane.y + j;
    if row < params.rows && column < params.columns {
      result[column * params.rows + row] = tile[lane.x][lane.y + j];
    }
  }
}
