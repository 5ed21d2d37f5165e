// RUN: loomc-opt -p unroll %s | filecheck %s
// RUN: loomc-opt -p 'unroll{budget=1}' %s | filecheck %s --check-prefix SMALL
// RUN: loomc-opt -p 'unroll{growth=1}' %s | filecheck %s --check-prefix FULL

%in = loom.global<name = in, group = 0, binding = 0> : ptr<storage, u32, read>

// CHECK-LABEL: name = counted
// CHECK-NOT:   loom.loop
// CHECK-COUNT-3: loom.mul
// CHECK-NEXT:  loom.return
// SMALL-LABEL: name = counted
// SMALL:       loom.continue
loom.func<name = counted, returns = :u32> (%x: u32) {
  %one = loom.constant<1> : u32
  %four = loom.constant<4> : u32
  %r = loom.loop(%one, %x) : u32 (%i: u32, %v: u32) {
    %more = loom.lt(%i, %four) : bool
    loom.if(%more) { loom.yield } { loom.break(%v) }
    %square = loom.mul(%v, %v) : u32
    %next = loom.add(%i, %one) : u32
    loom.continue(%next, %square)
  }
  loom.return(%r)
}

// CHECK-LABEL: name = leaves_or_continues_early
// CHECK-NOT:   loom.next
// CHECK-COUNT-2: loom.mul
// CHECK-NOT:   loom.mul
// SMALL-LABEL: name = leaves_or_continues_early
loom.func<name = leaves_or_continues_early, returns = :u32> (%x: u32, %skip: u32) {
  %one = loom.constant<1> : u32
  %three = loom.constant<3> : u32
  %r = loom.loop(%one, %x) : u32 (%i: u32, %v: u32) {
    %more = loom.lt(%i, %three) : bool
    loom.if(%more) { loom.yield } { loom.break(%v) }
    %found = loom.eq(%i, %x) : bool
    loom.if(%found) { loom.break(%skip) } { loom.yield }
    %skipped = loom.eq(%i, %skip) : bool
    loom.if(%skipped) { loom.continue(%i, %v) } { loom.yield }
    %square = loom.mul(%v, %v) : u32
    loom.continue(%i, %square)
  } (%j: u32, %w: u32) {
    %next = loom.add(%j, %one) : u32
    loom.next(%next, %w)
  }
  loom.return(%r)
}

// These two save memory traffic, so `budget` does not hold them back, but `growth` does.
// CHECK-LABEL: name = frees_an_array
// SMALL-LABEL: name = frees_an_array
// SMALL-NOT:   loom.loop
// FULL-LABEL:  name = frees_an_array
// FULL:        loom.continue
loom.func<name = frees_an_array, returns = :array<u32, 4>> (%x: array<u32, 4>) {
  %one = loom.constant<1> : u32
  %four = loom.constant<4> : u32
  %v = loom.var(%x) : ptr<function, array<u32, 4>>
  loom.loop(%one) (%i: u32) {
    %more = loom.lt(%i, %four) : bool
    loom.if(%more) { loom.yield } { loom.break }
    %p = loom.access(%v, %i) : ptr<function, u32>
    loom.store(%p, %i)
    %next = loom.add(%i, %one) : u32
    loom.continue(%next)
  }
  %r = loom.load(%v) : array<u32, 4>
  loom.return(%r)
}

// FULL-LABEL:  name = shares_loads
loom.func<name = shares_loads, returns = :vec4<u32>> (%x: vec4<u32>) {
  %one = loom.constant<1> : u32
  %four = loom.constant<4> : u32
  %r = loom.loop(%one, %x) : vec4<u32> (%i: u32, %v: vec4<u32>) {
    %more = loom.lt(%i, %four) : bool
    loom.if(%more) { loom.yield } { loom.break(%v) }
    %a = loom.load(%in) : u32
    %b = loom.load(%in) : u32
    %c = loom.load(%in) : u32
    %d = loom.load(%in) : u32
    %all = loom.construct(%a, %b, %c, %d) : vec4<u32>
    %sum = loom.add(%v, %all) : vec4<u32>
    %next = loom.add(%i, %one) : u32
    loom.continue(%next, %sum)
  }
  loom.return(%r)
}

// CHECK-LABEL: name = keeps_an_unknown_count
// CHECK:       loom.continue
// SMALL-LABEL: name = keeps_an_unknown_count
loom.func<name = keeps_an_unknown_count, returns = :u32> (%x: u32) {
  %four = loom.constant<4> : u32
  %r = loom.loop(%x) : u32 (%i: u32) {
    %done = loom.lt(%i, %four) : bool
    loom.if(%done) { loom.break(%i) } { loom.yield }
    %next = loom.shr(%i, %four) : u32
    loom.continue(%next)
  }
  loom.return(%r)
}

// CHECK-LABEL: name = keeps_a_break_after_a_continue
// CHECK-COUNT-2: loom.continue
loom.func<name = keeps_a_break_after_a_continue, returns = :u32> (%c: bool, %x: u32) {
  %one = loom.constant<1> : u32
  %four = loom.constant<4> : u32
  %r = loom.loop(%one) : u32 (%i: u32) {
    %more = loom.lt(%i, %four) : bool
    loom.if(%more) { loom.yield } { loom.break(%i) }
    %next = loom.add(%i, %one) : u32
    loom.if(%c) { loom.continue(%next) } { loom.yield }
    %found = loom.eq(%i, %x) : bool
    loom.if(%found) { loom.break(%i) } { loom.yield }
    loom.continue(%next)
  }
  loom.return(%r)
}
