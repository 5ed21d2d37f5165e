// Assigns each point to its nearest centre.

struct Params {
    count: i32,
    clusters: i32,
    features: i32,
}

@group(0) @binding(0) var<storage, read> points: array<f32>;
@group(0) @binding(1) var<storage, read> centres: array<f32>;
@group(0) @binding(2) var<storage, read_write> labels: array<i32>;
@group(0) @binding(3) var<uniform> p: Params;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let i = i32(id.x);
    if i >= p.count {
        return;
    }
    var nearest = 0;
    var least = 3.0e38;
    for (var c = 0; c < p.clusters; c++) {
        var square = 0.0;
        for (var f = 0; f < p.features; f++) {
            let d = points[i * p.features + f] - centres[c * p.features + f];
            square += d * d;
        }
        if square < least {
            least = square;
            nearest = c;
        }
    }
    labels[i] = nearest;
}
