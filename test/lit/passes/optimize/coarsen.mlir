// RUN: loomc-opt -p coarsen{strided=2,1,1} %s | filecheck %s
// RUN: loomc-opt -p coarsen{adjacent=4,1,1} %s | filecheck %s --check-prefix ADJACENT
// RUN: loomc-opt -p coarsen{rounds=2} %s | filecheck %s --check-prefix ROUNDS

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<u32>, read>
%y = loom.global<name = y, group = 0, binding = 1> : ptr<storage, array<u32>>
%tile = loom.global<name = tile> : ptr<workgroup, array<u32, 2>>

// The new grid is rounded up, so each iteration tests whether the old one had its invocation.
// CHECK-LABEL:    name = independent
// CHECK-SAME:     grid = [2, 1, 1]
// CHECK:          loom.loop<nounroll, parallel = 2>
// CHECK:          loom.lt
// CHECK:          loom.if
// CHECK:          loom.store
// ADJACENT-LABEL: name = independent
// ADJACENT-SAME:  grid = [1, 1, 1]
// ADJACENT:       loom.loop<nounroll, parallel = 4>
// ROUNDS-LABEL:   name = independent
// ROUNDS-SAME:    grid = [2, 1, 1]
// ROUNDS:         loom.loop<nounroll>(
loom.func<name = independent, workgroup_size = [2, 1, 1], grid = [3, 1, 1]>(%x, %y) {
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %i = loom.extract<0>(%id) : u32
  %from = loom.access(%x, %i) : ptr<storage, u32, read>
  %v = loom.load(%from) : u32
  %to = loom.access(%y, %i) : ptr<storage, u32>
  loom.store(%to, %v)
  loom.return
}

// CHECK-LABEL:    name = cooperating
// CHECK:          loom.loop<nounroll, parallel = 2>
// CHECK-COUNT-2:  loom.barrier
// CHECK:          loom.continue
// ADJACENT-LABEL: name = cooperating
// ADJACENT-SAME:  grid = [3, 1, 1]
// ADJACENT-NOT:   loom.loop
// ADJACENT:       loom.return
loom.func<name = cooperating, workgroup_size = [2, 1, 1], grid = [3, 1, 1]>(%x, %y) {
  %zero = loom.constant<0> : u32
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %i = loom.extract<0>(%id) : u32
  %lane = loom.builtin<local_invocation_index> : u32
  %from = loom.access(%x, %i) : ptr<storage, u32, read>
  %v = loom.load(%from) : u32
  %own = loom.access(%tile, %lane) : ptr<workgroup, u32>
  loom.store(%own, %v)
  loom.barrier<[workgroup]>
  %first = loom.access(%tile, %zero) : ptr<workgroup, u32>
  %shared = loom.load(%first) : u32
  %to = loom.access(%y, %i) : ptr<storage, u32>
  loom.store(%to, %shared)
  loom.return
}

// CHECK-LABEL:    name = an_unknown_grid_keeps_a_version_for_small_ones
// CHECK:          loom.builtin<num_workgroups>
// CHECK:          loom.loop<nounroll, parallel = 2>
// CHECK-COUNT-2:  loom.store
// ADJACENT-LABEL: name = an_unknown_grid_keeps_a_version_for_small_ones
// ADJACENT-NOT:   loom.loop
loom.func<name = an_unknown_grid_keeps_a_version_for_small_ones, workgroup_size = [2, 1, 1]>(%y) {
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %i = loom.extract<0>(%id) : u32
  %to = loom.access(%y, %i) : ptr<storage, u32>
  loom.store(%to, %i)
  loom.return
}

// CHECK-LABEL: name = not_with_subgroups
// CHECK-SAME:  grid = [3, 1, 1]
// CHECK-NOT:   loom.loop
loom.func<name = not_with_subgroups, workgroup_size = [2, 1, 1], grid = [3, 1, 1]>(%y) {
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %i = loom.extract<0>(%id) : u32
  %most = loom.subgroup<max, off>(%i) : u32
  %to = loom.access(%y, %i) : ptr<storage, u32>
  loom.store(%to, %most)
  loom.return
}

// CHECK-LABEL: name = not_if_it_may_wait_for_an_atomic
// CHECK-SAME:  grid = [3, 1, 1]
// CHECK-NOT:   loom.loop
loom.func<name = not_if_it_may_wait_for_an_atomic, workgroup_size = [2, 1, 1], grid = [3, 1, 1]>(%y) {
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %i = loom.extract<0>(%id) : u32
  %to = loom.access(%y, %i) : ptr<storage, u32>
  %old = loom.atomic<add>(%to, %i) : u32
  loom.store(%to, %old)
  loom.return
}
