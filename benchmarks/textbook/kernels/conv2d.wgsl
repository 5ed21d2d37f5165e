// An image under a square filter, with zeros beyond its edges.

struct Params {
    width: i32,
    height: i32,
    radius: i32,
}

@group(0) @binding(0) var<storage, read> image: array<f32>;
@group(0) @binding(1) var<storage, read> weights: array<f32>;
@group(0) @binding(2) var<storage, read_write> result: array<f32>;
@group(0) @binding(3) var<uniform> p: Params;

@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let x = i32(id.x);
    let y = i32(id.y);
    if x >= p.width || y >= p.height {
        return;
    }
    let side = 2 * p.radius + 1;
    var sum = 0.0;
    for (var dy = -p.radius; dy <= p.radius; dy++) {
        for (var dx = -p.radius; dx <= p.radius; dx++) {
            let u = x + dx;
            let v = y + dy;
            if u < 0 || u >= p.width || v < 0 || v >= p.height {
                continue;
            }
            sum += image[v * p.width + u] * weights[(dy + p.radius) * side + dx + p.radius];
        }
    }
    result[y * p.width + x] = sum;
}
