// RUN: loomc-opt -p remove-barriers %s | filecheck %s

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<u32>, read>
%y = loom.global<name = y, group = 0, binding = 1> : ptr<storage, array<u32>>
%flag = loom.global<name = flag, group = 0, binding = 2> : ptr<storage, u32>
%tile = loom.global<name = tile> : ptr<workgroup, array<u32, 2>>

// CHECK-LABEL: name = one_of_three_orders_something
// CHECK-NOT:   loom.barrier
// CHECK:       loom.store
// CHECK-NEXT:  loom.barrier
// CHECK-NOT:   loom.barrier
loom.func<name = one_of_three_orders_something, workgroup_size = [2, 1, 1]>(%y) {
  %zero = loom.constant<0> : u32
  %i = loom.builtin<local_invocation_index> : u32
  %own = loom.access(%tile, %i) : ptr<workgroup, u32>
  %first = loom.access(%tile, %zero) : ptr<workgroup, u32>
  loom.barrier<[workgroup]>
  loom.store(%own, %i)
  loom.barrier<[workgroup]>
  %v = loom.load(%first) : u32
  loom.barrier<[workgroup]>
  %to = loom.access(%y, %i) : ptr<storage, u32>
  loom.store(%to, %v)
  loom.return
}

// CHECK-LABEL: name = the_next_iteration_counts
// CHECK-COUNT-2: loom.barrier
loom.func<name = the_next_iteration_counts, workgroup_size = [2, 1, 1]>(%y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %i = loom.builtin<local_invocation_index> : u32
  %own = loom.access(%tile, %i) : ptr<workgroup, u32>
  %first = loom.access(%tile, %zero) : ptr<workgroup, u32>
  %r = loom.loop(%zero) : u32 (%k: u32) {
    loom.store(%own, %k)
    loom.barrier<[workgroup]>
    %v = loom.load(%first) : u32
    loom.barrier<[workgroup]>
    %done = loom.eq(%k, %one) : bool
    loom.if(%done) { loom.break(%v) } { loom.yield }
    loom.continue(%one)
  }
  %to = loom.access(%y, %i) : ptr<storage, u32>
  loom.store(%to, %r)
  loom.return
}

// CHECK-LABEL: name = two_buffers,
// CHECK:       loom.barrier
loom.func<name = two_buffers, workgroup_size = [2, 1, 1]>(%x, %y) {
  %i = loom.builtin<local_invocation_index> : u32
  %from = loom.access(%x, %i) : ptr<storage, u32, read>
  %v = loom.load(%from) : u32
  loom.barrier<[storage]>
  %to = loom.access(%y, %i) : ptr<storage, u32>
  loom.store(%to, %v)
  loom.return
}

// CHECK-LABEL: name = two_buffers_that_are_distinct,
// CHECK-NOT:   loom.barrier
loom.func<name = two_buffers_that_are_distinct, workgroup_size = [2, 1, 1], noalias>(%x, %y) {
  %i = loom.builtin<local_invocation_index> : u32
  %from = loom.access(%x, %i) : ptr<storage, u32, read>
  %v = loom.load(%from) : u32
  loom.barrier<[storage]>
  %to = loom.access(%y, %i) : ptr<storage, u32>
  loom.store(%to, %v)
  loom.return
}

// CHECK-LABEL: name = an_atomic_may_tell_another_workgroup
// CHECK:       loom.barrier
loom.func<name = an_atomic_may_tell_another_workgroup, workgroup_size = [2, 1, 1], noalias>(%y, %flag) {
  %one = loom.constant<1> : u32
  %i = loom.builtin<local_invocation_index> : u32
  %to = loom.access(%y, %i) : ptr<storage, u32>
  loom.store(%to, %i)
  loom.barrier<[storage]>
  loom.atomic<store>(%flag, %one)
  loom.return
}
