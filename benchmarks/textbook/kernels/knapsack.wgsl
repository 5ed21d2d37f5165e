// A step of many 0/1 knapsack problems: each considers one more item, at every capacity.

struct Params {
    capacities: i32,
}

@group(0) @binding(0) var<storage, read> before: array<i32>;
@group(0) @binding(1) var<storage, read> weights: array<i32>;
@group(0) @binding(2) var<storage, read> values: array<i32>;
@group(0) @binding(3) var<storage, read_write> after: array<i32>;
@group(0) @binding(4) var<uniform> p: Params;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let capacity = i32(id.x);
    let problem = i32(id.y);
    if capacity >= p.capacities {
        return;
    }
    let i = problem * p.capacities + capacity;
    if weights[problem] > capacity {
        after[i] = before[i];
    } else {
        after[i] = max(before[i], before[i - weights[problem]] + values[problem]);
    }
}
