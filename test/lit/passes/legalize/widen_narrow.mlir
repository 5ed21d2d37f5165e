// RUN: loomc-opt -p 'widen-narrow{f16=true}' %s | filecheck %s
// RUN: loomc-opt -p 'widen-narrow{workgroup=16}' %s | filecheck %s --check-prefix WORDS

// A buffer keeps its type, and other memory does not.
// CHECK:      ptr<storage, array<vec2<f16>, 64>>
// CHECK:      ptr<private, array<f32, 2>>
// CHECK:      ptr<storage, array<i8, 64>>
// CHECK:      ptr<workgroup, array<u16, 64>>
// CHECK:      ptr<workgroup, array<u8, 64>>
// WORDS:      ptr<private, array<f16, 2>>
// WORDS:      ptr<workgroup, array<u16, 64>>
// WORDS:      ptr<workgroup, array<u32, 64>>
%io = loom.global<name = io, group = 0, binding = 0> : ptr<storage, array<vec2<f16>, 64>>
%bits = loom.global<name = bits, group = 0, binding = 1> : ptr<storage, array<u32, 64>>
%kept = loom.global<name = kept> : ptr<private, array<f16, 2>>
%bytes = loom.global<name = bytes, group = 0, binding = 2> : ptr<storage, array<i8, 64>>
%floats = loom.global<name = floats> : ptr<workgroup, array<bf16, 64>>
%flags = loom.global<name = flags> : ptr<workgroup, array<u8, 64>>

// CHECK-LABEL: name = arithmetic
// CHECK:       loom.load({{.*}}) : vec2<f16>
// CHECK-NEXT:  loom.convert({{.*}}) : vec2<f32>
// CHECK-NEXT:  loom.div({{.*}}) : vec2<f32>
// CHECK-NOT:   f16
// CHECK:       loom.neg({{.*}}) : vec2<f32>
// CHECK:       loom.convert({{.*}}) : vec2<f16>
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

// CHECK-LABEL: name = wraps
// CHECK:       loom.load({{.*}}) : i8
// CHECK-NEXT:  loom.convert({{.*}}) : i32
// CHECK-NEXT:  loom.mul({{.*}}) : i32
// CHECK-NEXT:  loom.shl
// CHECK-NEXT:  loom.shr
// CHECK-NOT:   bf16
loom.func<name = wraps, workgroup_size = [64, 1, 1]>(%bytes) {
  %i = loom.builtin<local_invocation_index> : u32
  %p = loom.access(%bytes, %i) : ptr<storage, i8>
  %q = loom.access(%floats, %i) : ptr<workgroup, bf16>
  %x = loom.load(%p) : i8
  %square = loom.mul(%x, %x) : i8
  %float = loom.convert(%square) : bf16
  loom.store(%q, %float)
  %again = loom.load(%q) : bf16
  %halves = loom.bitcast(%again) : vec2<i8>
  %r = loom.extract<1>(%halves) : i8
  loom.store(%p, %r)
  loom.return
}

// CHECK-LABEL: name = keeps_f32
// CHECK-NOT:   loom.bitcast
loom.func<name = keeps_f32, workgroup_size = [1, 1, 1]> {
  %x = loom.constant<0.5> : f32
  %r = loom.sqrt(%x) : f32
  loom.return
}
