// RUN: loomc-opt -p lower-switches %s | filecheck %s

// CHECK-LABEL: name = breaks_from_its_loop
// CHECK-NOT:   loom.switch
// CHECK:       loom.or
// CHECK:       loom.if
// CHECK:       loom.break
// CHECK-NOT:   loom.switch
// CHECK:       loom.return
loom.func<name = breaks_from_its_loop, returns = :u32> (%start: u32) {
  %one = loom.constant<1> : u32
  %seven = loom.constant<7> : u32
  %found = loom.loop(%start) : u32 (%i: u32) {
    %low = loom.and(%i, %seven) : u32
    %step = loom.switch<[[1, 2], [5], [3]]>(%low) : u32 {
      loom.yield(%one)
    } {
      loom.break(%i)
    } {
      loom.break(%seven)
    } {
      loom.yield(%seven)
    }
    %next = loom.add(%i, %step) : u32
    loom.continue(%next)
  }
  loom.return(%found)
}

// CHECK-LABEL: name = only_a_default
// CHECK-NOT:   loom.switch
// CHECK:       loom.return
loom.func<name = only_a_default, returns = :u32> (%x: u32) {
  %found = loom.loop : u32 {
    loom.switch<[]>(%x) {
      loom.break(%x)
    }
    loom.unreachable
  }
  loom.return(%found)
}

// The break belongs to a loop inside the switch.
// CHECK-LABEL: name = holds_a_loop
// CHECK:       loom.switch
loom.func<name = holds_a_loop, returns = :u32> (%x: u32) {
  loom.switch<[[1]]>(%x) {
    loom.loop {
      loom.break
    }
    loom.yield
  } {
    loom.yield
  }
  loom.return(%x)
}
