// RUN: loomc-opt -p assume-noalias %s | filecheck %s

%a = loom.global<name = a, group = 0, binding = 0> : ptr<storage, array<u32>, read>
%out = loom.global<name = out, group = 0, binding = 1> : ptr<storage, array<u32>>

// CHECK-LABEL: name = copy
// CHECK-SAME:  noalias
loom.func<name = copy, workgroup_size = [1, 1, 1]>(%a, %out) {
  %lane = loom.builtin<local_invocation_index> : u32
  %0 = loom.access(%out, %lane) : ptr<storage, u32>
  %1 = loom.access(%a, %lane) : ptr<storage, u32, read>
  %2 = loom.load(%1) : u32
  loom.store(%0, %2)
  loom.return
}

// CHECK-LABEL: name = helper
// CHECK-NOT:   noalias
loom.func<name = helper> {
  loom.return
}
