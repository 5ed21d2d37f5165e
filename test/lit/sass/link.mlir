// RUN: loomc-opt -p sass-link %s | filecheck %s

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, f64>
%y = loom.global<name = y, group = 0, binding = 1> : ptr<storage, f32>

// A quotient of f64 starts from the hardware's reciprocal.
// CHECK-LABEL: name = wide
// CHECK:       loom.div<approximate>
// CHECK:       loom.fma<exact>
loom.func<name = wide, workgroup_size = [1, 1, 1]>(%x) {
  %a = loom.load(%x) : f64
  %q = loom.div(%a, %a) : f64
  loom.store(%x, %q)
  loom.return
}

// An unmarked one of f32 needs no more than that reciprocal.
// CHECK-LABEL: name = narrow
// CHECK-NEXT:  loom.load
// CHECK-NEXT:  loom.div(
loom.func<name = narrow, workgroup_size = [1, 1, 1]>(%y) {
  %a = loom.load(%y) : f32
  %q = loom.div(%a, %a) : f32
  loom.store(%y, %q)
  loom.return
}
