// A median filter with a radius of at most 2, by insertion sort.

struct Params {
    width: i32,
    height: i32,
    radius: i32,
}

@group(0) @binding(0) var<storage, read> image: array<f32>;
@group(0) @binding(1) var<storage, read_write> result: array<f32>;
@group(0) @binding(2) var<uniform> p: Params;

@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let x = i32(id.x);
    let y = i32(id.y);
    if x >= p.width || y >= p.height {
        return;
    }
    var sorted: array<f32, 25>;
    var count = 0;
    for (var v = y - p.radius; v <= y + p.radius; v++) {
        for (var u = x - p.radius; u <= x + p.radius; u++) {
            let value = image[clamp(v, 0, p.height - 1) * p.width + clamp(u, 0, p.width - 1)];
            var j = count;
            while j > 0 && sorted[j - 1] > value {
                sorted[j] = sorted[j - 1];
                j--;
            }
            sorted[j] = value;
            count++;
        }
    }
    result[y * p.width + x] = sorted[count / 2];
}
