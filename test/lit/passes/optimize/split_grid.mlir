// RUN: loomc-opt -p split-grid %s | filecheck %s

%y = loom.global<name = y, group = 0, binding = 0, length = 1024> : ptr<storage, array<u32>>

// CHECK-LABEL: name = an_edge_at_the_start
// CHECK:       [[INSIDE:%\w+]] = loom.le(%one,
// CHECK-NEXT:  loom.if([[INSIDE]])
// CHECK-COUNT-2: loom.store
loom.func<name = an_edge_at_the_start, workgroup_size = [64, 1, 1], grid = [16, 1, 1]>(%y) {
  %one = loom.constant<1> : u32
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %i = loom.extract<0>(%id) : u32
  %clamped = loom.max(%i, %one) : u32
  %to = loom.access(%y, %i) : ptr<storage, u32>
  loom.store(%to, %clamped)
  loom.return
}

// CHECK-LABEL: name = idle_invocations_at_the_end
// CHECK:       [[LAST:%\w+]] = loom.constant<999>
// CHECK:       [[LIVE:%\w+]] = loom.le({{%\w+}}, [[LAST]])
// CHECK-NEXT:  loom.if([[LIVE]])
// CHECK:       loom.store
// CHECK-NOT:   loom.store
loom.func<name = idle_invocations_at_the_end, workgroup_size = [64, 1, 1], grid = [16, 1, 1]>(%y) {
  %n = loom.constant<1000> : u32
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %i = loom.extract<0>(%id) : u32
  %has_work = loom.lt(%i, %n) : bool
  %to = loom.access(%y, %i) : ptr<storage, u32>
  loom.if(%has_work) { loom.store(%to, %i) loom.yield } { loom.yield }
  loom.return
}

// CHECK-LABEL: name = not_if_most_subgroups_lie_across_an_edge
// CHECK-NOT:   loom.if
loom.func<name = not_if_most_subgroups_lie_across_an_edge, workgroup_size = [64, 1, 1], grid = [1, 1, 1]>(%y) {
  %one = loom.constant<1> : u32
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %i = loom.extract<0>(%id) : u32
  %clamped = loom.max(%i, %one) : u32
  %to = loom.access(%y, %i) : ptr<storage, u32>
  loom.store(%to, %clamped)
  loom.return
}

// CHECK-LABEL: name = not_within_a_workgroup_that_has_barriers
// CHECK-NOT:   loom.if
loom.func<name = not_within_a_workgroup_that_has_barriers, workgroup_size = [1024, 1, 1], grid = [1, 1, 1]>(%y) {
  %one = loom.constant<1> : u32
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %i = loom.extract<0>(%id) : u32
  %clamped = loom.max(%i, %one) : u32
  loom.barrier<[storage]>
  %to = loom.access(%y, %i) : ptr<storage, u32>
  loom.store(%to, %clamped)
  loom.return
}

// CHECK-LABEL: name = not_without_a_grid
// CHECK-NOT:   loom.if
loom.func<name = not_without_a_grid, workgroup_size = [64, 1, 1]>(%y) {
  %one = loom.constant<1> : u32
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %i = loom.extract<0>(%id) : u32
  %clamped = loom.max(%i, %one) : u32
  %to = loom.access(%y, %i) : ptr<storage, u32>
  loom.store(%to, %clamped)
  loom.return
}
