// A convolutional layer without padding, then ReLU. The axes are image, channel, row and column.

struct Params {
    images: u32,
    channels: u32,
    filters: u32,
    side: u32,
    window: u32,
}

@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read> weights: array<f32>;
@group(0) @binding(2) var<storage, read> bias: array<f32>;
@group(0) @binding(3) var<storage, read_write> y: array<f32>;
@group(0) @binding(4) var<uniform> p: Params;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let out_side = p.side - p.window + 1u;
    if id.x >= p.images * p.filters * out_side * out_side {
        return;
    }
    let column = id.x % out_side;
    let row = id.x / out_side % out_side;
    let f = id.x / (out_side * out_side) % p.filters;
    let image = id.x / (out_side * out_side * p.filters);
    var sum = bias[f];
    for (var c = 0u; c < p.channels; c++) {
        for (var i = 0u; i < p.window; i++) {
            for (var j = 0u; j < p.window; j++) {
                let value = x[((image * p.channels + c) * p.side + row + i) * p.side + column + j];
                sum += value * weights[((f * p.channels + c) * p.window + i) * p.window + j];
            }
        }
    }
    y[id.x] = max(sum, 0.0);
}
