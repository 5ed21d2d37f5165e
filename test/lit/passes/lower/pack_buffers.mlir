// RUN: loomc-opt -p 'pack-buffers{bindings=0,1}' %s | filecheck %s --check-prefix HALF
// RUN: loomc-opt -p 'pack-buffers{kernel=twice format=int4 bindings=0,1}' %s | filecheck %s

%a = loom.global<name = a, group = 0, binding = 0> : ptr<storage, array<f32>, read>
%out = loom.global<name = out, group = 0, binding = 1> : ptr<storage, array<f32>>
%wide = loom.global<name = wide, group = 0, binding = 2> : ptr<storage, array<f32>>

// HALF:        loom.unpack_halves
// HALF:        precision.round_f16
// CHECK:       name = a, group = 0, binding = 0> : ptr<storage, array<u32>, read>
// CHECK:       name = out, group = 0, binding = 1> : ptr<storage, array<u32>>
// CHECK-LABEL: name = twice
// CHECK:       loom.length
// CHECK-NEXT:  loom.mul
// CHECK:       loom.load({{.*}}) : u32
// CHECK:       loom.add({{.*}}) : f32
// CHECK:       loom.round
// CHECK:       loom.atomic<and>
// CHECK-NEXT:  loom.atomic<or>
// CHECK-NEXT:  loom.access({{.*}}) : ptr<storage, f32>
// CHECK-NEXT:  loom.store
loom.func<name = twice, workgroup_size = [8, 1, 1]>(%a, %out, %wide) {
  %lane = loom.builtin<local_invocation_index> : u32
  %n = loom.length(%a) : u32
  %i = loom.sub(%n, %lane) : u32
  %0 = loom.access(%a, %i) : ptr<storage, f32, read>
  %1 = loom.load(%0) : f32
  %2 = loom.add(%1, %1) : f32
  %3 = loom.access(%out, %lane) : ptr<storage, f32>
  loom.store(%3, %2)
  %4 = loom.access(%wide, %lane) : ptr<storage, f32>
  loom.store(%4, %2)
  loom.return
}

// CHECK-LABEL: name = other
// CHECK-NOT:   loom.atomic
// CHECK:       loom.store
loom.func<name = other, workgroup_size = [8, 1, 1]>(%out) {
  %one = loom.constant<1.0> : f32
  %lane = loom.builtin<local_invocation_index> : u32
  %0 = loom.access(%out, %lane) : ptr<storage, f32>
  loom.store(%0, %one)
  loom.return
}
