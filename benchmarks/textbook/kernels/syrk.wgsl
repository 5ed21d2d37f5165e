// A symmetric update of rank k: C = alpha A A' + beta C.

struct Params {
    n: u32,
    k: u32,
    alpha: f32,
    beta: f32,
}

@group(0) @binding(0) var<storage, read> a: array<f32>;
@group(0) @binding(1) var<storage, read_write> c: array<f32>;
@group(0) @binding(2) var<uniform> p: Params;

@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let i = id.y;
    let j = id.x;
    if i < p.n && j < p.n {
        c[i * p.n + j] *= p.beta;
        for (var k = 0u; k != p.k; k++) {
            c[i * p.n + j] += p.alpha * a[i * p.k + k] * a[j * p.k + k];
        }
    }
}
