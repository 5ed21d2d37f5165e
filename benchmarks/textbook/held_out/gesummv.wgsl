// The sum of two matrix-vector products: y = alpha A x + beta B x.

struct Params {
    n: u32,
    alpha: f32,
    beta: f32,
}

@group(0) @binding(0) var<storage, read> a: array<f32>;
@group(0) @binding(1) var<storage, read> b: array<f32>;
@group(0) @binding(2) var<storage, read> x: array<f32>;
@group(0) @binding(3) var<storage, read_write> y: array<f32>;
@group(0) @binding(4) var<uniform> p: Params;

@compute @workgroup_size(128)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let i = id.x;
    if i >= p.n {
        return;
    }
    var first = 0.0;
    var second = 0.0;
    var j = 0u;
    while j < p.n {
        first += a[i * p.n + j] * x[j];
        second += b[i * p.n + j] * x[j];
        j += 1u;
    }
    y[i] = p.alpha * first + p.beta * second;
}
