// RUN: loomc-opt -p merge-returns %s | filecheck %s

// CHECK-LABEL: name = early
// CHECK-NEXT:  [[R:%\w+]] = loom.loop : u32 {
// CHECK-COUNT-2: loom.break
// CHECK-NEXT:  }
// CHECK-NEXT:  loom.return([[R]])
loom.func<name = early, returns = :u32> (%c: bool, %x: u32, %y: u32) {
  loom.if(%c) { loom.return(%x) } { loom.yield }
  loom.return(%y)
}

// CHECK-LABEL: name = from_two_loops
// CHECK:       %returned = loom.var
// CHECK:       %result = loom.var
// CHECK:       loom.store(%returned,
// CHECK-NEXT:  loom.store(%result,
// CHECK-NEXT:  loom.break
// CHECK-COUNT-2: loom.load(%returned)
// CHECK:       loom.return
// CHECK-NOT:   loom.return
loom.func<name = from_two_loops, returns = :u32> (%c: bool, %x: u32) {
  %two = loom.constant<2> : u32
  %r = loom.loop(%x) : u32 (%i: u32) {
    loom.loop {
      %small = loom.lt(%i, %two) : bool
      loom.if(%small) { loom.return(%i) } { loom.yield }
      loom.break
    }
    %half = loom.div(%i, %two) : u32
    loom.if(%c) { loom.break(%half) } { loom.yield }
    loom.continue(%half)
  }
  %n = loom.not(%r) : u32
  loom.return(%n)
}

// CHECK-LABEL: name = has_one_exit
// CHECK-NOT:   loom.loop
loom.func<name = has_one_exit, returns = :u32> (%x: u32) {
  loom.return(%x)
}

loom.func<name = is_a_kernel, workgroup_size = [1, 1, 1]> {
  %c = loom.subgroup<elect, off> : bool
  loom.if(%c) { loom.return } { loom.yield }
  loom.return
}
