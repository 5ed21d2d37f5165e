// RUN: loomc-opt %s | filecheck %s
// RUN: loomc-opt --generic %s | loomc-opt - | filecheck %s

// CHECK:      %io = loom.global<name = io, group = 0, binding = 0> : ptr<storage, array<u32>>
%io = loom.global<name = io, group = 0, binding = 0> : ptr<storage, array<u32>>

// CHECK:      loom.func<name = memory, workgroup_size = [8, 4, 2], export = main>(%io) {
// CHECK-NEXT:   %id = loom.builtin<global_invocation_id> : vec3<u32>
// CHECK-NEXT:   %i = loom.extract<0>(%id) : u32
// CHECK-NEXT:   %n = loom.length(%io) : u32
// CHECK-NEXT:   %pair = loom.construct(%i, %n) : vec2<u32>
// CHECK-NEXT:   %v = loom.var(%pair) : ptr<function, vec2<u32>>
// CHECK-NEXT:   %p = loom.access(%io, %i) : ptr<storage, u32>
// CHECK-NEXT:   %held = loom.load(%p) : u32
// CHECK-NEXT:   %old = loom.atomic<compare_exchange, ordered>(%p, %held, %n) : u32
// CHECK-NEXT:   loom.barrier<[workgroup, storage]>
// CHECK-NEXT:   loom.memory_barrier<[storage], scope = device>
// CHECK-NEXT:   %first = loom.subgroup<elect> : bool
// CHECK-NEXT:   %same = loom.uniform(%old) : u32
// CHECK-NEXT:   %signed = loom.convert(%i) : i32
// CHECK-NEXT:   %at = loom.wrap_index(%signed, %n) : u32
// CHECK-NEXT:   loom.require<IndexError, "out of range">(%first)
// CHECK-NEXT:   loom.report<"{} elements", holds = [u32]>(%id, %n)
// CHECK-NEXT:   loom.subscript<io, 1>(%signed, %n)
// CHECK-NEXT:   loom.schedule_marker<begin>
// CHECK-NEXT:   loom.schedule_marker<end>
// CHECK-NEXT:   %called = loom.call<control>(%first, %same) : u32
// CHECK-NEXT:   loom.store(%p, %called)
// CHECK-NEXT:   loom.return
// CHECK-NEXT: }
loom.func<name = memory, workgroup_size = [8, 4, 2], export = main>(%io) {
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %i = loom.extract<0>(%id) : u32
  %n = loom.length(%io) : u32
  %pair = loom.construct(%i, %n) : vec2<u32>
  %v = loom.var(%pair) : ptr<function, vec2<u32>>
  %p = loom.access(%io, %i) : ptr<storage, u32>
  %held = loom.load(%p) : u32
  %old = loom.atomic<compare_exchange, ordered>(%p, %held, %n) : u32
  loom.barrier<[workgroup, storage]>
  loom.memory_barrier<[storage], scope = device>
  %first = loom.subgroup<elect> : bool
  %same = loom.uniform(%old) : u32
  %signed = loom.convert(%i) : i32
  %at = loom.wrap_index(%signed, %n) : u32
  loom.require<IndexError, "out of range">(%first)
  loom.report<"{} elements", holds = [u32]>(%id, %n)
  loom.subscript<io, 1>(%signed, %n)
  loom.schedule_marker<begin>
  loom.schedule_marker<end>
  %called = loom.call<control>(%first, %same) : u32
  loom.store(%p, %called)
  loom.return
}

// CHECK:      loom.func<name = control, returns = :u32> (%c: bool, %x: u32) {
// CHECK-NEXT:   %r = loom.loop(%x) : u32 (%k: u32) {
// CHECK-NEXT:     loom.if(%c) {
// CHECK-NEXT:       loom.break(%k)
// CHECK-NEXT:     } {
// CHECK-NEXT:       loom.yield
// CHECK-NEXT:     }
// CHECK-NEXT:     loom.continue(%c)
// CHECK-NEXT:   } (%flag: bool) {
// CHECK-NEXT:     loom.next(%x)
// CHECK-NEXT:   }
// CHECK-NEXT:   loom.switch<[[1, 2]]>(%r) {
// CHECK-NEXT:     loom.return(%r)
// CHECK-NEXT:   } {
// CHECK-NEXT:     loom.return(%x)
// CHECK-NEXT:   }
// CHECK-NEXT:   loom.unreachable
// CHECK-NEXT: }
loom.func<name = control, returns = :u32> (%c: bool, %x: u32) {
  %r = loom.loop(%x) : u32 (%k: u32) {
    loom.if(%c) {
      loom.break(%k)
    } {
      loom.yield
    }
    loom.continue(%c)
  } (%flag: bool) {
    loom.next(%x)
  }
  loom.switch<[[1, 2]]>(%r) {
    loom.return(%r)
  } {
    loom.return(%x)
  }
  loom.unreachable
}

// CHECK:      loom.func<name = fenced, returns = :f32> (%f: f32) {
// CHECK-NEXT:   %kept = loom.arithmetic_fence(%f) : f32
loom.func<name = fenced, returns = :f32> (%f: f32) {
  %kept = loom.arithmetic_fence(%f) : f32
  loom.return(%kept)
}

// CHECK: %gain = loom.override<gain> : f32
loom.func<name = overridden, returns = :f32> {
  %gain = loom.override<gain> : f32
  loom.return(%gain)
}
