// The sum of absolute differences between a block and each place in an image.

struct Params {
    width: i32,
    height: i32,
    side: i32,
}

@group(0) @binding(0) var<storage, read> image: array<i32>;
@group(0) @binding(1) var<storage, read> block: array<i32>;
@group(0) @binding(2) var<storage, read_write> costs: array<i32>;
@group(0) @binding(3) var<uniform> p: Params;

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let x = i32(id.x);
    let y = i32(id.y);
    let across = p.width - p.side + 1;
    if x < across && y <= p.height - p.side {
        var cost = 0;
        for (var v = 0; v != p.side; v++) {
            for (var u = 0; u != p.side; u++) {
                cost += abs(image[(y + v) * p.width + x + u] - block[v * p.side + u]);
            }
        }
        costs[y * across + x] = cost;
    }
}
