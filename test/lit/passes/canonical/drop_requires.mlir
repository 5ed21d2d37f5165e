// RUN: loomc-opt -p drop-requires %s | filecheck %s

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
