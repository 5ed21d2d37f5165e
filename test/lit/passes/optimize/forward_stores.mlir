// RUN: loomc-opt -p forward-stores %s | filecheck %s

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<u32>>
%y = loom.global<name = y, group = 0, binding = 1> : ptr<storage, array<u32>>

// CHECK-LABEL: name = forwards
// CHECK-NOT:   loom.store
// CHECK:       loom.select({{.*}}, %at, %zero)
// CHECK-NOT:   loom.load
// CHECK-COUNT-2: loom.store
loom.func<name = forwards, workgroup_size = [1, 1, 1], noalias>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %first = loom.access(%x, %zero) : ptr<storage, u32>
  %at = loom.load(%first) : u32
  %p = loom.access(%y, %at) : ptr<storage, u32>
  loom.store(%p, %at)
  %v = loom.load(%p) : u32
  %w = loom.add(%v, %one) : u32
  loom.store(%p, %w)
  loom.store(%first, %w)
  loom.return
}

// CHECK-LABEL: name = past_a_neighbour
// CHECK:       loom.select
loom.func<name = past_a_neighbour, workgroup_size = [1, 1, 1]>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %first = loom.access(%x, %zero) : ptr<storage, u32>
  %at = loom.load(%first) : u32
  %p = loom.access(%y, %at) : ptr<storage, u32>
  loom.store(%p, %at)
  %after = loom.add(%at, %one) : u32
  %q = loom.access(%y, %after) : ptr<storage, u32>
  loom.store(%q, %one)
  %v = loom.load(%p) : u32
  %w = loom.add(%v, %one) : u32
  loom.store(%p, %w)
  loom.store(%first, %w)
  loom.return
}

// CHECK-LABEL: name = not_past_a_store_that_may_alias
// CHECK:       loom.store(%p
// CHECK:       loom.load(%p
loom.func<name = not_past_a_store_that_may_alias, workgroup_size = [1, 1, 1]>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %first = loom.access(%x, %zero) : ptr<storage, u32>
  %at = loom.load(%first) : u32
  %p = loom.access(%y, %at) : ptr<storage, u32>
  loom.store(%p, %at)
  loom.store(%first, %one)
  %v = loom.load(%p) : u32
  %w = loom.add(%v, %one) : u32
  loom.store(%p, %w)
  loom.store(%first, %w)
  loom.return
}

// CHECK-LABEL: name = not_past_a_barrier
// CHECK:       loom.store(%p
// CHECK:       loom.load(%p
loom.func<name = not_past_a_barrier, workgroup_size = [1, 1, 1], noalias>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %first = loom.access(%x, %zero) : ptr<storage, u32>
  %at = loom.load(%first) : u32
  %p = loom.access(%y, %at) : ptr<storage, u32>
  loom.store(%p, %at)
  loom.barrier<[storage]>
  %v = loom.load(%p) : u32
  %w = loom.add(%v, %one) : u32
  loom.store(%p, %w)
  loom.store(%first, %w)
  loom.return
}

// CHECK-LABEL: name = not_into_a_loop_that_stores
// CHECK:       loom.loop
// CHECK:       loom.load(%p
loom.func<name = not_into_a_loop_that_stores, workgroup_size = [1, 1, 1], noalias>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %first = loom.access(%x, %zero) : ptr<storage, u32>
  %at = loom.load(%first) : u32
  %p = loom.access(%y, %at) : ptr<storage, u32>
  loom.store(%p, %at)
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
