// RUN: loomc-opt %s | loomc-opt | filecheck %s
// RUN: loomc-opt -p check-bounds %s | filecheck %s --check-prefix=BOUNDS

// CHECK:      ptr<handle, texture_2d_array<f32>, read>
// CHECK-NEXT: ptr<handle, sampler, read>
// CHECK-NEXT: ptr<handle, texture_storage_2d<rgba8unorm, write>>
%t = loom.global<name = t, group = 0, binding = 0> : ptr<handle, texture_2d_array<f32>, read>
%s = loom.global<name = s, group = 0, binding = 1> : ptr<handle, sampler, read>
%w = loom.global<name = w, group = 0, binding = 2> : ptr<handle, texture_storage_2d<rgba8unorm, write>>

// CHECK:      %levels = loom.texture_query<levels>(%t) : u32
// CHECK-NEXT: %texel = loom.texture_load(%t, %at, %layer, %levels) : vec4<f32>
// CHECK-NEXT: %four = loom.texture_sample<gather, offset = [1, -8], component = 2>(%t, %s, %uv, %layer) : vec4<f32>
// CHECK-NEXT: loom.barrier<[handle]>
// CHECK-NEXT: loom.texture_store(%w, %at, %four)

// Loads and stores are guarded. Sampling clamps, and needs no guard.
// BOUNDS:      loom.texture_query<size>(%t)
// BOUNDS:      loom.texture_query<layers>(%t)
// BOUNDS:      loom.if
// BOUNDS-NEXT: loom.texture_load
// BOUNDS-NOT:  loom.if
// BOUNDS:      loom.texture_sample
// BOUNDS:      loom.if
// BOUNDS-NEXT: loom.texture_store
loom.func<name = every_op> (%at: vec2<u32>, %uv: vec2<f32>, %layer: u32) {
  %levels = loom.texture_query<levels>(%t) : u32
  %texel = loom.texture_load(%t, %at, %layer, %levels) : vec4<f32>
  %four = loom.texture_sample<gather, offset = [1, -8], component = 2>(%t, %s, %uv, %layer) : vec4<f32>
  loom.barrier<[handle]>
  loom.texture_store(%w, %at, %four)
  loom.return
}
