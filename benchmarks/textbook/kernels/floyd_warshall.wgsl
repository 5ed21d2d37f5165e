// A step of all-pairs shortest paths: they may now go through the node k.

struct Params {
    n: u32,
    k: u32,
}

@group(0) @binding(0) var<storage, read_write> lengths: array<i32>;
@group(0) @binding(1) var<uniform> p: Params;

@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let i = id.y;
    let j = id.x;
    if i < p.n && j < p.n {
        lengths[i * p.n + j] = min(lengths[i * p.n + j], lengths[i * p.n + p.k] + lengths[p.k * p.n + j]);
    }
}
