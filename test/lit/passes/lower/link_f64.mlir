// RUN: loomc-opt -p link-f64 %s | filecheck %s
// RUN: loomc-opt -p 'link-f64{fuses=true divides=true}' %s | filecheck %s --check-prefix=FUSES

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, f64>

// CHECK:       loom.func<name = "f64.f64_exp"
// CHECK-LABEL: name = main
// CHECK:       loom.call<"f64.f64_exp">
// CHECK-NEXT:  loom.call<"f64.f64_sqrt">
// CHECK-NEXT:  loom.call<"f64.f64_div">
// CHECK-NEXT:  loom.call<"f64.f64_div">

// A reciprocal root is one call, and the driver's division will do.
// FUSES-LABEL: name = main
// FUSES:       loom.call<"f64.f64_rsqrt">
// FUSES-NEXT:  loom.div(
loom.func<name = main, workgroup_size = [1, 1, 1]>(%x) {
  %one = loom.constant<1.0> : f64
  %a = loom.load(%x) : f64
  %b = loom.exp(%a) : f64
  %c = loom.sqrt(%b) : f64
  %d = loom.div(%one, %c) : f64
  %e = loom.div(%d, %b) : f64
  loom.store(%x, %e)
  loom.return
}
