// RUN: loomc-opt -p lower-df64 %s | filecheck %s
// RUN: not loomc-opt -p 'lower-df64{arithmetic=false}' %s 2>&1 | filecheck %s --check-prefix=REFUSED

// CHECK: loom.global<name = x, {{.*}}> : ptr<storage, vec2<u32>>
%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, f64>
%y = loom.global<name = y, group = 0, binding = 1> : ptr<storage, f64>

// A copy keeps the double's words, and a sum is made on pairs.
// CHECK-LABEL: name = main
// CHECK:       [[A:%\w+]] = loom.load({{.*}}) : vec2<u32>
// CHECK:       loom.store(%y, [[A]])
// CHECK:       loom.call<"df64.{{\w*}}add">({{.*}}) : vec2<f32>
// CHECK-NOT:   : f64

// REFUSED: error: this is arithmetic on f64
loom.func<name = main, workgroup_size = [1, 1, 1]>(%x, %y) {
  %a = loom.load(%x) : f64
  loom.store(%y, %a)
  %b = loom.add(%a, %a) : f64
  loom.store(%x, %b)
  loom.return
}
