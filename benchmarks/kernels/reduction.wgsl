// The first stage of a sum: invocations stride over the values, and each workgroup adds its totals in a tree.
// Dispatch a workgroup for each element of `sums`.
struct Params {
  count: u32,
}

@group(0) @binding(0) var<storage, read> values: array<f32>;
@group(0) @binding(1) var<storage, read_write> sums: array<f32>;
@group(0) @binding(2) var<uniform> params: Params;

var<workgroup> totals: array<f32, 256>;

@compute @workgroup_size(256)
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(num_workgroups) groups: vec3u,
  @builtin(local_invocation_index) lane: u32,
) {
  var total = 0.0;
  for (var i = group.x * 256u + lane; i < params.count; i += groups.x * 256u) {
    total += values[i];
  }
  totals[lane] = total;
  workgroupBarrier();
  for (var stride = 128u; stride > 0u; stride >>= 1u) {
    if lane < stride {
      totals[lane] += totals[lane + stride];
    }
    workgroupBarrier();
  }
  if lane == 0u {
    sums[group.x] = totals[0];
  }
}
