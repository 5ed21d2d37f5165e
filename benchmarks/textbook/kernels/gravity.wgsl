// The acceleration of each body by all the others. A body is its position and then its mass.

struct Params {
    count: u32,
    softening: f32,
}

@group(0) @binding(0) var<storage, read> bodies: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read_write> accelerations: array<vec4<f32>>;
@group(0) @binding(2) var<uniform> p: Params;

@compute @workgroup_size(128)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let i = id.x;
    if i >= p.count {
        return;
    }
    var total = vec3<f32>(0.0);
    for (var j = 0u; j < p.count; j++) {
        if j == i {
            continue;
        }
        let d = bodies[j].xyz - bodies[i].xyz;
        let r = sqrt(dot(d, d) + p.softening);
        total += d * (bodies[j].w / (r * r * r));
    }
    accelerations[i] = vec4<f32>(total, 0.0);
}
