// RUN: loomc-opt -p fold-grid %s | filecheck %s

%out = loom.global<name = out, group = 0, binding = 0> : ptr<storage, vec3<u32>>

// CHECK-LABEL: name = helper
// CHECK-NOT:   loom.if
// CHECK:       struct<"loomc.Launch", 4, 4, {groups: u32 at 0}>
loom.func<name = helper>() {
  loom.return
}

// CHECK-LABEL: name = numbers
// CHECK:       loom.builtin<workgroup_id>
// CHECK:       loom.builtin<num_workgroups>
// CHECK:       loom.if
// CHECK-NEXT:  loom.return
// CHECK:       loom.builtin<local_invocation_id>
// CHECK-NOT:   loom.builtin
// CHECK:       loom.store
loom.func<name = numbers, workgroup_size = [8, 1, 1]>(%out) {
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %groups = loom.builtin<num_workgroups> : vec3<u32>
  %both = loom.add(%id, %groups) : vec3<u32>
  loom.store(%out, %both)
  loom.return
}
