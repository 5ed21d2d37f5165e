// A time step of a chip's temperature, given the power that each cell draws.

struct Params {
    width: i32,
    height: i32,
    rate: f32,
    rx: f32,
    ry: f32,
    rz: f32,
    ambient: f32,
}

@group(0) @binding(0) var<storage, read> before: array<f32>;
@group(0) @binding(1) var<storage, read> power: array<f32>;
@group(0) @binding(2) var<storage, read_write> after: array<f32>;
@group(0) @binding(3) var<uniform> p: Params;

fn temperature(x: i32, y: i32) -> f32 {
    return before[clamp(y, 0, p.height - 1) * p.width + clamp(x, 0, p.width - 1)];
}

@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let x = i32(id.x);
    let y = i32(id.y);
    if x < p.width && y < p.height {
        let here = temperature(x, y);
        let across = (temperature(x - 1, y) + temperature(x + 1, y) - 2.0 * here) / p.rx;
        let down = (temperature(x, y - 1) + temperature(x, y + 1) - 2.0 * here) / p.ry;
        let i = y * p.width + x;
        after[i] = here + p.rate * (power[i] + across + down + (p.ambient - here) / p.rz);
    }
}
