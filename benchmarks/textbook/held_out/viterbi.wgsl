// A step of Viterbi decoding for many sequences: each state's best score, and the state before it.

struct Params {
    states: u32,
}

@group(0) @binding(0) var<storage, read> before: array<f32>;
@group(0) @binding(1) var<storage, read> transitions: array<f32>;
@group(0) @binding(2) var<storage, read> emissions: array<f32>;
@group(0) @binding(3) var<storage, read> symbols: array<u32>;
@group(0) @binding(4) var<storage, read_write> after: array<f32>;
@group(0) @binding(5) var<storage, read_write> origins: array<u32>;
@group(0) @binding(6) var<uniform> p: Params;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let state = id.x;
    let sequence = id.y;
    if state >= p.states {
        return;
    }
    var best = before[sequence * p.states] + transitions[state];
    var origin = 0u;
    for (var s = 1u; s < p.states; s++) {
        let score = before[sequence * p.states + s] + transitions[s * p.states + state];
        if score > best {
            best = score;
            origin = s;
        }
    }
    after[sequence * p.states + state] = best + emissions[symbols[sequence] * p.states + state];
    origins[sequence * p.states + state] = origin;
}
