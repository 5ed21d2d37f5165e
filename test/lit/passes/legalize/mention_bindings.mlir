// RUN: loomc-opt -p mention-bindings %s | filecheck %s

%idle = loom.global<name = idle, group = 0, binding = 0> : ptr<storage, array<vec2<f32>, 2>, read>
%y = loom.global<name = y, group = 0, binding = 1> : ptr<storage, u32>

// CHECK:      loom.store(%y
// CHECK-NEXT: loom.access(%idle
// CHECK-NEXT: loom.access
// CHECK-NEXT: loom.load({{.*}}) : f32
// CHECK:      loom.if
// CHECK-NOT:  loom.load
loom.func<name = main, workgroup_size = [1, 1, 1]>(%idle, %y) {
  %one = loom.constant<1> : u32
  loom.store(%y, %one)
  loom.return
}
