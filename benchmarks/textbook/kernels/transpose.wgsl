// The transpose of a matrix, an element at a time.

struct Params {
    rows: u32,
    columns: u32,
}

@group(0) @binding(0) var<storage, read> a: array<f32>;
@group(0) @binding(1) var<storage, read_write> b: array<f32>;
@group(0) @binding(2) var<uniform> p: Params;

@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.y < p.rows && id.x < p.columns {
        b[id.x * p.rows + id.y] = a[id.y * p.columns + id.x];
    }
}
