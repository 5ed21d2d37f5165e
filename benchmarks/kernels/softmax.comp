#version 450
// The GLSL twin of softmax.wgsl.
layout(local_size_x = 256) in;
layout(binding = 0) readonly buffer Logits { float logits[]; };
layout(binding = 1) buffer Shares { float shares[]; };
layout(binding = 2) uniform Params { uint columns; };

shared float partial[256];

void main() {
  uint lane = gl_LocalInvocationIndex;
  uint first = gl_WorkGroupID.x * columns;

  float largest = -3.4e38;
  for (uint i = lane; i < columns; i += 256) {
    largest = max(largest, logits[first + i]);
  }
  partial[lane] = largest;
  barrier();
  for (uint stride = 128; stride > 0; stride >>= 1) {
    if (lane < stride) {
      partial[lane] = max(partial[lane], partial[lane + stride]);
    }
    barrier();
  }
  largest = partial[0];
  barrier();

  float total = 0.0;
  for (uint i = lane; i < columns; i += 256) {
    total += exp(logits[first + i] - largest);
  }
  partial[lane] = total;
  barrier();
  for (uint stride = 128; stride > 0; stride >>= 1) {
    if (lane < stride) {
      partial[lane] += partial[lane + stride];
    }
    barrier();
  }
  float scale = 1.0 / partial[0];

  for (uint i = lane; i < columns; i += 256) {
    shares[first + i] = exp(logits[first + i] - largest) * scale;
  }
}
