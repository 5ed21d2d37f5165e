// RUN: loomc-opt -p add-loop-exits %s | filecheck %s

%out = loom.global<name = out, group = 0, binding = 0> : ptr<storage, u32>
%given = loom.global<name = given, group = 0, binding = 1> : ptr<uniform, u32>

// CHECK-LABEL: name = left_apart
// CHECK:       num_workgroups
// CHECK-NEXT:  loom.extract<1>
// CHECK:       loom.loop
// CHECK:       loom.break
// CHECK:       loom.load
loom.func<name = left_apart, workgroup_size = [4, 1, 1]>(%out) {
  %zero = loom.constant<0> : u32
  %found = loom.loop : u32 {
    %value = loom.load(%out) : u32
    %done = loom.le(%zero, %value) : bool
    loom.if(%done) {
      loom.break(%value)
    } {
      loom.yield
    }
    loom.continue
  }
  loom.store(%out, %found)
  loom.return
}

// CHECK-LABEL: name = left_together
// CHECK-NOT:   num_workgroups
loom.func<name = left_together, workgroup_size = [4, 1, 1]>(%out, %given) {
  %found = loom.loop : u32 {
    %value = loom.load(%given) : u32
    loom.break(%value)
  }
  loom.store(%out, %found)
  loom.return
}
