// RUN: loomc-opt -p lower-textures %s | filecheck %s

// CHECK: [[A:%\w+]] = loom.global<name = a, group = 0, binding = 0, handle = :texture_1d<f32>> : ptr<storage, array<u32>, read>
// CHECK: [[B:%\w+]] = loom.global<name = b, {{.*}}> : ptr<storage, array<u32>>
// CHECK: [[S:%\w+]] = loom.global<name = s, group = 0, binding = 2, handle = :sampler> : ptr<uniform, u32, read>
%a = loom.global<name = a, group = 0, binding = 0> : ptr<handle, texture_1d<f32>, read>
%b = loom.global<name = b, group = 0, binding = 1> : ptr<handle, texture_storage_1d<r32float, write>>
%s = loom.global<name = s, group = 0, binding = 2> : ptr<handle, sampler, read>

// CHECK:     [[SIZES:%\w+]] = loom.global<name = "loomc.textures", group = 0, binding = 3>
// CHECK:     loom.func<name = copy, {{.*}}>([[A]], [[B]], [[S]], [[SIZES]])
// CHECK-NOT: loom.call
// CHECK:     loom.access([[A]],
// CHECK:     loom.barrier<[storage]>
// CHECK:     loom.if
// CHECK:     loom.access([[B]],
// CHECK-NOT: loom.texture
loom.func<name = copy, workgroup_size = [4, 1, 1]>(%a, %b, %s) {
  %zero = loom.constant<0> : u32
  %i = loom.builtin<local_invocation_index> : u32
  %texel = loom.texture_load(%a, %i, %zero) : vec4<f32>
  loom.barrier<[handle]>
  loom.texture_store(%b, %i, %texel)
  loom.return
}

// A kernel without textures gains no buffer.
// CHECK: loom.func<name = plain, workgroup_size = [1, 1, 1]> {
loom.func<name = plain, workgroup_size = [1, 1, 1]> {
  loom.return
}
