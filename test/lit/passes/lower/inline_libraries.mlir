// RUN: loomc-opt -p inline-libraries %s | filecheck %s
// RUN: loomc-opt -p 'inline-libraries{simplify=false}' %s | filecheck %s --check-prefix=PLAIN

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, u32>

// CHECK-NOT: name = square
loom.func<name = square, returns = :u32> (%n: u32) {
  %r = loom.mul(%n, %n) : u32
  loom.return(%r)
}

// CHECK-LABEL: name = main
// CHECK-NEXT:  [[NINE:%\w+]] = loom.constant<9>
// CHECK-NEXT:  loom.store(%x, [[NINE]])

// PLAIN-LABEL: name = main
// PLAIN:       loom.mul
loom.func<name = main, workgroup_size = [1, 1, 1]>(%x) {
  %three = loom.constant<3> : u32
  %nine = loom.call<square>(%three) : u32
  loom.store(%x, %nine)
  loom.return
}
