// The force on each atom from those of its listed neighbours that are within a cutoff.

struct Params {
    atoms: i32,
    listed: i32,
    cutoff: f32,
}

@group(0) @binding(0) var<storage, read> positions: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read> neighbours: array<i32>;
@group(0) @binding(2) var<storage, read_write> forces: array<vec4<f32>>;
@group(0) @binding(3) var<uniform> p: Params;

@compute @workgroup_size(128)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let i = i32(id.x);
    if i < p.atoms {
        let here = positions[i].xyz;
        var force = vec3<f32>(0.0);
        var k = 0;
        while k < p.listed {
            let d = here - positions[neighbours[i * p.listed + k]].xyz;
            let square = dot(d, d);
            if square < p.cutoff * p.cutoff {
                let inverse2 = 1.0 / square;
                let inverse6 = inverse2 * inverse2 * inverse2;
                force += d * (24.0 * inverse2 * inverse6 * (2.0 * inverse6 - 1.0));
            }
            k++;
        }
        forces[i] = vec4<f32>(force, 0.0);
    }
}
