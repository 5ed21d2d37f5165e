// Integrates t^power e^-t sin(frequency t) + log(1 + t) cos(t) from 0 to end by the midpoint rule, in f64.
// cases: [case][end, power, frequency]. Dispatch an invocation for each case.
// There is no GLSL twin, since GLSL has none of these functions in double.
struct Params {
  count: u32,
  steps: u32,
}

@group(0) @binding(0) var<storage, read> cases: array<f64>;
@group(0) @binding(1) var<storage, read_write> integrals: array<f64>;
@group(0) @binding(2) var<uniform> params: Params;

fn integrand(t: f64, power: f64, frequency: f64) -> f64 {
  return pow(t, power) * exp(-t) * sin(frequency * t) + log(1.0 + t) * cos(t);
}

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
  let i = id.x;
  if i >= params.count {
    return;
  }
  let width = cases[i * 3u] / f64(params.steps);
  let power = cases[i * 3u + 1u];
  let frequency = cases[i * 3u + 2u];
  var total = f64(0);
  for (var k = 0u; k < params.steps; k++) {
    total += integrand((f64(k) + 0.5) * width, power, frequency);
  }
  integrals[i] = total * width;
}
