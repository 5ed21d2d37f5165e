// RUN: loomc-opt -p machine-schedule %s | filecheck %s
// RUN: loomc-opt -p 'machine-schedule{registers=4}' %s | filecheck %s --check-prefix TIGHT

// The second load starts before the first is used, but only if there are registers for both.
// CHECK-LABEL: name = loads
// CHECK-NEXT:  sass.lds<".32 r1
// CHECK-NEXT:  sass.lds<".32 r3
// CHECK-NEXT:  sass.fadd<"r2
// TIGHT-LABEL: name = loads, isa = sm_90, registers = 4
// TIGHT-NEXT:  sass.lds<".32 r1
// TIGHT-NEXT:  sass.fadd<"r2
// TIGHT-NEXT:  sass.lds<".32 r3
machine.func<name = loads, isa = sm_90> {
  sass.lds<".32 r1 = 0x0, 0x400">
  sass.fadd<"r2 = r0, r1">
  sass.lds<".32 r3 = 0x0, 0x404">
  sass.fadd<"r4 = r2, r3">
  sass.sts<".32 r0, 0x400, r4">
  machine.exit
  machine.end
}

// No load passes a store to the same kind of memory, or a barrier.
// CHECK-LABEL: name = ordered
// CHECK-NEXT:  sass.sts
// CHECK-NEXT:  sass.bar
// CHECK-NEXT:  sass.lds
machine.func<name = ordered, isa = sm_90> {
  sass.sts<".32 r0, 0x400, r0">
  sass.bar
  sass.lds<".32 r1 = 0x0, 0x400">
  sass.fadd<"r3 = r1, r1">
  machine.exit
  machine.end
}
