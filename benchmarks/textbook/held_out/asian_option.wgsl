// The payoff of an option on the mean price, along one random path for each invocation.

struct Params {
    paths: u32,
    steps: i32,
    strike: f32,
    drift: f32,
    volatility: f32,
}

@group(0) @binding(0) var<storage, read> seeds: array<u32>;
@group(0) @binding(1) var<storage, read_write> payoffs: array<f32>;
@group(0) @binding(2) var<uniform> p: Params;

@compute @workgroup_size(128)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= p.paths {
        return;
    }
    var state = seeds[id.x];
    var price = 1.0;
    var total = 0.0;
    for (var left = p.steps; left > 0; left--) {
        state ^= state << 13u;
        state ^= state >> 17u;
        state ^= state << 5u;
        let u = (f32(state >> 16u) + 0.5) / 65536.0;
        let v = f32(state & 0xffffu) / 65536.0 - 0.5;
        let normal = sqrt(-2.0 * log(u)) * cos(6.2831853 * v);
        price *= exp(p.drift + p.volatility * normal);
        total += price;
    }
    payoffs[id.x] = max(total / f32(p.steps) - p.strike, 0.0);
}
