// RUN: loomc-opt -p simplify,dce %s | filecheck %s --check-prefixes CHECK,SAFE
// RUN: loomc-opt -p 'simplify{fast=true},dce' %s | filecheck %s --check-prefixes CHECK,FAST

%table = loom.global<name = table, initial = [10, 20, 30]> : ptr<private, array<u32, 3>, read>

// CHECK-LABEL: name = constants
// CHECK-NEXT:  loom.constant<[-2, 1]>
// CHECK-NEXT:  loom.return
loom.func<name = constants, returns = :vec2<i32>> {
  %a = loom.constant<[-7, 1]> : vec2<i32>
  %b = loom.constant<[3, 0]> : vec2<i32>
  %r = loom.div(%a, %b) : vec2<i32>
  loom.return(%r)
}

// CHECK-LABEL: name = constants_move_outwards
// CHECK-NEXT:  [[C:%\w+]] = loom.constant<16>
// CHECK:       [[P:%\w+]] = loom.mul
// CHECK-NEXT:  loom.add([[P]], [[C]])
loom.func<name = constants_move_outwards, returns = :u32> (%x: u32) {
  %four = loom.constant<4> : u32
  %s = loom.add(%four, %x) : u32
  %r = loom.mul(%s, %four) : u32
  loom.return(%r)
}

// CHECK-LABEL: name = float_algebra
// SAFE-COUNT-2: loom.mul
// SAFE-NEXT:   loom.add
// FAST-NEXT:   loom.constant<9.0>
// FAST-NEXT:   loom.mul
// CHECK-NEXT:  loom.return
loom.func<name = float_algebra, returns = :f32> (%x: f32) {
  %zero = loom.constant<0.0> : f32
  %three = loom.constant<3.0> : f32
  %a = loom.mul(%x, %three) : f32
  %b = loom.mul(%a, %three) : f32
  %r = loom.add(%b, %zero) : f32
  loom.return(%r)
}

// CHECK-LABEL: name = keeps_exact_ops
// CHECK:       loom.mul<exact>
loom.func<name = keeps_exact_ops, returns = :f32> (%x: f32) {
  %one = loom.constant<1.0> : f32
  %r = loom.mul<exact>(%x, %one) : f32
  loom.return(%r)
}

// Only the constant index is looked up.
// CHECK-LABEL: name = lookup
// CHECK-NEXT:  loom.constant<20>
// CHECK-NEXT:  loom.access
// CHECK-NEXT:  loom.load
// CHECK-NEXT:  loom.add
loom.func<name = lookup, returns = :u32> (%i: u32) {
  %one = loom.constant<1> : u32
  %p = loom.access(%table, %one) : ptr<private, u32, read>
  %known = loom.load(%p) : u32
  %q = loom.access(%table, %i) : ptr<private, u32, read>
  %unknown = loom.load(%q) : u32
  %r = loom.add(%unknown, %known) : u32
  loom.return(%r)
}

// CHECK-LABEL: name = constant_switch
// CHECK-SAME:  [[Y:%\w+]]: u32) {
// CHECK-NEXT:  loom.return([[Y]])
loom.func<name = constant_switch, returns = :u32> (%x: u32, %y: u32) {
  %two = loom.constant<2> : u32
  %r = loom.switch<[[0], [1, 2]]>(%two) : u32 { loom.yield(%x) } { loom.return(%y) } { loom.yield(%two) }
  loom.return(%r)
}

// CHECK-LABEL: name = cheap_branch
// CHECK-SAME:  ([[C:%\w+]]: bool, [[X:%\w+]]: u32)
// CHECK-NEXT:  [[P:%\w+]] = loom.mul
// CHECK-NEXT:  loom.select([[C]], [[X]], [[P]])
loom.func<name = cheap_branch, returns = :u32> (%c: bool, %x: u32) {
  %n = loom.not(%c) : bool
  %r = loom.if(%n) : u32 {
    %p = loom.mul(%x, %x) : u32
    loom.yield(%p)
  } { loom.yield(%x) }
  loom.return(%r)
}

// The branch stays, but loses the result that both sides agree on.
// CHECK-LABEL: name = costly_branch
// CHECK-NEXT:  loom.if({{%\w+}}) : u32 {
// CHECK-NEXT:  loom.div
loom.func<name = costly_branch, returns = :u32> (%c: bool, %x: u32, %y: u32) {
  %a, %b = loom.if(%c) : u32, u32 {
    %q = loom.div(%x, %y) : u32
    loom.yield(%q, %y)
  } { loom.yield(%x, %y) }
  %r = loom.add(%a, %b) : u32
  loom.return(%r)
}

// CHECK-LABEL: name = branch_becomes_a_guard
// CHECK-NEXT:  loom.if({{%\w+}}) {
// CHECK-NEXT:  loom.yield
// CHECK:       loom.return
// CHECK:       loom.div
loom.func<name = branch_becomes_a_guard, returns = :u32> (%c: bool, %x: u32, %y: u32) {
  %r = loom.if(%c) : u32 {
    %q = loom.div(%x, %y) : u32
    loom.yield(%q)
  } { loom.return(%x) }
  loom.return(%r)
}

// CHECK-LABEL: name = loop_that_runs_once
// CHECK-NEXT:  loom.if
// CHECK-NOT:   loom.break
loom.func<name = loop_that_runs_once, returns = :u32> (%c: bool, %x: u32, %y: u32) {
  %r = loom.loop(%x) : u32 (%v: u32) {
    loom.if(%c) { loom.break(%v) } { loom.yield }
    %q = loom.div(%v, %y) : u32
    loom.break(%q)
  }
  loom.return(%r)
}

// The second block joins the body, and the parameter that never changes goes.
// CHECK-LABEL: name = loop_that_repeats
// CHECK:       loom.loop({{%\w+}}) : u32 ({{%\w+}}: u32) {
// CHECK:       loom.shr
// CHECK-NEXT:  loom.continue
// CHECK-NOT:   loom.next
loom.func<name = loop_that_repeats, returns = :u32> (%x: u32) {
  %three = loom.constant<3> : u32
  %r = loom.loop(%x, %three) : u32 (%i: u32, %step: u32) {
    %done = loom.lt(%i, %step) : bool
    loom.if(%done) { loom.break(%i) } { loom.yield }
    loom.continue(%i, %step)
  } (%j: u32, %by: u32) {
    %next = loom.shr(%j, %by) : u32
    loom.next(%next, %by)
  }
  loom.return(%r)
}
