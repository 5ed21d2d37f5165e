// RUN: loomc-opt -p link-f32 %s | filecheck %s
// RUN: loomc-opt -p 'link-f32{accurate=div missing=sinh}' %s | filecheck %s --check-prefix=OWN

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, f32>

// CHECK-DAG:   loom.func<name = "f32.f32_div"
// CHECK-DAG:   loom.func<name = "f32.f32_erf"
// CHECK-LABEL: name = main
// CHECK:       loom.call<"f32.f32_div">
// CHECK-NEXT:  loom.div(
// CHECK-NEXT:  loom.sinh(
// CHECK-NEXT:  loom.call<"f32.f32_erf">

// OWN-LABEL: name = main
// OWN:       loom.div<accurate>
// OWN-NEXT:  loom.div(
// OWN-NEXT:  loom.call<"f32.f32_sinh">
loom.func<name = main, workgroup_size = [1, 1, 1]>(%x) {
  %three = loom.constant<3.0> : f32
  %a = loom.load(%x) : f32
  %b = loom.div<accurate>(%a, %three) : f32
  %c = loom.div(%b, %three) : f32
  %d = loom.sinh(%c) : f32
  %e = loom.erf(%d) : f32
  loom.store(%x, %e)
  loom.return
}
