// RUN: loomc-opt -p promote-accesses %s | filecheck %s
// RUN: loomc-opt -p 'promote-accesses{probes=true}' %s | filecheck %s --check-prefix PROBES

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<u32>>
%y = loom.global<name = y, group = 0, binding = 1> : ptr<storage, array<u32>>

// CHECK-LABEL: name = accumulates
// CHECK:       loom.loop
// CHECK-NOT:   loom.select
// CHECK-NOT:   loom.store
// CHECK:       loom.continue
// CHECK:       loom.store
loom.func<name = accumulates, workgroup_size = [1, 1, 1], noalias>(%x, %y) {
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
    %v = loom.load(%q) : u32
    %old = loom.load(%p) : u32
    %new = loom.add(%old, %v) : u32
    loom.store(%p, %new)
    %next = loom.add(%i, %one) : u32
    loom.continue(%next)
  }
  loom.return
}

// CHECK-LABEL: name = a_value_that_escapes_is_zero_out_of_bounds
// CHECK:       loom.loop
// CHECK:       loom.select
// CHECK:       loom.continue
loom.func<name = a_value_that_escapes_is_zero_out_of_bounds, workgroup_size = [1, 1, 1], noalias>(%x, %y) {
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
    %v = loom.load(%q) : u32
    %old = loom.load(%p) : u32
    %new = loom.add(%old, %v) : u32
    loom.store(%p, %new)
    loom.store(%q, %old)
    %next = loom.add(%i, %one) : u32
    loom.continue(%next)
  }
  loom.return
}

// The other load may see the store, which stays. The element's own load goes.
// CHECK-LABEL: name = the_buffers_may_alias
// CHECK:       loom.loop
// CHECK-NOT:   loom.load(%p
// CHECK:       loom.load(%q
// CHECK-NOT:   loom.load
// CHECK:       loom.store(%p
// CHECK:       loom.continue
// PROBES-LABEL: name = the_buffers_may_alias
// PROBES:       loom.if<fallback>
// PROBES:       loom.loop
// PROBES-NOT:   loom.store
// PROBES:       loom.continue
// PROBES:       loom.loop<nounroll
// PROBES:       loom.store
// PROBES:       loom.continue
loom.func<name = the_buffers_may_alias, workgroup_size = [1, 1, 1]>(%x, %y) {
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
    %v = loom.load(%q) : u32
    %old = loom.load(%p) : u32
    %new = loom.add(%old, %v) : u32
    loom.store(%p, %new)
    %next = loom.add(%i, %one) : u32
    loom.continue(%next)
  }
  loom.return
}

// CHECK-LABEL: name = a_barrier_shows_the_stores
// CHECK:       loom.loop
// CHECK:       loom.store(%p
// CHECK:       loom.continue
loom.func<name = a_barrier_shows_the_stores, workgroup_size = [1, 1, 1], noalias>(%x, %y) {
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
    %v = loom.load(%q) : u32
    %old = loom.load(%p) : u32
    %new = loom.add(%old, %v) : u32
    loom.store(%p, %new)
    loom.barrier<[storage]>
    %next = loom.add(%i, %one) : u32
    loom.continue(%next)
  }
  loom.return
}
