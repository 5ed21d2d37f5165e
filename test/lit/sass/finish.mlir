// RUN: loomc-opt -p sass-finish %s | filecheck %s

// CHECK-LABEL: frame_bytes = 32
// CHECK-NEXT:  sass.ldc<".32 R1 = c[0][0x28], 0x0">
// CHECK-NEXT:  sass.iadd3<"R1 = R1, 0xffffffe0, 0x0">
// A copy after an instruction of the ALU goes to the multiplier.
// CHECK-NEXT:  sass.imad<"R0 = 0x0, 0x0, 0x7">
// CHECK-NEXT:  sass.mov<"R3 = R0">
// CHECK-NEXT:  sass.plop3<"P0 = !P1, 0x1, 0x1, 0xf0">
// CHECK-NEXT:  sass.lds<"@P0 .32 R8 = R0, 0x400">
// The next FMA reads R4 in the same place. It reads R5 too, but the second one overwrites that.
// CHECK-NEXT:  sass.ffma<"R2 = R4, R6, R2 ; reuse=1">
// CHECK-NEXT:  sass.ffma<"R5 = R4, R5, R3">
machine.func<name = small, isa = sm_90, frame_bytes = 20> {
  machine.copy<"R0 = 0x7">
  machine.copy<"R3 = R0">
  machine.copy<"P0 = !P1">
  sass.lds_strong<"@P0 .32 R8 = R0, 0x400">
  sass.ffma<"R2 = R4, R6, R2">
  sass.ffma<"R5 = R4, R5, R3">
  sass.ffma<"R7 = R8, R5, R7">
  machine.exit
  machine.end
}
