// A step of Gaussian elimination: subtracts multiples of the pivot's row from the rows below it.

struct Params {
    n: i32,
    pivot: i32,
}

@group(0) @binding(0) var<storage, read> factors: array<f32>;
@group(0) @binding(1) var<storage, read_write> a: array<f32>;
@group(0) @binding(2) var<uniform> p: Params;

@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let i = p.pivot + 1 + i32(id.y);
    let j = p.pivot + i32(id.x);
    if i >= p.n {
        return;
    }
    if j >= p.n {
        return;
    }
    a[i * p.n + j] -= factors[i] * a[p.pivot * p.n + j];
}
