// Sets a flag if two buffers of one size differ in any word.
@group(0) @binding(0) var<storage> one: array<u32>;
@group(0) @binding(1) var<storage> other: array<u32>;
@group(0) @binding(2) var<storage, read_write> flag: atomic<u32>;

@compute @workgroup_size(256)
fn differ(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {
  var bits = 0u;
  for (var i = id.x; i < arrayLength(&one); i += grid.x * 256) {
    bits |= one[i] ^ other[i];
  }
  if bits != 0 {
    atomicStore(&flag, 1);
  }
}
