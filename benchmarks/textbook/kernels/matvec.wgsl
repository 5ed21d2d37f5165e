// A matrix times a vector, with an invocation for each row.

struct Params {
    rows: i32,
    columns: i32,
}

@group(0) @binding(0) var<storage, read> a: array<f32>;
@group(0) @binding(1) var<storage, read> x: array<f32>;
@group(0) @binding(2) var<storage, read_write> y: array<f32>;
@group(0) @binding(3) var<uniform> p: Params;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let i = i32(id.x);
    if i < p.rows {
        y[i] = 0.0;
        for (var j = 0; j < p.columns; j++) {
            y[i] += a[i * p.columns + j] * x[j];
        }
    }
}
