// RUN: loomc-opt -p check-bounds %s | filecheck %s

%io = loom.global<name = io, group = 0, binding = 0> : ptr<storage, array<u32>>
%grid = loom.global<name = grid, group = 0, binding = 1> : ptr<storage, array<array<u32, 4>, 2>>

// CHECK-LABEL: name = load_gives_zero
// CHECK:       [[ZERO:%\w+]] = loom.constant<0>
// CHECK:       [[N:%\w+]] = loom.length(%io)
// CHECK:       [[IN:%\w+]] = loom.lt({{%\w+}}, [[N]])
// CHECK-NEXT:  loom.if([[IN]]) : u32 {
// CHECK-NEXT:  loom.load
// CHECK:       loom.yield([[ZERO]])
loom.func<name = load_gives_zero, returns = :u32> (%i: u32) {
  %p = loom.access(%io, %i) : ptr<storage, u32>
  %r = loom.load(%p) : u32
  loom.return(%r)
}

// CHECK-LABEL: name = store_tests_every_index
// CHECK:       [[IN:%\w+]] = loom.and
// CHECK-NEXT:  loom.if([[IN]]) {
// CHECK-NEXT:  loom.store
loom.func<name = store_tests_every_index> (%i: u32, %j: u32) {
  %row = loom.access(%grid, %i) : ptr<storage, array<u32, 4>>
  %p = loom.access(%row, %j) : ptr<storage, u32>
  loom.store(%p, %j)
  loom.return
}

// CHECK-LABEL: name = atomic
// CHECK:       loom.if
// CHECK-NEXT:  loom.atomic
loom.func<name = atomic, returns = :u32> (%i: u32) {
  %p = loom.access(%io, %i) : ptr<storage, u32>
  %r = loom.atomic<add>(%p, %i) : u32
  loom.return(%r)
}

// CHECK-LABEL: name = never_in_bounds
// CHECK-NOT:   loom.load
// CHECK:       loom.return
loom.func<name = never_in_bounds, returns = :u32> (%x: array<u32, 4>) {
  %four = loom.constant<4> : u32
  %v = loom.var(%x) : ptr<function, array<u32, 4>>
  %p = loom.access(%v, %four) : ptr<function, u32>
  %r = loom.load(%p) : u32
  loom.return(%r)
}

// CHECK-LABEL: name = masked_needs_no_guard
// CHECK-NOT:   loom.if
loom.func<name = masked_needs_no_guard, returns = :u32> (%x: array<u32, 4>, %i: u32) {
  %three = loom.constant<3> : u32
  %v = loom.var(%x) : ptr<function, array<u32, 4>>
  %low = loom.and(%i, %three) : u32
  %p = loom.access(%v, %low) : ptr<function, u32>
  %r = loom.load(%p) : u32
  loom.return(%r)
}

// CHECK-LABEL: name = tested_needs_no_guard
// CHECK:       loom.if
// CHECK-NOT:   loom.if
loom.func<name = tested_needs_no_guard> (%i: u32) {
  %n = loom.length(%io) : u32
  %past = loom.le(%n, %i) : bool
  loom.if(%past) { loom.return } { loom.yield }
  %p = loom.access(%io, %i) : ptr<storage, u32>
  loom.store(%p, %n)
  loom.return
}

// CHECK-LABEL: name = tested_one_too_far
// CHECK:       loom.if
// CHECK:       loom.if
// CHECK-NEXT:  loom.store
loom.func<name = tested_one_too_far> (%i: u32) {
  %n = loom.length(%io) : u32
  %past = loom.lt(%n, %i) : bool
  loom.if(%past) { loom.return } { loom.yield }
  %p = loom.access(%io, %i) : ptr<storage, u32>
  loom.store(%p, %n)
  loom.return
}
