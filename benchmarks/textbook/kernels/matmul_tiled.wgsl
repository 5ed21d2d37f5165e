// The product of two n x n matrices, through tiles in workgroup memory.

struct Params {
    n: i32,
}

@group(0) @binding(0) var<storage, read> a: array<f32>;
@group(0) @binding(1) var<storage, read> b: array<f32>;
@group(0) @binding(2) var<storage, read_write> c: array<f32>;
@group(0) @binding(3) var<uniform> p: Params;

const TILE = 16;
var<workgroup> tile_a: array<array<f32, TILE>, TILE>;
var<workgroup> tile_b: array<array<f32, TILE>, TILE>;

@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(local_invocation_id) local: vec3<u32>) {
    let row = i32(id.y);
    let column = i32(id.x);
    let x = i32(local.x);
    let y = i32(local.y);
    var sum = 0.0;
    for (var start = 0; start < p.n; start += TILE) {
        if row < p.n && start + x < p.n {
            tile_a[y][x] = a[row * p.n + start + x];
        } else {
            tile_a[y][x] = 0.0;
        }
        if column < p.n && start + y < p.n {
            tile_b[y][x] = b[(start + y) * p.n + column];
        } else {
            tile_b[y][x] = 0.0;
        }
        workgroupBarrier();
        for (var k = 0; k < TILE; k++) {
            sum += tile_a[y][k] * tile_b[k][x];
        }
        workgroupBarrier();
    }
    if row < p.n && column < p.n {
        c[row * p.n + column] = sum;
    }
}
