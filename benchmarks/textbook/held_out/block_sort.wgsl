// Sorts each block of 256 keys, by a bitonic network in workgroup memory.

struct Params {
    count: u32,
}

@group(0) @binding(0) var<storage, read> keys: array<u32>;
@group(0) @binding(1) var<storage, read_write> sorted: array<u32>;
@group(0) @binding(2) var<uniform> p: Params;

var<workgroup> block: array<u32, 256>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(local_invocation_id) local: vec3<u32>) {
    let t = local.x;
    block[t] = 0xffffffffu;
    if id.x < p.count {
        block[t] = keys[id.x];
    }
    workgroupBarrier();
    for (var size = 2u; size <= 256u; size <<= 1u) {
        for (var stride = size >> 1u; stride != 0u; stride >>= 1u) {
            let partner = t ^ stride;
            if partner > t {
                let mine = block[t];
                let theirs = block[partner];
                if (mine > theirs) == ((t & size) == 0u) {
                    block[t] = theirs;
                    block[partner] = mine;
                }
            }
            workgroupBarrier();
        }
    }
    if id.x < p.count {
        sorted[id.x] = block[t];
    }
}
