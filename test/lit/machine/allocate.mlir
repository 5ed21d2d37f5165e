// RUN: loomc-opt -p machine-allocate %s | filecheck %s
// RUN: loomc-opt -p 'machine-allocate{registers=4}' %s | filecheck %s --check-prefix SPILLS

// The tuple is aligned, and nothing is spilled.
// CHECK-LABEL: name = five, isa = sm_90, registers =
// CHECK:       sass.lds<".64 R0:2 = 0x0, 0x400">
// CHECK-NOT:   sass.stl
// CHECK:       machine.exit

// What is used least for its length goes to the frame, which R1 points to.
// SPILLS-LABEL: name = five, isa = sm_90, frame_bytes = {{\d+}}, registers = 4
// SPILLS-NEXT:  sass.s2r<".TID_X [[ID:R\d]] =">
// SPILLS-NEXT:  sass.stl<".32 R1, [[SLOT:0x\w+]], [[ID]]">
// SPILLS:       sass.ldl<".32 {{R\d}} = R1, [[SLOT]]">
machine.func<name = five, isa = sm_90> {
  sass.s2r<".TID_X r0 =">
  sass.s2r<".TID_Y r1 =">
  sass.s2r<".TID_Z r4 =">
  sass.lds<".64 r2:2 = 0x0, 0x400">
  sass.iadd3<"r5 = r2, r3, r4">
  sass.iadd3<"r6 = r5, r1, 0x0">
  sass.sts<".32 r0, 0x400, r6">
  machine.exit
  machine.end
}

// There are seven predicates, so an eighth waits in a data register.
// CHECK-LABEL: name = eight
// CHECK:       sass.sel<"[[FLAG:R\d+]] = 0x0, 0x1, !P{{\d}}">
// CHECK:       sass.isetp<".NE.U32.AND P{{\d}} = [[FLAG]], 0x0, 0x1">
machine.func<name = eight, isa = sm_90> {
  sass.s2r<".TID_X r0 =">
  sass.isetp<".LT.U32.AND p1 = r0, 0x1, 0x1">
  sass.isetp<".LT.U32.AND p2 = r0, 0x2, 0x1">
  sass.isetp<".LT.U32.AND p3 = r0, 0x3, 0x1">
  sass.isetp<".LT.U32.AND p4 = r0, 0x4, 0x1">
  sass.isetp<".LT.U32.AND p5 = r0, 0x5, 0x1">
  sass.isetp<".LT.U32.AND p6 = r0, 0x6, 0x1">
  sass.isetp<".LT.U32.AND p7 = r0, 0x7, 0x1">
  sass.isetp<".LT.U32.AND p8 = r0, 0x8, 0x1">
  machine.exit<"@p1">
  machine.exit<"@p2">
  machine.exit<"@p3">
  machine.exit<"@p4">
  machine.exit<"@p5">
  machine.exit<"@p6">
  machine.exit<"@p7">
  machine.exit<"@p8">
  machine.end
}

// A load reads its address late, so the next address goes elsewhere, though the first is dead by then.
// CHECK-LABEL: name = addresses
// CHECK:       sass.lds<".32 {{R\d}} = [[FIRST:R\d]], 0x400">
// CHECK-NOT:   "[[FIRST]] =
// CHECK:       sass.lds
machine.func<name = addresses, isa = sm_90> {
  sass.s2r<".TID_X r0 =">
  sass.lds<".32 r1 = r0, 0x400">
  sass.iadd3<"r2 = r1, 0x4, 0x0">
  sass.lds<".32 r3 = r2, 0x400">
  sass.sts<".32 0x0, 0x400, r3">
  machine.exit
  machine.end
}
