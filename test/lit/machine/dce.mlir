// RUN: loomc-opt -p machine-dce %s | filecheck %s

// A chain that leads to no effect goes, even round a loop. An atomic stays, though nothing reads its result.
// CHECK-LABEL: name = counter
// CHECK-NEXT:  machine.copy<"r0 = 0x400">
// CHECK-NEXT:  machine.label
// CHECK-NEXT:  sass.atoms
// CHECK-NEXT:  machine.jump
machine.func<name = counter, isa = sm_90> {
  machine.copy<"r0 = 0x400">
  machine.copy<"r1 = 0x0">
  machine.label<"$1">
  sass.lds<".32 r2 = r0, 0x0">
  sass.iadd3<"r1 = r1, r2, 0x0">
  sass.atoms<".ADD.U32 r3 = r0, 0x0, r0">
  machine.jump<"$1">
  machine.end
}
