// The gravitational acceleration of each body, summed over all bodies, with Plummer softening.
// A body is its position and, in w, its mass. Dispatch an invocation for each body.
struct Params {
  count: u32,
  softening_squared: f32,
}

@group(0) @binding(0) var<storage, read> bodies: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> accelerations: array<vec4f>;
@group(0) @binding(2) var<uniform> params: Params;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
  let i = id.x;
  if i >= params.count {
    return;
  }
  let here = bodies[i].xyz;
  var total = vec3f(0.0);
  for (var j = 0u; j < params.count; j++) {
    let other = bodies[j];
    let d = other.xyz - here;
    let nearness = inverseSqrt(dot(d, d) + params.softening_squared);
    total += d * (other.w * nearness * nearness * nearness);
  }
  accelerations[i] = vec4f(total, 0.0);
}
