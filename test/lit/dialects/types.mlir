// RUN: loomc-opt %s | filecheck %s
// RUN: loomc-opt --generic %s | loomc-opt - | filecheck %s

// CHECK:      %scalars = loom.global<name = scalars> : ptr<private, struct<S, 16, 4, {b: bool at 0, i: i32 at 4, u: u32 at 8, f: f32 at 12}>>
// CHECK-NEXT: %wide = loom.global<name = wide> : ptr<private, struct<"\C3\A9 1", 32, 8, {i: i64 at 0, u: u64 at 8, f: f64 at 16, "true": f16 at 24}>>
// CHECK-NEXT: %table = loom.global<name = table, initial = [[1, -2], [3, 4]]> : ptr<private, array<vec2<i32>, 2>, read>
// CHECK-NEXT: %counter = loom.global<name = counter> : ptr<workgroup, atomic<u32>>
// CHECK-NEXT: %view = loom.global<name = view, group = 1, binding = 2> : ptr<uniform, mat4x3<f32>, read>
// CHECK-NEXT: %words = loom.global<name = words, group = 0, binding = 0, untyped> : ptr<storage, array<u32>>
// CHECK-NEXT: %scale = loom.global<name = scale> : ptr<immediate, vec4<f16>, read>
%scalars = loom.global<name = scalars> : ptr<private, struct<S, 16, 4, {b: bool at 0, i: i32 at 4, u: u32 at 8, f: f32 at 12}>>
%wide = loom.global<name = wide> : ptr<private, struct<"\C3\A9 1", 32, 8, {i: i64 at 0, u: u64 at 8, f: f64 at 16, "true": f16 at 24}>>
%table = loom.global<name = table, initial = [[1, -2], [3, 4]]> : ptr<private, array<vec2<i32>, 2>, read>
%counter = loom.global<name = counter> : ptr<workgroup, atomic<u32>>
%view = loom.global<name = view, group = 1, binding = 2> : ptr<uniform, mat4x3<f32>, read>
%words = loom.global<name = words, group = 0, binding = 0, untyped> : ptr<storage, array<u32>>
%scale = loom.global<name = scale> : ptr<immediate, vec4<f16>, read>

// CHECK:      loom.func<name = constants> (%p: ptr<function, vec3<u32>>) {
// CHECK-NEXT:   %truths = loom.constant<[true, false]> : vec2<bool>
// CHECK-NEXT:   %lowest = loom.constant<-9223372036854775808> : i64
// CHECK-NEXT:   %highest = loom.constant<18446744073709551615> : u64
// CHECK-NEXT:   %edges = loom.constant<[-0.0, inf, -inf, 5.0e-324]> : vec4<f64>
// CHECK-NEXT:   %tenth = loom.constant<0.10000000149011612> : f32
// CHECK-NEXT:   %zeros = loom.constant<[]> : array<mat2x2<f32>, 100>
// CHECK-NEXT:   loom.return
// CHECK-NEXT: }
loom.func<name = constants> (%p: ptr<function, vec3<u32>>) {
  %truths = loom.constant<[true, false]> : vec2<bool>
  %lowest = loom.constant<-9223372036854775808> : i64
  %highest = loom.constant<18446744073709551615> : u64
  %edges = loom.constant<[-0.0, inf, -inf, 5.0e-324]> : vec4<f64>
  %tenth = loom.constant<0.10000000149011612> : f32
  %zeros = loom.constant<[]> : array<mat2x2<f32>, 100>
  loom.return
}
