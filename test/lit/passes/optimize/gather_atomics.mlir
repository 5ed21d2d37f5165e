// RUN: loomc-opt -p gather-atomics %s | filecheck %s
// RUN: loomc-opt -p 'gather-atomics{rounds=4}' %s | filecheck %s --check-prefix ROUNDS

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<u32>, read>
%y = loom.global<name = y, group = 0, binding = 1> : ptr<storage, array<u32>>
%total = loom.global<name = total, group = 0, binding = 2> : ptr<storage, u32>

// A buffer that turns out too long is updated directly.
// CHECK:       [[MINE:%\w+]] = loom.global<name = y> : ptr<workgroup, array<u32, 1024>>
// CHECK-LABEL: name = a_histogram
// CHECK:       loom.atomic<store>
// CHECK:       loom.barrier
// CHECK:       loom.access([[MINE]], %v)
// CHECK-NEXT:  loom.atomic<add>
// CHECK:       } {
// CHECK-NEXT:  loom.atomic<add>(%bin,
// CHECK:       loom.barrier
// CHECK:       loom.atomic<load>
// CHECK:       loom.atomic<add>
// ROUNDS-LABEL: name = a_histogram
// ROUNDS:       loom.barrier
// ROUNDS:       num_workgroups
// ROUNDS:       loom.loop<nounroll
// ROUNDS:       loom.barrier
loom.func<name = a_histogram, workgroup_size = [8, 1, 1]>(%x, %y) {
  %i = loom.builtin<local_invocation_index> : u32
  %from = loom.access(%x, %i) : ptr<storage, u32, read>
  %v = loom.load(%from) : u32
  %bin = loom.access(%y, %v) : ptr<storage, u32>
  %old = loom.atomic<add>(%bin, %i) : u32
  loom.return
}

// CHECK-LABEL: name = differences_are_added
// CHECK:       loom.atomic<sub>
// CHECK:       loom.atomic<add>(%total,
loom.func<name = differences_are_added, workgroup_size = [8, 1, 1]>(%total) {
  %i = loom.builtin<local_invocation_index> : u32
  %old = loom.atomic<sub>(%total, %i) : u32
  loom.return
}

// CHECK-LABEL: name = not_if_the_result_is_used
// CHECK-NOT:   loom.barrier
loom.func<name = not_if_the_result_is_used, workgroup_size = [8, 1, 1], noalias>(%y, %total) {
  %i = loom.builtin<local_invocation_index> : u32
  %old = loom.atomic<add>(%total, %i) : u32
  %to = loom.access(%y, %i) : ptr<storage, u32>
  loom.store(%to, %old)
  loom.return
}

// CHECK-LABEL: name = not_with_two_kinds
// CHECK-NOT:   loom.barrier
loom.func<name = not_with_two_kinds, workgroup_size = [8, 1, 1], noalias>(%total) {
  %i = loom.builtin<local_invocation_index> : u32
  %old = loom.atomic<add>(%total, %i) : u32
  %older = loom.atomic<xor>(%total, %i) : u32
  loom.return
}

// CHECK-LABEL: name = not_before_a_load_that_may_see_it
// CHECK-NOT:   loom.barrier
loom.func<name = not_before_a_load_that_may_see_it, workgroup_size = [8, 1, 1]>(%x, %total) {
  %i = loom.builtin<local_invocation_index> : u32
  %old = loom.atomic<add>(%total, %i) : u32
  %from = loom.access(%x, %i) : ptr<storage, u32, read>
  %v = loom.load(%from) : u32
  %older = loom.atomic<add>(%total, %v) : u32
  loom.return
}
