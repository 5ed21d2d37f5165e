// A star-shaped finite difference on a cube. The cells near its faces are copied.

struct Params {
    n: u32,
    radius: u32,
}

@group(0) @binding(0) var<storage, read> field: array<f32>;
@group(0) @binding(1) var<storage, read> weights: array<f32>;
@group(0) @binding(2) var<storage, read_write> result: array<f32>;
@group(0) @binding(3) var<uniform> p: Params;

@compute @workgroup_size(8, 8, 4)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let n = p.n;
    if id.x >= n || id.y >= n || id.z >= n {
        return;
    }
    let i = (id.z * n + id.y) * n + id.x;
    if min(id.x, min(id.y, id.z)) < p.radius || max(id.x, max(id.y, id.z)) >= n - p.radius {
        result[i] = field[i];
        return;
    }
    var sum = weights[0] * field[i];
    for (var r = 1u; r <= p.radius; r++) {
        let along_x = field[i - r] + field[i + r];
        let along_y = field[i - r * n] + field[i + r * n];
        let along_z = field[i - r * n * n] + field[i + r * n * n];
        sum += weights[r] * (along_x + along_y + along_z);
    }
    result[i] = sum;
}
