// An iteration of PageRank, in which each page gathers from those that link to it.

struct Params {
    pages: i32,
    damping: f32,
}

@group(0) @binding(0) var<storage, read> starts: array<i32>;
@group(0) @binding(1) var<storage, read> sources: array<i32>;
@group(0) @binding(2) var<storage, read> degrees: array<i32>;
@group(0) @binding(3) var<storage, read> before: array<f32>;
@group(0) @binding(4) var<storage, read_write> after: array<f32>;
@group(0) @binding(5) var<uniform> p: Params;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let page = i32(id.x);
    if page >= p.pages {
        return;
    }
    after[page] = (1.0 - p.damping) / f32(p.pages);
    for (var link = starts[page]; link < starts[page + 1]; link++) {
        let source = sources[link];
        after[page] += p.damping * before[source] / f32(degrees[source]);
    }
}
