// RUN: loomc-opt -p sass-reconverge %s | filecheck %s

// Lanes that break out of the loop leave the barrier of the branch, and wait at that of the loop.
// CHECK-LABEL: name = breaking
// CHECK-NEXT:  sass.bssy<"B0, $[[AFTER:\d+]]">
// CHECK-NEXT:  machine.label<"$1">
// CHECK-NEXT:  sass.bssy<"B1,
// CHECK:       sass.break<"@p1 B1">
// CHECK-NEXT:  machine.jump<"@p1 $3">
// CHECK:       sass.bsync<B1>
// CHECK:       sass.bsync<B0>
// CHECK-NEXT:  machine.label<"$[[AFTER]]">
machine.func<name = breaking, isa = sm_90> {
  machine.scope<"$3">
  machine.label<"$1">
  machine.scope<"$2">
  machine.jump<"@!p0 $2">
  machine.jump<"@p1 $3">
  sass.sts<".32 r0, 0x400, r0">
  machine.label<"$2">
  machine.jump<"$1">
  machine.label<"$3">
  machine.exit
  machine.end
}

// CHECK-LABEL: name = uniform
// CHECK-NOT:   sass.b
// CHECK:       machine.exit
machine.func<name = uniform, isa = sm_90> {
  machine.scope<"$3">
  machine.label<"$1">
  machine.scope<"$2">
  machine.jump<"@!p0 .uniform $2">
  machine.jump<"@p1 .uniform $3">
  sass.sts<".32 r0, 0x400, r0">
  machine.label<"$2">
  machine.jump<"$1">
  machine.label<"$3">
  machine.exit
  machine.end
}

// The second arm has become empty, so the paths meet before the scope's end.
// CHECK-LABEL: name = emptied
// CHECK-NEXT:  sass.bssy<"B0,
// CHECK:       sass.bsync<B0>
// CHECK:       sass.bar
machine.func<name = emptied, isa = sm_90> {
  machine.scope<"$2">
  machine.jump<"@!p0 $1">
  sass.sts<".32 r0, 0x400, r0">
  machine.label<"$1">
  machine.label<"$2">
  sass.bar
  machine.exit
  machine.end
}
