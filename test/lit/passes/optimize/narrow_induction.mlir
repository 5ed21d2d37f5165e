// RUN: loomc-opt -p narrow-induction,dce %s | filecheck %s

// CHECK-LABEL: name = fits
// CHECK:       loom.loop
// CHECK-NOT:   u64
// CHECK:       loom.return
loom.func<name = fits, returns = :u32> (%a: u32, %b: u32) {
  %zero = loom.constant<0> : u32
  %first = loom.constant<0> : u64
  %one = loom.constant<1> : u64
  %seven = loom.constant<7> : u32
  %few = loom.and(%a, %seven) : u32
  %n = loom.convert(%few) : u64
  %pitch = loom.convert(%b) : u64
  %far = loom.constant<4294967296> : u64
  %end = loom.add(%n, %first) : u64
  %r = loom.loop(%first, %zero) : u32 (%i: u64, %sum: u32) {
    %more = loom.lt(%i, %end) : bool
    loom.if(%more) { loom.yield } { loom.break(%sum) }
    %offset = loom.mul(%i, %pitch) : u64
    %index = loom.convert(%offset) : u32
    %new = loom.add(%sum, %index) : u32
    %next = loom.add(%i, %one) : u64
    loom.continue(%next, %new)
  }
  loom.return(%r)
}

// CHECK-LABEL: name = starts_too_far
// CHECK:       loom.loop
// CHECK-SAME:  u64
loom.func<name = starts_too_far, returns = :u32> (%a: u32, %b: u32) {
  %zero = loom.constant<0> : u32
  %first = loom.constant<0> : u64
  %one = loom.constant<1> : u64
  %seven = loom.constant<7> : u32
  %few = loom.and(%a, %seven) : u32
  %n = loom.convert(%few) : u64
  %pitch = loom.convert(%b) : u64
  %far = loom.constant<4294967296> : u64
  %end = loom.add(%n, %far) : u64
  %r = loom.loop(%far, %zero) : u32 (%i: u64, %sum: u32) {
    %more = loom.lt(%i, %end) : bool
    loom.if(%more) { loom.yield } { loom.break(%sum) }
    %offset = loom.mul(%i, %pitch) : u64
    %index = loom.convert(%offset) : u32
    %new = loom.add(%sum, %index) : u32
    %next = loom.add(%i, %one) : u64
    loom.continue(%next, %new)
  }
  loom.return(%r)
}
