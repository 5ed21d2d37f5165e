// RUN: loomc-opt -p sink-stores %s | filecheck %s

%y = loom.global<name = y, group = 0, binding = 0> : ptr<storage, array<u32>>

// CHECK-LABEL: name = one_place_by_two_sums
// CHECK:       [[V:%\w+]] = loom.if(%odd) : u32
// CHECK-NOT:   loom.store
// CHECK:       loom.yield(%i)
// CHECK:       loom.store({{%\w+}}, [[V]])
// CHECK-NEXT:  loom.return
loom.func<name = one_place_by_two_sums, workgroup_size = [2, 1, 1]>(%y) {
  %one = loom.constant<1> : u32
  %i = loom.builtin<local_invocation_index> : u32
  %odd = loom.eq(%i, %one) : bool
  loom.if(%odd) {
    %j = loom.add(%i, %one) : u32
    %p = loom.access(%y, %j) : ptr<storage, u32>
    loom.store(%p, %one)
    loom.yield
  } {
    %k = loom.add(%one, %i) : u32
    %q = loom.access(%y, %k) : ptr<storage, u32>
    loom.store(%q, %i)
    loom.yield
  }
  loom.return
}

// CHECK-LABEL: name = not_to_two_places
// CHECK-COUNT-2: loom.store
loom.func<name = not_to_two_places, workgroup_size = [2, 1, 1]>(%y) {
  %one = loom.constant<1> : u32
  %i = loom.builtin<local_invocation_index> : u32
  %odd = loom.eq(%i, %one) : bool
  %to = loom.access(%y, %i) : ptr<storage, u32>
  %other = loom.access(%y, %one) : ptr<storage, u32>
  loom.if(%odd) { loom.store(%other, %one) loom.yield } { loom.store(%to, %i) loom.yield }
  loom.return
}

// CHECK-LABEL: name = not_past_a_load
// CHECK-COUNT-2: loom.store
loom.func<name = not_past_a_load, workgroup_size = [2, 1, 1]>(%y) {
  %one = loom.constant<1> : u32
  %i = loom.builtin<local_invocation_index> : u32
  %odd = loom.eq(%i, %one) : bool
  %to = loom.access(%y, %i) : ptr<storage, u32>
  %r = loom.if(%odd) : u32 {
    loom.store(%to, %one)
    %v = loom.load(%to) : u32
    loom.yield(%v)
  } {
    loom.store(%to, %i)
    loom.yield(%i)
  }
  loom.return
}
