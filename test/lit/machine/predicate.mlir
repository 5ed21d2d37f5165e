// RUN: loomc-opt -p machine-predicate %s | filecheck %s

// The address is harmless, and needs no guard. The load keeps the default where it does not run.
// CHECK-LABEL: name = bounds_check
// CHECK-NEXT:  machine.copy<"r1 = 0x0">
// CHECK-NEXT:  sass.imad<"r2 = r0, 0x4, 0x0">
// CHECK-NEXT:  sass.lds<"@p9? .32 r1 = r2, 0x400">
// CHECK-NEXT:  sass.sts
machine.func<name = bounds_check, isa = sm_90> {
  machine.copy<"r1 = 0x0">
  machine.scope<"$1">
  machine.jump<"@!p9 $1">
  sass.imad<"r2 = r0, 0x4, 0x0">
  sass.lds<".32 r1 = r2, 0x400">
  machine.label<"$1">
  sass.sts<".32 r0, 0x400, r1">
  machine.exit
  machine.end
}

// CHECK-LABEL: name = both_arms
// CHECK-NEXT:  machine.copy<"r1 = 0x1">
// CHECK-NEXT:  machine.copy<"@!p9? r1 = 0x2">
// CHECK-NEXT:  sass.sts
machine.func<name = both_arms, isa = sm_90> {
  machine.jump<"@!p9 $1">
  machine.copy<"r1 = 0x1">
  machine.jump<"$2">
  machine.label<"$1">
  machine.copy<"r1 = 0x2">
  machine.label<"$2">
  sass.sts<".32 r0, 0x400, r1">
  machine.exit
  machine.end
}

// CHECK-LABEL: name = nested
// CHECK-NEXT:  sass.plop3<"[[BOTH:p\d+]] = p8, p9, 0x1, 0xc0">
// CHECK-NEXT:  sass.sts<"@[[BOTH]] .32 r0, 0x400, r0">
// CHECK-NEXT:  machine.exit
machine.func<name = nested, isa = sm_90> {
  machine.jump<"@!p8 $1">
  machine.jump<"@!p9 $2">
  sass.sts<".32 r0, 0x400, r0">
  machine.label<"$2">
  machine.label<"$1">
  machine.exit
  machine.end
}

// A vote must see only the lanes that take the branch.
// CHECK-LABEL: name = collective
// CHECK-NEXT:  machine.jump<"@!p9 $1">
machine.func<name = collective, isa = sm_90> {
  machine.jump<"@!p9 $1">
  sass.vote<"r1 = 0x1">
  sass.sts<".32 r0, 0x400, r1">
  machine.label<"$1">
  machine.exit
  machine.end
}
