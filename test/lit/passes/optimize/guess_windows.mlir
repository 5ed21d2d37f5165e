// RUN: loomc-opt -p guess-windows %s | filecheck %s

%y = loom.global<name = y, group = 0, binding = 0> : ptr<storage, array<i32>>
%p = loom.global<name = p, group = 0, binding = 1> : ptr<uniform, i32, read>

// Radii of 1, 2 and 3 come before the general loop.
// CHECK-LABEL:   name = from_minus_r_to_r
// CHECK-COUNT-4: loom.loop
// CHECK-NOT:     loom.loop
loom.func<name = from_minus_r_to_r, workgroup_size = [1, 1, 1]>(%y, %p) {
  %zero = loom.constant<0> : i32
  %one = loom.constant<1> : i32
  %at = loom.constant<0> : u32
  %r = loom.load(%p) : i32
  %first = loom.neg(%r) : i32
  %most = loom.constant<20> : i32
  %sum = loom.loop(%first, %zero) : i32 (%d: i32, %s: i32) {
    %more = loom.le(%d, %r) : bool
    loom.if(%more) { loom.yield } { loom.break(%s) }
    %enough = loom.le(%most, %s) : bool
    loom.if(%enough) { loom.break(%s) } { loom.yield }
    %new = loom.add(%s, %one) : i32
    %next = loom.add(%d, %one) : i32
    loom.continue(%next, %new)
  }
  %to = loom.access(%y, %at) : ptr<storage, i32>
  loom.store(%to, %sum)
  loom.return
}

// CHECK-LABEL: name = not_a_lone_loop_from_zero
// CHECK-NOT:   loom.eq
loom.func<name = not_a_lone_loop_from_zero, workgroup_size = [1, 1, 1]>(%y, %p) {
  %zero = loom.constant<0> : i32
  %one = loom.constant<1> : i32
  %at = loom.constant<0> : u32
  %n = loom.load(%p) : i32
  %most = loom.constant<20> : i32
  %sum = loom.loop(%zero, %zero) : i32 (%d: i32, %s: i32) {
    %more = loom.lt(%d, %n) : bool
    loom.if(%more) { loom.yield } { loom.break(%s) }
    %enough = loom.le(%most, %s) : bool
    loom.if(%enough) { loom.break(%s) } { loom.yield }
    %new = loom.add(%s, %one) : i32
    %next = loom.add(%d, %one) : i32
    loom.continue(%next, %new)
  }
  %to = loom.access(%y, %at) : ptr<storage, i32>
  loom.store(%to, %sum)
  loom.return
}
