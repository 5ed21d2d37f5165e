// RUN: loomc-opt -p cse %s | filecheck %s

%a = loom.global<name = a, group = 0, binding = 0> : ptr<storage, u32>
%b = loom.global<name = b, group = 0, binding = 1> : ptr<storage, u32>
%own = loom.global<name = own> : ptr<private, u32>

// CHECK-LABEL: name = commuted
// CHECK-NEXT:  [[S:%\w+]] = loom.add
// CHECK-NEXT:  loom.mul([[S]], [[S]])
loom.func<name = commuted, returns = :u32> (%x: u32, %y: u32) {
  %s = loom.add(%x, %y) : u32
  %t = loom.add(%y, %x) : u32
  %r = loom.mul(%s, %t) : u32
  loom.return(%r)
}

// CHECK-LABEL: name = load_past_another_space
// CHECK-NEXT:  [[S:%\w+]] = loom.load
// CHECK-NEXT:  loom.store
// CHECK-NEXT:  loom.add([[S]], [[S]])
loom.func<name = load_past_another_space, returns = :u32> (%x: u32) {
  %s = loom.load(%a) : u32
  loom.store(%own, %x)
  %t = loom.load(%a) : u32
  %r = loom.add(%s, %t) : u32
  loom.return(%r)
}

// CHECK-LABEL: name = keeps_what_differs
// CHECK-COUNT-2: loom.constant
// CHECK-COUNT-2: loom.sub(
// CHECK:       loom.sub<exact>
loom.func<name = keeps_what_differs, returns = :array<f32, 5>> (%x: f32, %y: f32) {
  %plus = loom.constant<0.0> : f32
  %minus = loom.constant<-0.0> : f32
  %s = loom.sub(%x, %y) : f32
  %t = loom.sub(%y, %x) : f32
  %u = loom.sub<exact>(%x, %y) : f32
  %r = loom.construct(%plus, %minus, %s, %t, %u) : array<f32, 5>
  loom.return(%r)
}

// A store to any buffer, a barrier, an atomic and a call may each change %a.
// CHECK-LABEL: name = keeps_loads_of_what_may_change
// CHECK-COUNT-5: loom.load(%a)
loom.func<name = keeps_loads_of_what_may_change, returns = :array<u32, 5>> (%x: u32) {
  %r = loom.load(%a) : u32
  loom.store(%b, %x)
  %s = loom.load(%a) : u32
  loom.barrier<[storage]>
  %t = loom.load(%a) : u32
  %old = loom.atomic<add>(%a, %x) : u32
  %u = loom.load(%a) : u32
  %sum = loom.call<commuted>(%x, %x) : u32
  %v = loom.load(%a) : u32
  %all = loom.construct(%r, %s, %t, %u, %v) : array<u32, 5>
  loom.return(%all)
}

// CHECK-LABEL: name = keeps_a_load_that_a_later_run_changes
// CHECK-COUNT-2: loom.load
loom.func<name = keeps_a_load_that_a_later_run_changes, returns = :u32> (%x: u32) {
  %before = loom.load(%own) : u32
  %r = loom.loop : u32 {
    %now = loom.load(%own) : u32
    %same = loom.eq(%now, %x) : bool
    loom.if(%same) { loom.break(%now) } { loom.yield }
    loom.store(%own, %x)
    loom.continue
  }
  loom.return(%r)
}

// CHECK-LABEL: name = keeps_subgroup_ops_and_what_is_out_of_scope
// CHECK:       loom.subgroup
// CHECK:       loom.subgroup
// CHECK-COUNT-2: loom.not
loom.func<name = keeps_subgroup_ops_and_what_is_out_of_scope, returns = :u32> (%c: bool, %x: u32) {
  %all = loom.subgroup<add, off>(%x) : u32
  %r = loom.if(%c) : u32 {
    %some = loom.subgroup<add, off>(%x) : u32
    %n = loom.not(%all) : u32
    loom.yield(%some)
  } {
    %m = loom.not(%all) : u32
    loom.yield(%m)
  }
  loom.return(%r)
}

// CHECK-LABEL: name = merges_before_a_barrier_and_not_across_it
// CHECK-COUNT-2: loom.load
// CHECK-NOT:   loom.load
loom.func<name = merges_before_a_barrier_and_not_across_it, returns = :array<u32, 3>> (%x: u32) {
  %r = loom.load(%a) : u32
  %s = loom.load(%a) : u32
  loom.barrier<[storage]>
  %t = loom.load(%a) : u32
  %all = loom.construct(%r, %s, %t) : array<u32, 3>
  loom.return(%all)
}
