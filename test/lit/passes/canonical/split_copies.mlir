// RUN: loomc-opt -p split-copies %s | filecheck %s

%from = loom.global<name = from, group = 0, binding = 0> : ptr<uniform, mat2x3<f32>, read>
%to = loom.global<name = to, group = 0, binding = 1> : ptr<storage, mat2x3<f32>>
%source = loom.global<name = source, group = 0, binding = 2> : ptr<storage, array<u32, 65>, read>
%target = loom.global<name = target, group = 0, binding = 3> : ptr<storage, array<u32, 65>>
%tile = loom.global<name = tile> : ptr<workgroup, array<u32, 2>>

// CHECK-LABEL: name = short
// CHECK-COUNT-2: loom.load({{.*}}) : vec3<f32>
// CHECK-COUNT-2: loom.store
// CHECK-NEXT:  loom.return
loom.func<name = short, workgroup_size = [1, 1, 1]>(%from, %to) {
  %m = loom.load(%from) : mat2x3<f32>
  loom.store(%to, %m)
  loom.return
}

// CHECK-LABEL: name = long
// CHECK:       loom.loop
// CHECK:       loom.access(%source,
// CHECK:       loom.loop
// CHECK:       loom.access(%target,
loom.func<name = long, workgroup_size = [1, 1, 1]>(%source, %target) {
  %all = loom.load(%source) : array<u32, 65>
  loom.store(%target, %all)
  loom.return
}

// CHECK-LABEL: name = keeps_other_memory
// CHECK-NEXT:  loom.load(%tile)
// CHECK-NEXT:  loom.store(%tile,
loom.func<name = keeps_other_memory, workgroup_size = [1, 1, 1]> {
  %all = loom.load(%tile) : array<u32, 2>
  loom.store(%tile, %all)
  loom.return
}
