// A step of breadth-first search: marks the unvisited neighbours of the nodes at one level.

struct Params {
    nodes: u32,
    level: i32,
}

@group(0) @binding(0) var<storage, read> starts: array<u32>;
@group(0) @binding(1) var<storage, read> edges: array<u32>;
@group(0) @binding(2) var<storage, read> levels: array<i32>;
@group(0) @binding(3) var<storage, read_write> reached: array<u32>;
@group(0) @binding(4) var<uniform> p: Params;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let node = id.x;
    if node >= p.nodes || levels[node] != p.level {
        return;
    }
    var edge = starts[node];
    while edge != starts[node + 1u] {
        let neighbour = edges[edge];
        if levels[neighbour] < 0 {
            reached[neighbour] = 1u;
        }
        edge++;
    }
}
