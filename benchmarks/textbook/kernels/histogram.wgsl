// Counts values from 0 to 1 in bins of equal width.

struct Params {
    count: u32,
    bins: u32,
}

@group(0) @binding(0) var<storage, read> values: array<f32>;
@group(0) @binding(1) var<storage, read_write> counts: array<atomic<u32>>;
@group(0) @binding(2) var<uniform> p: Params;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < p.count {
        let bin = min(u32(values[id.x] * f32(p.bins)), p.bins - 1u);
        atomicAdd(&counts[bin], 1u);
    }
}
