// RUN: loomc-opt -p coarsen-products %s | filecheck %s

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<u32>, read>
%y = loom.global<name = y, group = 0, binding = 1> : ptr<storage, array<u32>>

// Sixteen sums share eight loads. A small grid keeps the first form.
// CHECK-LABEL:    name = each_load_follows_one_axis
// CHECK:          num_workgroups
// CHECK:          loom.loop(
// CHECK-COUNT-8:  loom.load
// CHECK-NOT:      loom.load
// CHECK:          loom.continue
// CHECK-COUNT-16: loom.store
loom.func<name = each_load_follows_one_axis, workgroup_size = [2, 2, 1], noalias>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %column = loom.extract<0>(%id) : u32
  %row = loom.extract<1>(%id) : u32
  %both = loom.xor(%row, %column) : u32
  %n = loom.length(%x) : u32
  %sum = loom.loop(%zero, %zero) : u32 (%k: u32, %s: u32) {
    %more = loom.lt(%k, %n) : bool
    loom.if(%more) { loom.yield } { loom.break(%s) }
    %i = loom.add(%row, %k) : u32
    %j = loom.sub(%column, %k) : u32
    %p = loom.access(%x, %i) : ptr<storage, u32, read>
    %q = loom.access(%x, %j) : ptr<storage, u32, read>
    %a = loom.load(%p) : u32
    %b = loom.load(%q) : u32
    %term = loom.mul(%a, %b) : u32
    %new = loom.add(%s, %term) : u32
    %next = loom.add(%k, %one) : u32
    loom.continue(%next, %new)
  }
  %above = loom.mul(%row, %n) : u32
  %at = loom.add(%above, %column) : u32
  %to = loom.access(%y, %at) : ptr<storage, u32>
  loom.store(%to, %sum)
  loom.return
}

// CHECK-LABEL: name = not_when_a_load_follows_both
// CHECK-NOT:   num_workgroups
loom.func<name = not_when_a_load_follows_both, workgroup_size = [2, 2, 1], noalias>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %column = loom.extract<0>(%id) : u32
  %row = loom.extract<1>(%id) : u32
  %both = loom.xor(%row, %column) : u32
  %n = loom.length(%x) : u32
  %sum = loom.loop(%zero, %zero) : u32 (%k: u32, %s: u32) {
    %more = loom.lt(%k, %n) : bool
    loom.if(%more) { loom.yield } { loom.break(%s) }
    %i = loom.add(%row, %k) : u32
    %j = loom.sub(%both, %k) : u32
    %p = loom.access(%x, %i) : ptr<storage, u32, read>
    %q = loom.access(%x, %j) : ptr<storage, u32, read>
    %a = loom.load(%p) : u32
    %b = loom.load(%q) : u32
    %term = loom.mul(%a, %b) : u32
    %new = loom.add(%s, %term) : u32
    %next = loom.add(%k, %one) : u32
    loom.continue(%next, %new)
  }
  %above = loom.mul(%row, %n) : u32
  %at = loom.add(%above, %column) : u32
  %to = loom.access(%y, %at) : ptr<storage, u32>
  loom.store(%to, %sum)
  loom.return
}
