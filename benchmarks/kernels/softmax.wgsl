// The softmax of each row of a row-major matrix: its maximum, then its sum, then the quotients.
// Dispatch a workgroup for each row.
struct Params {
  columns: u32,
}

@group(0) @binding(0) var<storage, read> logits: array<f32>;
@group(0) @binding(1) var<storage, read_write> shares: array<f32>;
@group(0) @binding(2) var<uniform> params: Params;

var<workgroup> partial: array<f32, 256>;

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
  let first = group.x * params.columns;

  var largest = -3.4e38;
  for (var i = lane; i < params.columns; i += 256u) {
    largest = max(largest, logits[first + i]);
  }
  partial[lane] = largest;
  workgroupBarrier();
  for (var stride = 128u; stride > 0u; stride >>= 1u) {
    if lane < stride {
      partial[lane] = max(partial[lane], partial[lane + stride]);
    }
    workgroupBarrier();
  }
  largest = partial[0];
  workgroupBarrier();

  var total = 0.0;
  for (var i = lane; i < params.columns; i += 256u) {
    total += exp(logits[first + i] - largest);
  }
  partial[lane] = total;
  workgroupBarrier();
  for (var stride = 128u; stride > 0u; stride >>= 1u) {
    if lane < stride {
      partial[lane] += partial[lane + stride];
    }
    workgroupBarrier();
  }
  let scale = 1.0 / partial[0];

  for (var i = lane; i < params.columns; i += 256u) {
    shares[first + i] = exp(logits[first + i] - largest) * scale;
  }
}
