// RUN: loomc-opt -p drop-requires %s | filecheck %s
// RUN: loomc-opt -p 'drop-requires{prints=true}' %s | filecheck %s --check-prefix=PRINTS

// CHECK-LABEL: name = halve
// CHECK-NOT:   loom.require
// CHECK:       loom.div
loom.func<name = halve, returns = :u32> (%x: u32) {
  %two = loom.constant<2> : u32
  %fits = loom.le(%x, %x) : bool
  loom.require<ValueError, "it is too large">(%fits)
  %half = loom.div(%x, %two) : u32
  loom.return(%half)
}

// CHECK-LABEL: name = talks
// CHECK-NOT:   loom.report
// PRINTS:      loom.report<"x is {}\0A", holds = [u32]>
// PRINTS-NOT:  loom.report
loom.func<name = talks, returns = :u32> (%x: u32) {
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  loom.report<"x is {}\0A", holds = [u32]>(%id, %x)
  %never = loom.lt(%x, %x) : bool
  loom.if(%never) {
    loom.report<"it cannot be", fails>(%id)
    loom.yield
  } {
    loom.yield
  }
  loom.return(%x)
}
