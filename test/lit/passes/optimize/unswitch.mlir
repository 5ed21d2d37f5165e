// RUN: loomc-opt -p unswitch %s | filecheck %s

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<u32>>
%y = loom.global<name = y, group = 0, binding = 1> : ptr<storage, array<u32>>

// CHECK-LABEL: name = uniform
// CHECK:       loom.if(%flag)
// CHECK-NEXT:  loom.loop
// CHECK:       loom.store
// CHECK:       loom.loop
// CHECK-NOT:   loom.store
loom.func<name = uniform, workgroup_size = [1, 1, 1], noalias>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %first = loom.access(%x, %zero) : ptr<storage, u32>
  %at = loom.load(%first) : u32
  %p = loom.access(%y, %at) : ptr<storage, u32>
  %n = loom.length(%x) : u32
  loom.loop(%zero) (%i: u32) {
    %more = loom.lt(%i, %n) : bool
    loom.if(%more) { loom.yield } { loom.break }
    %q = loom.access(%x, %i) : ptr<storage, u32>
    %flag = loom.lt(%one, %n) : bool
    loom.if(%flag) { loom.store(%q, %i) loom.yield } { loom.yield }
    %next = loom.add(%i, %one) : u32
    loom.continue(%next)
  }
  loom.return
}

// CHECK-LABEL: name = may_differ_between_invocations
// CHECK:       loom.loop
// CHECK:       loom.if(%flag
loom.func<name = may_differ_between_invocations, workgroup_size = [1, 1, 1], noalias>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %first = loom.access(%x, %zero) : ptr<storage, u32>
  %at = loom.load(%first) : u32
  %p = loom.access(%y, %at) : ptr<storage, u32>
  %n = loom.length(%x) : u32
  loom.loop(%zero) (%i: u32) {
    %more = loom.lt(%i, %n) : bool
    loom.if(%more) { loom.yield } { loom.break }
    %q = loom.access(%x, %i) : ptr<storage, u32>
    %flag = loom.lt(%one, %at) : bool
    loom.if(%flag) { loom.store(%q, %i) loom.yield } { loom.yield }
    %next = loom.add(%i, %one) : u32
    loom.continue(%next)
  }
  loom.return
}

// CHECK-LABEL: name = changes_with_the_iteration
// CHECK:       loom.loop
// CHECK:       loom.if(%flag
loom.func<name = changes_with_the_iteration, workgroup_size = [1, 1, 1], noalias>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %first = loom.access(%x, %zero) : ptr<storage, u32>
  %at = loom.load(%first) : u32
  %p = loom.access(%y, %at) : ptr<storage, u32>
  %n = loom.length(%x) : u32
  loom.loop(%zero) (%i: u32) {
    %more = loom.lt(%i, %n) : bool
    loom.if(%more) { loom.yield } { loom.break }
    %q = loom.access(%x, %i) : ptr<storage, u32>
    %flag = loom.lt(%one, %i) : bool
    loom.if(%flag) { loom.store(%q, %i) loom.yield } { loom.yield }
    %next = loom.add(%i, %one) : u32
    loom.continue(%next)
  }
  loom.return
}
