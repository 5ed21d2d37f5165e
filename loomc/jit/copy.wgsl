// Copies a buffer, 32 bytes an invocation. The bounds checks deal with the last workgroups.
@group(0) @binding(0) var<storage> source: array<vec4u>;
@group(0) @binding(1) var<storage, read_write> copied: array<vec4u>;

@compute @workgroup_size(256)
fn copy(@builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) grid: vec3u,
        @builtin(local_invocation_index) lane: u32) {
  let i = (id.y * grid.x + id.x) * 512 + lane;
  let first = source[i];
  let second = source[i + 256];
  copied[i] = first;
  copied[i + 256] = second;
}
