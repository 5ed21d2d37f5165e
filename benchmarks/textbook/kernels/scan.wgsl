// The running sums within each block of 256 values, by doubling the offset.

struct Params {
    count: u32,
}

@group(0) @binding(0) var<storage, read> values: array<u32>;
@group(0) @binding(1) var<storage, read_write> sums: array<u32>;
@group(0) @binding(2) var<uniform> p: Params;

var<workgroup> running: array<u32, 256>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(local_invocation_id) local: vec3<u32>) {
    let t = local.x;
    if id.x < p.count {
        running[t] = values[id.x];
    } else {
        running[t] = 0u;
    }
    workgroupBarrier();
    for (var offset = 1u; offset < 256u; offset *= 2u) {
        var earlier = 0u;
        if t >= offset {
            earlier = running[t - offset];
        }
        workgroupBarrier();
        running[t] += earlier;
        workgroupBarrier();
    }
    if id.x < p.count {
        sums[id.x] = running[t];
    }
}
