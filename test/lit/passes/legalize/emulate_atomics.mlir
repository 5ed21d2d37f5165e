// RUN: loomc-opt -p emulate-atomics{workgroup=false} %s | filecheck %s
// RUN: loomc-opt -p emulate-atomics %s | filecheck %s --check-prefix=BOTH

%out = loom.global<name = out, group = 0, binding = 0> : ptr<storage, array<f32>>
%total = loom.global<name = total> : ptr<workgroup, atomic<f32>>

// CHECK:     [[WORDS:%\w+]] = loom.global<name = out, group = 0, binding = 0> : ptr<storage, array<u32>>
// CHECK:     loom.func<name = add, {{.*}}>([[WORDS]])
// CHECK:     loom.atomic<sub>(%total,
// CHECK:     loom.loop
// CHECK:     loom.atomic<compare_exchange>
// BOTH:      ptr<workgroup, atomic<u32>>
// BOTH-NOT:  loom.atomic<{{.*}}) : f32
loom.func<name = add, workgroup_size = [4, 1, 1]>(%out) {
  %zero = loom.constant<0> : u32
  %half = loom.constant<0.5> : f32
  %old = loom.atomic<sub>(%total, %half) : f32
  loom.barrier<[workgroup]>
  %sum = loom.atomic<load>(%total) : f32
  %p = loom.access(%out, %zero) : ptr<storage, f32>
  %was = loom.atomic<add>(%p, %sum) : f32
  loom.return
}
