// RUN: loomc-opt -p lower-fences %s | filecheck %s

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, f32, read>
%y = loom.global<name = y, group = 0, binding = 1> : ptr<storage, f32>

// CHECK-LABEL: name = a_constant_is_hidden
// CHECK:       loom.builtin<num_workgroups>
// CHECK:       loom.xor
// CHECK-NEXT:  [[C:%\w+]] = loom.bitcast
// CHECK-NEXT:  loom.sin([[C]])
loom.func<name = a_constant_is_hidden, workgroup_size = [1, 1, 1]>(%y) {
  %half = loom.constant<0.5> : f32
  %c = loom.arithmetic_fence(%half) : f32
  %r = loom.sin(%c) : f32
  loom.store(%y, %r)
  loom.return
}

// CHECK-LABEL: name = memory_needs_no_fence_but_an_id_does
// CHECK:       loom.xor
// CHECK-NEXT:  [[ID:%\w+]] = loom.bitcast
// CHECK-NEXT:  loom.add(%loaded, [[ID]])
loom.func<name = memory_needs_no_fence_but_an_id_does, workgroup_size = [1, 1, 1]>(%x, %y) {
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %i = loom.extract<0>(%id) : u32
  %loaded = loom.load(%x) : f32
  %float = loom.convert(%i) : f32
  %a = loom.arithmetic_fence(%loaded) : f32
  %b = loom.arithmetic_fence(%float) : f32
  %r = loom.add(%a, %b) : f32
  loom.store(%y, %r)
  loom.return
}

// CHECK-LABEL: name = a_driver_may_unroll_a_loop
// CHECK:       loom.loop
// CHECK:       loom.xor
loom.func<name = a_driver_may_unroll_a_loop, workgroup_size = [1, 1, 1]>(%y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  loom.loop(%zero) (%k: u32) {
    %float = loom.convert(%k) : f32
    %c = loom.arithmetic_fence(%float) : f32
    %r = loom.sin(%c) : f32
    loom.store(%y, %r)
    %done = loom.eq(%k, %one) : bool
    loom.if(%done) { loom.break } { loom.yield }
    %next = loom.add(%k, %one) : u32
    loom.continue(%next)
  }
  loom.return
}
