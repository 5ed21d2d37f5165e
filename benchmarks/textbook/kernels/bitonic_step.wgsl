// One compare-and-exchange step of a bitonic sort of keys and their values.

struct Params {
    count: u32,
    block: u32,
    stride: u32,
}

@group(0) @binding(0) var<storage, read> keys: array<f32>;
@group(0) @binding(1) var<storage, read> values: array<u32>;
@group(0) @binding(2) var<storage, read_write> new_keys: array<f32>;
@group(0) @binding(3) var<storage, read_write> new_values: array<u32>;
@group(0) @binding(4) var<uniform> p: Params;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let i = id.x;
    if i >= p.count {
        return;
    }
    let partner = i ^ p.stride;
    let first = keys[min(i, partner)];
    let second = keys[max(i, partner)];
    let ascending = (i & p.block) == 0u;
    var chosen = i;
    if (ascending && first > second) || (!ascending && first < second) {
        chosen = partner;
    }
    new_keys[i] = keys[chosen];
    new_values[i] = values[chosen];
}
