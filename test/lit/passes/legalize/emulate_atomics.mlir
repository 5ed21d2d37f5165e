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

%halves = loom.global<name = halves, group = 0, binding = 1> : ptr<storage, array<f16, 8>>
%doubles = loom.global<name = doubles, group = 0, binding = 2> : ptr<storage, array<vec2<f64>, 8>>

// A half is updated in its word, and no device has a float's maximum.
// CHECK:     ptr<storage, array<u32, 4>>
// CHECK:     ptr<storage, array<vec2<u64>, 8>>
// CHECK:     loom.func<name = others,
// CHECK:     loom.atomic<compare_exchange>({{.*}}) : u32
// CHECK:     loom.max
// CHECK:     loom.atomic<compare_exchange>({{.*}}) : u64
loom.func<name = others, workgroup_size = [4, 1, 1]>(%halves, %doubles) {
  %lane = loom.builtin<local_invocation_index> : u32
  %one = loom.constant<1> : u32
  %half = loom.constant<0.5> : f16
  %limit = loom.constant<2.5> : f64
  %p = loom.access(%halves, %lane) : ptr<storage, f16>
  %was = loom.atomic<add>(%p, %half) : f16
  %pair = loom.access(%doubles, %lane) : ptr<storage, vec2<f64>>
  %q = loom.access(%pair, %one) : ptr<storage, f64>
  %old = loom.atomic<max>(%q, %limit) : f64
  loom.return
}
