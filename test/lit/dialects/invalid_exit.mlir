// RUN: not loomc-opt %s 2>&1 | filecheck %s

// A loop's second block has no exit but `next`.
// CHECK: invalid_exit.mlir:9:5: error: loom.break must be in the body of a loop
loom.func<name = f> {
  loom.loop {
    loom.continue
  } {
    loom.break
  }
  loom.return
}
