// RUN: loomc-opt -p 'flatten-narrow{f16=true}' %s | filecheck %s
// RUN: loomc-opt -p 'flatten-narrow{storage=8 f16=true}' %s | filecheck %s --check-prefix KEPT
// RUN: loomc-opt %s -p 'flatten-narrow{sizes=true}' | filecheck %s --check-prefix SIZED

// CHECK: name = halves{{.*}} : ptr<storage, array<u32>>
// CHECK: name = pairs{{.*}} : ptr<storage, array<u32, 8>>
// CHECK: name = factor{{.*}} : ptr<uniform, array<vec4<u32>, 1>, read>
// CHECK: name = floats{{.*}} : ptr<storage, array<f32, 8>>
// CHECK: name = bytes{{.*}} : ptr<storage, array<u32>>
// KEPT:  name = halves{{.*}} : ptr<storage, array<f16>>
// KEPT:  name = factor{{.*}} : ptr<uniform, array<vec4<u32>, 1>, read>
// KEPT:  name = bytes{{.*}} : ptr<storage, array<u32>>
%halves = loom.global<name = halves, group = 0, binding = 0> : ptr<storage, array<f16>>
%pairs = loom.global<name = pairs, group = 0, binding = 1> : ptr<storage, array<vec2<f16>, 8>>
%factor = loom.global<name = factor, group = 0, binding = 2> : ptr<uniform, f16, read>
%floats = loom.global<name = floats, group = 0, binding = 3> : ptr<storage, array<f32, 8>>
%bytes = loom.global<name = bytes, group = 0, binding = 4> : ptr<storage, array<vec2<i8>>>

// A pair fills its word, and a lone half does not.
// CHECK-LABEL: name = stores
// CHECK:       loom.store
// CHECK:       loom.atomic<and>
// CHECK-NEXT:  loom.atomic<or>
// CHECK-NOT:   loom.store
// SIZED-LABEL: name = stores
// SIZED:       loom.length
loom.func<name = stores, workgroup_size = [8, 1, 1]>(%halves, %pairs, %factor, %floats) {
  %i = loom.builtin<local_invocation_index> : u32
  %p = loom.access(%halves, %i) : ptr<storage, f16>
  %q = loom.access(%pairs, %i) : ptr<storage, vec2<f16>>
  %x = loom.load(%p) : f16
  %y = loom.load(%factor) : f16
  %count = loom.length(%halves) : u32
  %n = loom.convert(%count) : f16
  %pair = loom.construct(%x, %n) : vec2<f16>
  loom.store(%q, %pair)
  loom.store(%p, %y)
  loom.return
}

// CHECK-LABEL: name = swaps_bytes
// CHECK:       loom.length
// CHECK:       loom.atomic<and>
// SIZED-LABEL: name = swaps_bytes
// SIZED-SAME:  bytes_0_4
// SIZED-NOT:   loom.length
loom.func<name = swaps_bytes, workgroup_size = [2, 1, 1]>(%bytes) {
  %i = loom.builtin<local_invocation_index> : u32
  %p = loom.access(%bytes, %i) : ptr<storage, vec2<i8>>
  %old = loom.load(%p) : vec2<i8>
  %last = loom.extract<1>(%old) : i8
  %count = loom.length(%bytes) : u32
  %n = loom.convert(%count) : i8
  %new = loom.construct(%last, %n) : vec2<i8>
  loom.store(%p, %new)
  loom.return
}
