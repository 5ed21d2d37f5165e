// RUN: not loomc-opt %s 2>&1 | filecheck %s

// CHECK: invalid_scope.mlir:5:12: error: loom.not uses a value that is not visible here
loom.func<name = f> {
  %early = "loom.not"(%late) : (!loom.type<u32>) -> !loom.type<u32> loc("invalid_scope.mlir":5:12)
  %late = loom.constant<1> : u32
  loom.return
}
