// RUN: not loomc-opt -p machine-verify %s 2>&1 | filecheck %s

// CHECK: verify.mlir:7:3: error: the schedule of kernel {{.hasty.}} is wrong: {{.*}} does not wait for the result

machine.func<name = hasty, isa = sm_90> {
  sass.lds<".32 R0 = R2, 0x0 ; stall=2 writes=1">
  sass.fadd<"R3 = R0, R0 ; stall=1 waits=1">
  machine.exit<"; stall=5">
  machine.end
}
