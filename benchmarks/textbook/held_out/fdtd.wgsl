// A time step of the magnetic field on a staggered grid, from the curl of the electric field.

struct Params {
    rows: u32,
    columns: u32,
    rate: f32,
}

@group(0) @binding(0) var<storage, read> ex: array<f32>;
@group(0) @binding(1) var<storage, read> ey: array<f32>;
@group(0) @binding(2) var<storage, read_write> hz: array<f32>;
@group(0) @binding(3) var<uniform> p: Params;

@compute @workgroup_size(32, 8)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let i = id.y;
    let j = id.x;
    if i + 1u < p.rows && j + 1u < p.columns {
        let at = i * p.columns + j;
        hz[at] -= p.rate * (ex[at + 1u] - ex[at] + ey[at + p.columns] - ey[at]);
    }
}
