// RUN: loomc-opt -p machine-coalesce %s | filecheck %s

// Two words are computed straight into the pair that is stored.
// CHECK-LABEL: name = gathered
// CHECK-NEXT:  sass.s2r<".TID_X r2 =">
// CHECK-NEXT:  sass.s2r<".TID_Y r3 =">
// CHECK-NEXT:  sass.sts<".64 0x0, 0x400, r2:2">
machine.func<name = gathered, isa = sm_90> {
  sass.s2r<".TID_X r0 =">
  sass.s2r<".TID_Y r5 =">
  machine.copy<"r2 = r0">
  machine.copy<"r3 = r5">
  sass.sts<".64 0x0, 0x400, r2:2">
  machine.exit
  machine.end
}

// Both values are needed afterwards.
// CHECK-LABEL: name = interfering
// CHECK:       machine.copy<"r1 = r0">
machine.func<name = interfering, isa = sm_90> {
  sass.s2r<".TID_X r0 =">
  machine.copy<"r1 = r0">
  sass.iadd3<"r1 = r1, 0x1, 0x0">
  sass.sts<".32 r0, 0x400, r1">
  machine.exit
  machine.end
}

// The upper half of one pair cannot be the lower half of another.
// CHECK-LABEL: name = misaligned
// CHECK:       machine.copy<"r2 = r1">
machine.func<name = misaligned, isa = sm_90> {
  sass.lds<".64 r0:2 = 0x0, 0x400">
  machine.copy<"r2 = r1">
  machine.copy<"r3 = 0x0">
  sass.sts<".64 0x0, 0x400, r2:2">
  machine.exit
  machine.end
}
