// RUN: loomc-opt -p 'differentiate{axes=0},simplify,dce' %s | filecheck %s
// RUN: loomc-opt -p 'differentiate{measure=true}' %s | filecheck %s --check-prefix MEASURE

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<f32>, read>
%y = loom.global<name = y, group = 0, binding = 1> : ptr<storage, array<f32>>

// Each invocation owns its elements, so nothing is atomic, and y itself is not written again.
// CHECK-LABEL: name = square
// CHECK-NOT:   loom.atomic
// CHECK:       loom.mul
// CHECK-NOT:   loom.atomic
// MEASURE-LABEL: name = square
// MEASURE-NOT:   loom.mul
loom.func<name = square, workgroup_size = [8, 1, 1]>(%x, %y) {
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %i = loom.extract<0>(%id) : u32
  %p = loom.access(%x, %i) : ptr<storage, f32, read>
  %v = loom.load(%p) : f32
  %w = loom.mul(%v, %v) : f32
  %q = loom.access(%y, %i) : ptr<storage, f32>
  loom.store(%q, %w)
  loom.return
}

// Two invocations read each element.
// CHECK-LABEL: name = halves
// CHECK-NOT:   loom.atomic<exchange>
// CHECK:       loom.atomic<add>
// MEASURE-LABEL: name = halves
loom.func<name = halves, workgroup_size = [8, 1, 1]>(%x, %y) {
  %one = loom.constant<1> : u32
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %i = loom.extract<0>(%id) : u32
  %j = loom.shr(%i, %one) : u32
  %p = loom.access(%x, %j) : ptr<storage, f32, read>
  %v = loom.load(%p) : f32
  %q = loom.access(%y, %i) : ptr<storage, f32>
  loom.store(%q, %v)
  loom.return
}

// The forward loop pushes each operand of the sine, and the reverse one pops it.
// CHECK-LABEL: name = repeated
// CHECK:       loom.loop
// CHECK:       loom.sin
// CHECK:       loom.bitcast({{.*}}) : u32
// CHECK:       loom.loop
// CHECK:       loom.bitcast({{.*}}) : f32
// CHECK:       loom.cos
// MEASURE-LABEL: name = repeated
// MEASURE-NOT:   loom.sin
// MEASURE:       loom.atomic<max>
loom.func<name = repeated, workgroup_size = [8, 1, 1]>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %i = loom.extract<0>(%id) : u32
  %p = loom.access(%x, %i) : ptr<storage, f32, read>
  %v = loom.load(%p) : f32
  %last = loom.loop(%zero, %v) : f32 (%k: u32, %state: f32) {
    %done = loom.le(%i, %k) : bool
    loom.if(%done) {
      loom.break(%state)
    } {
      loom.yield
    }
    %next = loom.sin(%state) : f32
    %following = loom.add(%k, %one) : u32
    loom.continue(%following, %next)
  }
  %q = loom.access(%y, %i) : ptr<storage, f32>
  loom.store(%q, %last)
  loom.return
}
