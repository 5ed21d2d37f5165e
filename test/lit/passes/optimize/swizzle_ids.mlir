// RUN: loomc-opt -p swizzle-ids %s | filecheck %s

%y = loom.global<name = y, group = 0, binding = 0> : ptr<storage, array<u32>>

// Neighbours on y store side by side, so a subgroup runs along y.
// CHECK-LABEL: name = along_y
// CHECK:       local_invocation_index
// CHECK:       num_workgroups
// CHECK:       loom.store
loom.func<name = along_y, workgroup_size = [8, 4, 1]>(%y) {
  %pitch = loom.constant<16> : u32
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %row = loom.extract<0>(%id) : u32
  %column = loom.extract<1>(%id) : u32
  %above = loom.mul(%row, %pitch) : u32
  %at = loom.add(%above, %column) : u32
  %to = loom.access(%y, %at) : ptr<storage, u32>
  loom.store(%to, %at)
  loom.return
}

// CHECK-LABEL: name = not_when_rows_are_wide_enough
// CHECK-NOT:   local_invocation_index
loom.func<name = not_when_rows_are_wide_enough, workgroup_size = [16, 2, 1]>(%y) {
  %pitch = loom.constant<64> : u32
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %column = loom.extract<0>(%id) : u32
  %row = loom.extract<1>(%id) : u32
  %above = loom.mul(%row, %pitch) : u32
  %at = loom.add(%above, %column) : u32
  %to = loom.access(%y, %at) : ptr<storage, u32>
  loom.store(%to, %at)
  loom.return
}
