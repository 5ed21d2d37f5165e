// RUN: loomc-opt -p machine-insert-waits,machine-verify %s | filecheck %s

// A result takes 4 cycles to its own unit, 5 to the other, and 13 to a guard.
// CHECK-LABEL: name = fixed
// CHECK-NEXT:  sass.fadd<"{{.*}} ; stall=4">
// CHECK-NEXT:  sass.fmul<"{{.*}} ; stall=5">
// CHECK-NEXT:  sass.fsetp<"{{.*}} ; stall=13">
machine.func<name = fixed, isa = sm_90> {
  sass.fadd<"R0 = R1, R2">
  sass.fmul<".RN R0 = R0, R0">
  sass.fsetp<".LT.AND P0 = R0, R1, 0x1">
  machine.exit<"@P0">
  machine.exit
  machine.end
}

// The store waits for the load of the iteration before, which waits until the store has read the register.
// CHECK-LABEL: name = carried
// CHECK:       sass.sts<"{{.*}} reads=0 waits=2">
// CHECK-NEXT:  sass.ldg<"{{.*}} writes=1{{.*}} waits=1">
machine.func<name = carried, isa = sm_90> {
  machine.label<"$1">
  sass.sts<".32 R4, 0x400, R0">
  sass.ldg<".32 R0 = R2:2, U4:2, 0x0">
  machine.jump<"@P0 $1">
  machine.exit
  machine.end
}
