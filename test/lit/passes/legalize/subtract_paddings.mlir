// RUN: loomc-opt -p subtract-paddings < %s | filecheck %s
// RUN: loomc-opt -p 'subtract-paddings{f16=false}' %s | filecheck %s --check-prefix KEPT

%halves = loom.global<name = halves, group = 0, binding = 0> : ptr<storage, array<f16>>
%words = loom.global<name = words, group = 0, binding = 1> : ptr<storage, array<u32>>

// CHECK:       [[PADDING:%.*]] = loom.override<padding_0_0>
// CHECK:       loom.length(%halves)
// CHECK:       loom.sub
// CHECK-NOT:   loom.override
// KEPT-NOT:    loom.override
loom.func<name = counts, workgroup_size = [1, 1, 1]>(%halves, %words) {
  %zero = loom.constant<0> : u32
  %count = loom.length(%halves) : u32
  %whole = loom.length(%words) : u32
  %sum = loom.add(%count, %whole) : u32
  %p = loom.access(%words, %zero) : ptr<storage, u32>
  loom.store(%p, %sum)
  loom.return
}
