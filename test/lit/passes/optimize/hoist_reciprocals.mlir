// RUN: loomc-opt -p hoist-reciprocals %s | filecheck %s

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<f32>, read>
%y = loom.global<name = y, group = 0, binding = 1> : ptr<storage, array<f32>>

// CHECK-LABEL: name = by_an_invariant
// CHECK:       loom.div<accurate>
// CHECK:       loom.loop(
// CHECK-NOT:   loom.div
// CHECK:       loom.fma<exact>
// CHECK:       loom.fma<exact>
// CHECK:       loom.continue
// CHECK:       loom.if
// CHECK-NEXT:  loom.loop<nounroll>
// CHECK:       loom.div<accurate>
loom.func<name = by_an_invariant, workgroup_size = [2, 1, 1]>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %two = loom.constant<2> : u32
  %none = loom.constant<0.0> : f32
  %i = loom.builtin<local_invocation_index> : u32
  %to = loom.access(%y, %i) : ptr<storage, f32>
  %d = loom.load(%to) : f32
  %last = loom.loop(%zero, %none) : f32 (%j: u32, %s: f32) {
    %more = loom.lt(%j, %two) : bool
    loom.if(%more) { loom.yield } { loom.break(%s) }
    %p = loom.access(%x, %j) : ptr<storage, f32, read>
    %v = loom.load(%p) : f32
    %twice = loom.add(%d, %d) : f32
    %q = loom.div<accurate>(%v, %twice) : f32
    %new = loom.add(%s, %q) : f32
    %next = loom.add(%j, %one) : u32
    loom.continue(%next, %new)
  }
  loom.store(%to, %last)
  loom.return
}

// CHECK-LABEL: name = not_if_it_stores
// CHECK-NOT:   loom.fma
loom.func<name = not_if_it_stores, workgroup_size = [1, 1, 1]>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %d = loom.constant<3.0> : f32
  %n = loom.length(%y) : u32
  loom.loop(%zero) (%j: u32) {
    %more = loom.lt(%j, %n) : bool
    loom.if(%more) { loom.yield } { loom.break }
    %p = loom.access(%y, %j) : ptr<storage, f32>
    %v = loom.load(%p) : f32
    %q = loom.div<accurate>(%v, %d) : f32
    loom.store(%p, %q)
    %next = loom.add(%j, %one) : u32
    loom.continue(%next)
  }
  loom.return
}

// CHECK-LABEL: name = not_if_a_quotient_ends_the_loop
// CHECK-NOT:   loom.fma
loom.func<name = not_if_a_quotient_ends_the_loop, workgroup_size = [1, 1, 1]>(%x, %y) {
  %zero = loom.constant<0> : u32
  %d = loom.constant<3.0> : f32
  %first = loom.constant<100.0> : f32
  %last = loom.loop(%first) : f32 (%v: f32) {
    %more = loom.lt(%d, %v) : bool
    loom.if(%more) { loom.yield } { loom.break(%v) }
    %q = loom.div<accurate>(%v, %d) : f32
    loom.continue(%q)
  }
  %to = loom.access(%y, %zero) : ptr<storage, f32>
  loom.store(%to, %last)
  loom.return
}
