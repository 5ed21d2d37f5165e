// RUN: loomc-opt -p coarsen-streams %s | filecheck %s

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<f32>, read>
%y = loom.global<name = y, group = 0, binding = 1> : ptr<storage, array<f32>>

// The fifth store is for a small grid.
// CHECK-LABEL:   name = a_copy
// CHECK:         num_workgroups
// CHECK-COUNT-4: loom.load
// CHECK-COUNT-5: loom.store
loom.func<name = a_copy, workgroup_size = [16, 1, 1], noalias>(%x, %y) {
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %i = loom.extract<0>(%id) : u32
  %from = loom.access(%x, %i) : ptr<storage, f32, read>
  %v = loom.load(%from) : f32
  %to = loom.access(%y, %i) : ptr<storage, f32>
  loom.store(%to, %v)
  loom.return
}

// CHECK-LABEL: name = not_with_a_costly_function
// CHECK-NOT:   num_workgroups
loom.func<name = not_with_a_costly_function, workgroup_size = [16, 1, 1], noalias>(%x, %y) {
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %i = loom.extract<0>(%id) : u32
  %from = loom.access(%x, %i) : ptr<storage, f32, read>
  %v = loom.load(%from) : f32
  %sine = loom.sin(%v) : f32
  %to = loom.access(%y, %i) : ptr<storage, f32>
  loom.store(%to, %sine)
  loom.return
}
