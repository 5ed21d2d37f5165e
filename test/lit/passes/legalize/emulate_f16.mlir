// RUN: loomc-opt -p emulate-f16 %s | filecheck %s

// A buffer keeps its type, and other memory does not.
// CHECK:      ptr<storage, array<vec2<f16>, 64>>
// CHECK:      ptr<private, array<f32, 2>>
%io = loom.global<name = io, group = 0, binding = 0> : ptr<storage, array<vec2<f16>, 64>>
%bits = loom.global<name = bits, group = 0, binding = 1> : ptr<storage, array<u32, 64>>
%kept = loom.global<name = kept> : ptr<private, array<f16, 2>>

// CHECK-LABEL: name = arithmetic
// CHECK:       loom.load({{.*}}) : vec2<f16>
// CHECK-NEXT:  loom.convert({{.*}}) : vec2<f32>
// CHECK-NEXT:  loom.div({{.*}}) : vec2<f32>
// CHECK-NEXT:  precision.round_f16
// A negation needs no rounding.
// CHECK-NEXT:  loom.neg
// CHECK-NEXT:  loom.add
// CHECK-NEXT:  precision.round_f16
// CHECK-NEXT:  loom.convert({{.*}}) : vec2<f16>
// CHECK-NEXT:  loom.store
loom.func<name = arithmetic, workgroup_size = [64, 1, 1]>(%io) {
  %by = loom.constant<[3.0, 0.75]> : vec2<f16>
  %i = loom.builtin<local_invocation_index> : u32
  %p = loom.access(%io, %i) : ptr<storage, vec2<f16>>
  %x = loom.load(%p) : vec2<f16>
  %q = loom.div(%x, %by) : vec2<f16>
  %n = loom.neg(%q) : vec2<f16>
  %r = loom.add(%n, %by) : vec2<f16>
  loom.store(%p, %r)
  loom.return
}

// CHECK-LABEL: name = reinterpretation
// CHECK-NOT:   f16>
// CHECK:       loom.pack_halves
loom.func<name = reinterpretation, workgroup_size = [64, 1, 1]>(%bits) {
  %i = loom.builtin<local_invocation_index> : u32
  %p = loom.access(%bits, %i) : ptr<storage, u32>
  %word = loom.load(%p) : u32
  %half = loom.convert(%word) : f16
  %pair = loom.construct(%half, %half) : vec2<f16>
  %r = loom.bitcast(%pair) : u32
  loom.store(%p, %r)
  loom.return
}

// CHECK-LABEL: name = keeps_f32
// CHECK-NOT:   precision.
loom.func<name = keeps_f32, workgroup_size = [1, 1, 1]> {
  %x = loom.constant<0.5> : f32
  %r = loom.sqrt(%x) : f32
  loom.return
}
