// RUN: loomc-opt -p add-loop-exits %s | filecheck %s

%out = loom.global<name = out, group = 0, binding = 0> : ptr<storage, u32>

// CHECK:       name = with_a_loop
// CHECK:       num_workgroups
// CHECK:       loom.loop
// CHECK:       loom.break
// CHECK:       loom.load
loom.func<name = with_a_loop, workgroup_size = [1, 1, 1]>(%out) {
  %found = loom.loop : u32 {
    %value = loom.load(%out) : u32
    %changed = loom.not(%value) : u32
    loom.break(%changed)
  }
  loom.store(%out, %found)
  loom.return
}

// CHECK:       name = without
// CHECK-NEXT:  loom.return
loom.func<name = without, workgroup_size = [1, 1, 1]>(%out) {
  loom.return
}
