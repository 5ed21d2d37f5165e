// The electrostatic potential of point charges, on a plane of grid points.

struct Params {
    side: u32,
    count: u32,
    spacing: f32,
    height: f32,
}

@group(0) @binding(0) var<storage, read> atoms: array<Atom>;
@group(0) @binding(1) var<storage, read_write> potential: array<f32>;
@group(0) @binding(2) var<uniform> p: Params;

struct Atom {
    x: f32,
    y: f32,
    z: f32,
    charge: f32,
}

@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= p.side || id.y >= p.side {
        return;
    }
    var sum = 0.0;
    for (var k = 0u; k < p.count; k++) {
        let dx = f32(id.x) * p.spacing - atoms[k].x;
        let dy = f32(id.y) * p.spacing - atoms[k].y;
        let dz = p.height - atoms[k].z;
        sum += atoms[k].charge / sqrt(dx * dx + dy * dy + dz * dz);
    }
    potential[id.y * p.side + id.x] = sum;
}
