// RUN: loomc-opt -p zero-workgroup %s | filecheck %s

%out = loom.global<name = out, group = 0, binding = 0> : ptr<storage, u32>
%tile = loom.global<name = tile> : ptr<workgroup, array<u32, 8>>
%total = loom.global<name = total> : ptr<workgroup, atomic<u32>>

// CHECK-LABEL: name = one_element_each
// CHECK:       [[LANE:%\w+]] = loom.builtin<local_invocation_index>
// CHECK-NEXT:  loom.access(%tile, [[LANE]])
// CHECK-NEXT:  loom.store
// CHECK-NEXT:  loom.barrier<[workgroup]>
// CHECK-NEXT:  loom.load(%tile)
loom.func<name = one_element_each, workgroup_size = [4, 2, 1]> {
  %all = loom.load(%tile) : array<u32, 8>
  loom.return
}

// CHECK-LABEL: name = several_elements_each
// CHECK:       loom.loop
// CHECK:       loom.store
// CHECK:       loom.barrier
loom.func<name = several_elements_each, workgroup_size = [3, 1, 1]> {
  %all = loom.load(%tile) : array<u32, 8>
  loom.return
}

// CHECK-LABEL: name = fewer_elements_than_invocations
// CHECK:       loom.if
// CHECK-NEXT:  loom.atomic<store>(%total,
// CHECK:       loom.barrier
loom.func<name = fewer_elements_than_invocations, workgroup_size = [8, 1, 1]>(%out) {
  %i = loom.builtin<local_invocation_index> : u32
  %old = loom.atomic<add>(%total, %i) : u32
  loom.store(%out, %old)
  loom.return
}

// CHECK-LABEL: name = half_written_first
// CHECK-COUNT-2: loom.barrier
loom.func<name = half_written_first, workgroup_size = [4, 1, 1]> {
  %i = loom.builtin<local_invocation_index> : u32
  %p = loom.access(%tile, %i) : ptr<workgroup, u32>
  loom.store(%p, %i)
  loom.barrier<[workgroup]>
  %all = loom.load(%tile) : array<u32, 8>
  loom.return
}

// CHECK-LABEL: name = written_without_a_barrier
// CHECK:       loom.barrier
loom.func<name = written_without_a_barrier, workgroup_size = [8, 1, 1]> {
  %i = loom.builtin<local_invocation_index> : u32
  %p = loom.access(%tile, %i) : ptr<workgroup, u32>
  loom.store(%p, %i)
  %all = loom.load(%tile) : array<u32, 8>
  loom.return
}

// CHECK-LABEL: name = all_written_first
// CHECK:       loom.store
// CHECK-NOT:   loom.store
loom.func<name = all_written_first, workgroup_size = [8, 1, 1]> {
  %i = loom.builtin<local_invocation_index> : u32
  %p = loom.access(%tile, %i) : ptr<workgroup, u32>
  loom.store(%p, %i)
  loom.barrier<[workgroup]>
  %all = loom.load(%tile) : array<u32, 8>
  loom.return
}
