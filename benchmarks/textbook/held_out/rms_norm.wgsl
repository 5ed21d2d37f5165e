// Divides each row by its root mean square, with a workgroup for each row.

struct Params {
    columns: u32,
    epsilon: f32,
}

@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read> gains: array<f32>;
@group(0) @binding(2) var<storage, read_write> y: array<f32>;
@group(0) @binding(3) var<uniform> p: Params;

var<workgroup> sums: array<f32, 128>;

@compute @workgroup_size(128)
fn main(@builtin(local_invocation_id) local: vec3<u32>, @builtin(workgroup_id) group: vec3<u32>) {
    let t = local.x;
    let start = group.x * p.columns;
    var sum = 0.0;
    for (var j = t; j < p.columns; j += 128u) {
        sum += x[start + j] * x[start + j];
    }
    sums[t] = sum;
    var stride = 1u;
    while stride < 128u {
        workgroupBarrier();
        if t % (2u * stride) == 0u {
            sums[t] += sums[t + stride];
        }
        stride *= 2u;
    }
    workgroupBarrier();
    let scale = 1.0 / sqrt(sums[0] / f32(p.columns) + p.epsilon);
    for (var j = t; j < p.columns; j += 128u) {
        y[start + j] = x[start + j] * scale * gains[j];
    }
}
