// A histogram of the squared distances between all pairs of points.

struct Params {
    points: u32,
    bins: i32,
    width: i32,
}

@group(0) @binding(0) var<storage, read> xs: array<i32>;
@group(0) @binding(1) var<storage, read> ys: array<i32>;
@group(0) @binding(2) var<storage, read_write> counts: array<atomic<u32>>;
@group(0) @binding(3) var<uniform> p: Params;

@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let i = id.y;
    let j = id.x;
    if j >= p.points || i >= j {
        return;
    }
    let dx = xs[i] - xs[j];
    let dy = ys[i] - ys[j];
    let bin = (dx * dx + dy * dy) / p.width;
    if bin < p.bins {
        atomicAdd(&counts[bin], 1u);
    }
}
