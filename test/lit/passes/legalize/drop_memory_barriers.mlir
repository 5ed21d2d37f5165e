// RUN: loomc-opt -p drop-memory-barriers %s | filecheck %s

%out = loom.global<name = out, group = 0, binding = 0> : ptr<storage, u32>

// CHECK:       loom.store
// CHECK-NEXT:  loom.barrier
// CHECK-NEXT:  loom.return
loom.func<name = keeps_a_control_barrier, workgroup_size = [1, 1, 1]>(%out) {
  %one = loom.constant<1> : u32
  loom.store(%out, %one)
  loom.memory_barrier<[storage], scope = device>
  loom.barrier<[storage]>
  loom.return
}
