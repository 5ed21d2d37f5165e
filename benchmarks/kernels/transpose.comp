#version 450
// The GLSL twin of transpose.wgsl.
layout(local_size_x = 32, local_size_y = 8) in;
layout(binding = 0) readonly buffer Source { float source[]; };
layout(binding = 1) buffer Result { float result[]; };
layout(binding = 2) uniform Params { uint rows; uint columns; };

shared float tile[32][32];

void main() {
  uvec3 group = gl_WorkGroupID;
  uvec3 lane = gl_LocalInvocationID;
  for (uint j = 0; j < 32; j += 8) {
    uint row = group.y * 32 + lane.y + j;
    uint column = group.x * 32 + lane.x;
    if (row < rows && column < columns) {
      tile[lane.y + j][lane.x] = source[row * columns + column];
    }
  }
  barrier();
  for (uint j = 0; j < 32; j += 8) {
    uint row = group.y * 32 + lane.x;
    uint column = group.x * 32 + lane.y + j;
    if (row < rows && column < columns) {
      result[column * rows + row] = tile[lane.x][lane.y + j];
    }
  }
}
