// RUN: loomc-opt -p select-elements %s | filecheck %s

// CHECK-LABEL: name = only_the_elements_in_reach
// CHECK-COUNT-2: loom.select
// CHECK-NOT:   loom.select
// CHECK:       loom.load(%first)
loom.func<name = only_the_elements_in_reach, returns = :u32> (%n: u32, %v: u32) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %values = loom.constant<[5, 6, 7]> : array<u32, 3>
  %a = loom.var(%values) : ptr<function, array<u32, 3>>
  %j = loom.and(%n, %one) : u32
  %p = loom.access(%a, %j) : ptr<function, u32>
  loom.store(%p, %v)
  %first = loom.access(%a, %zero) : ptr<function, u32>
  %r = loom.load(%first) : u32
  loom.return(%r)
}

// CHECK-LABEL: name = out_of_bounds_gives_zero
// CHECK:       [[ZERO:%\w+]] = loom.constant<0>
// CHECK:       loom.select({{%\w+}}, {{%\w+}}, [[ZERO]])
// CHECK-COUNT-2: loom.select
// CHECK-NEXT:  loom.return
loom.func<name = out_of_bounds_gives_zero, returns = :u32> (%n: u32) {
  %values = loom.constant<[5, 6, 7]> : array<u32, 3>
  %a = loom.var(%values) : ptr<function, array<u32, 3>>
  %p = loom.access(%a, %n) : ptr<function, u32>
  %r = loom.load(%p) : u32
  loom.return(%r)
}

// CHECK-LABEL: name = not_if_selects_cost_more
// CHECK-NOT:   loom.select
loom.func<name = not_if_selects_cost_more, returns = :u32> (%n: u32) {
  %values = loom.constant<[5, 6, 7, 8, 9]> : array<u32, 5>
  %a = loom.var(%values) : ptr<function, array<u32, 5>>
  %p = loom.access(%a, %n) : ptr<function, u32>
  %r = loom.load(%p) : u32
  loom.return(%r)
}
