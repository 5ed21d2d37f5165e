// Bound by f32 arithmetic alone: eight independent chains of multiply-adds. Dispatch an invocation for each element.
struct Params {
  rounds: u32,
  factor: f32,
  addend: f32,
}

@group(0) @binding(0) var<storage, read> starts: array<f32>;
@group(0) @binding(1) var<storage, read_write> sums: array<f32>;
@group(0) @binding(2) var<uniform> params: Params;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
  let factor = vec4(f32(params.factor));
  let addend = vec4(f32(params.addend));
  var x = starts[id.x] + vec4(0.0, 1.0, 2.0, 3.0);
  var y = x + 4.0;
  for (var i = 0u; i < params.rounds; i++) {
    for (var step = 0u; step < 32u; step++) {
      x = fma(x, factor, addend);
      y = fma(y, factor, addend);
    }
  }
  sums[id.x] = dot(x + y, vec4(1.0));
}
