// RUN: loomc-opt -p sink-exits{registers=1} %s | filecheck %s
// RUN: loomc-opt -p sink-exits %s | filecheck %s --check-prefix ROOMY
// ROOMY-NOT: loom.subgroup

%a = loom.global<name = a, group = 0, binding = 0> : ptr<storage, array<u32, 8>, read>
%out = loom.global<name = out, group = 0, binding = 1> : ptr<storage, array<u32, 8>>

// The results are a parameter, the same one again, and a value from within the body. The second break swaps them.
// CHECK-LABEL: name = two_exits
// CHECK:       loom.loop
// CHECK-NOT:   loom.break
// CHECK:       loom.subgroup<all
// CHECK-NEXT:  loom.if
// CHECK-NEXT:  loom.break
// CHECK-NOT:   loom.break
// CHECK:       loom.return
loom.func<name = two_exits, workgroup_size = [8, 1, 1]>(%a, %out) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %five = loom.constant<5> : u32
  %lane = loom.builtin<local_invocation_index> : u32
  %from = loom.access(%a, %lane) : ptr<storage, u32, read>
  %to = loom.access(%out, %lane) : ptr<storage, u32>
  %first = loom.load(%from) : u32
  %r, %s, %t = loom.loop(%zero, %first) : u32, u32, u32 (%i: u32, %x: u32) {
    %y = loom.add(%x, %i) : u32
    %more = loom.lt(%i, %lane) : bool
    %z = loom.if(%more) : u32 { loom.yield(%y) } { loom.break(%x, %x, %y) }
    %old = loom.load(%to) : u32
    %new = loom.add(%old, %z) : u32
    loom.store(%to, %new)
    %found = loom.eq(%z, %five) : bool
    loom.if(%found) { loom.break(%z, %i, %x) } { loom.yield }
    %next = loom.add(%i, %one) : u32
    loom.continue(%next, %z)
  }
  %sum = loom.load(%to) : u32
  %0 = loom.mul(%r, %five) : u32
  %1 = loom.add(%0, %s) : u32
  %2 = loom.mul(%1, %five) : u32
  %3 = loom.add(%2, %t) : u32
  %4 = loom.xor(%3, %sum) : u32
  loom.store(%to, %4)
  loom.return
}

// CHECK-LABEL: name = uniform_exit
// CHECK-NOT:   loom.subgroup
loom.func<name = uniform_exit, workgroup_size = [8, 1, 1]>(%a, %out) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %five = loom.constant<5> : u32
  %lane = loom.builtin<local_invocation_index> : u32
  %r = loom.loop(%zero, %lane) : u32 (%i: u32, %x: u32) {
    %more = loom.lt(%i, %five) : bool
    loom.if(%more) { loom.yield } { loom.break(%x) }
    %y = loom.mul(%x, %five) : u32
    %next = loom.add(%i, %one) : u32
    loom.continue(%next, %y)
  }
  %to = loom.access(%out, %lane) : ptr<storage, u32>
  loom.store(%to, %r)
  loom.return
}

// CHECK-LABEL: name = continues_early
// CHECK-NOT:   loom.subgroup
loom.func<name = continues_early, workgroup_size = [8, 1, 1]>(%a, %out) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %lane = loom.builtin<local_invocation_index> : u32
  %r = loom.loop(%zero, %lane) : u32 (%i: u32, %x: u32) {
    %more = loom.lt(%i, %lane) : bool
    loom.if(%more) { loom.yield } { loom.break(%x) }
    %next = loom.add(%i, %one) : u32
    %skipped = loom.eq(%i, %one) : bool
    loom.if(%skipped) { loom.continue(%next, %x) } { loom.yield }
    %y = loom.add(%x, %x) : u32
    loom.continue(%next, %y)
  }
  %to = loom.access(%out, %lane) : ptr<storage, u32>
  loom.store(%to, %r)
  loom.return
}
