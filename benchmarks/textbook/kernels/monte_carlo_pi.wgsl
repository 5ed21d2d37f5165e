// Each invocation throws darts at a square, and counts those that land in a quarter circle.

struct Params {
    count: u32,
    darts: u32,
}

@group(0) @binding(0) var<storage, read> seeds: array<u32>;
@group(0) @binding(1) var<storage, read_write> hits: array<u32>;
@group(0) @binding(2) var<uniform> p: Params;

// It has 11 bits, so that a sum of two squares is exact.
fn random(state: ptr<function, u32>) -> f32 {
    *state = *state * 1664525u + 1013904223u;
    return f32(*state >> 21u) / 2048.0;
}

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= p.count {
        return;
    }
    var state = seeds[id.x];
    hits[id.x] = 0u;
    for (var dart = 0u; dart < p.darts; dart++) {
        let x = random(&state);
        let y = random(&state);
        if x * x + y * y < 1.0 {
            hits[id.x] += 1u;
        }
    }
}
