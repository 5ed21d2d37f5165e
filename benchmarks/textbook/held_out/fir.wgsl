// A causal filter of finite impulse response.

struct Params {
    count: u32,
    order: u32,
}

@group(0) @binding(0) var<storage, read> signal: array<f32>;
@group(0) @binding(1) var<storage, read> taps: array<f32>;
@group(0) @binding(2) var<storage, read_write> result: array<f32>;
@group(0) @binding(3) var<uniform> p: Params;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let i = id.x;
    if i < p.count {
        var sum = 0.0;
        for (var k = 0u; k < p.order && k <= i; k++) {
            sum += taps[k] * signal[i - k];
        }
        result[i] = sum;
    }
}
