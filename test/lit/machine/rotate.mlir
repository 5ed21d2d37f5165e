// RUN: loomc-opt -p machine-rotate %s | filecheck %s

// CHECK-LABEL: name = counted
// CHECK-NEXT:  sass.isetp
// CHECK-NEXT:  machine.jump<"@!p1 .uniform $2">
// CHECK-NEXT:  machine.label<"$[[BODY:\d+]]">
// CHECK-NEXT:  sass.iadd3
// CHECK-NEXT:  sass.isetp
// CHECK-NEXT:  machine.jump<"@p1 .uniform $[[BODY]]">
// CHECK-NEXT:  machine.label<"$2">
machine.func<name = counted, isa = sm_90> {
  machine.label<"$1">
  sass.isetp<".LT.U32.AND p1 = r0, 0x9, 0x1">
  machine.jump<"@!p1 .uniform $2">
  sass.iadd3<"r0 = r0, 0x1, 0x0">
  machine.jump<"$1">
  machine.label<"$2">
  machine.exit
  machine.end
}

// A collective instruction is not copied.
// CHECK-LABEL: name = shuffled
// CHECK:       machine.jump<"$1">
machine.func<name = shuffled, isa = sm_90> {
  machine.label<"$1">
  sass.shfl<".IDX r0 = r0, 0x0, 0x1f">
  sass.isetp<".LT.U32.AND p1 = r0, 0x9, 0x1">
  machine.jump<"@!p1 .uniform $2">
  sass.iadd3<"r0 = r0, 0x1, 0x0">
  machine.jump<"$1">
  machine.label<"$2">
  machine.exit
  machine.end
}
