// Adds to 256 bins, of which the outer two take what is out of range. Each workgroup counts by itself first.
// Dispatch any number of workgroups.
struct Params {
  count: u32,
  low: f32,
  bins_per_unit: f32,
}

@group(0) @binding(0) var<storage, read> values: array<f32>;
@group(0) @binding(1) var<storage, read_write> bins: array<atomic<u32>>;
@group(0) @binding(2) var<uniform> params: Params;

var<workgroup> own: array<atomic<u32>, 256>;

@compute @workgroup_size(256)
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(num_workgroups) groups: vec3u,
  @builtin(local_invocation_index) lane: u32,
) {
  atomicStore(&own[lane], 0u);
  workgroupBarrier();
  for (var i = group.x * 256u + lane; i < params.count; i += groups.x * 256u) {
    let bin = u32(clamp((values[i] - params.low) * params.bins_per_unit, 0.0, 255.0));
    atomicAdd(&own[bin], 1u);
  }
  workgroupBarrier();
  atomicAdd(&bins[lane], atomicLoad(&own[lane]));
}
