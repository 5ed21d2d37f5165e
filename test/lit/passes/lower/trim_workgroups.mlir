// RUN: loomc-opt -p trim-workgroups %s | filecheck %s

%out = loom.global<name = out, group = 0, binding = 0> : ptr<storage, u32>

// CHECK:       struct<"loomc.Launch", 8, 4, {last_x: u32 at 0, last_z: u32 at 4}>
// CHECK-LABEL: name = independent
// CHECK:       loom.builtin<global_invocation_id>
// CHECK:       loom.if
// CHECK-NEXT:  loom.return
// CHECK:       loom.store
loom.func<name = independent, workgroup_size = [8, 1, 2], trimmable>(%out) {
  %seven = loom.constant<7> : u32
  loom.store(%out, %seven)
  loom.return
}

// CHECK-LABEL: name = with_a_barrier
// CHECK-NOT:   loom.if
loom.func<name = with_a_barrier, workgroup_size = [8, 1, 1], trimmable>(%out) {
  loom.barrier<[storage]>
  loom.return
}

// CHECK-LABEL: name = strides_by_the_grid
// CHECK-NOT:   loom.if
loom.func<name = strides_by_the_grid, workgroup_size = [8, 1, 1], trimmable>(%out) {
  %groups = loom.builtin<num_workgroups> : vec3<u32>
  %x = loom.extract<0>(%groups) : u32
  loom.store(%out, %x)
  loom.return
}

// CHECK-LABEL: name = from_wgsl
// CHECK-NOT:   loom.if
loom.func<name = from_wgsl, workgroup_size = [8, 1, 1]>(%out) {
  loom.return
}
