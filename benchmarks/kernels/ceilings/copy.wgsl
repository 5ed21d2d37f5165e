// Bound by memory alone. Dispatch an invocation for each two elements.
@group(0) @binding(0) var<storage, read> source: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> result: array<vec4f>;

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group.x * 512u + lane;
  let first = source[i];
  let second = source[i + 256u];
  result[i] = first;
  result[i + 256u] = second;
}
