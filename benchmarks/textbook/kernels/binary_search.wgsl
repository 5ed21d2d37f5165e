// For each query, the number of keys in a sorted table that are less than it.

struct Params {
    key_count: u32,
    query_count: u32,
}

@group(0) @binding(0) var<storage, read> keys: array<u32>;
@group(0) @binding(1) var<storage, read> queries: array<u32>;
@group(0) @binding(2) var<storage, read_write> places: array<u32>;
@group(0) @binding(3) var<uniform> p: Params;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= p.query_count {
        return;
    }
    var low = 0u;
    var high = p.key_count;
    while low < high {
        let middle = (low + high) / 2u;
        if keys[middle] < queries[id.x] {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    places[id.x] = low;
}
