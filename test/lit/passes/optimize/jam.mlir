// RUN: loomc-opt -p jam %s | filecheck %s
// RUN: loomc-opt -p jam{checked=false} %s | filecheck %s --check-prefix UNCHECKED

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<u32>, read>
%y = loom.global<name = y, group = 0, binding = 1> : ptr<storage, array<u32>>
%slot = loom.global<name = slot> : ptr<workgroup, u32>

// CHECK-LABEL: name = copies_share_a_loop_and_its_load
// CHECK:       loom.loop({{.*}}) : u32, u32
// CHECK:       [[TERM:%\w+]] = loom.load
// CHECK-NEXT:  loom.add({{%\w+}}, [[TERM]])
// CHECK-NEXT:  loom.add({{%\w+}}, [[TERM]])
// CHECK-NOT:   loom.loop
// CHECK-COUNT-2: loom.store
loom.func<name = copies_share_a_loop_and_its_load, workgroup_size = [1, 1, 1]>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %two = loom.constant<2> : u32
  loom.loop<nounroll, parallel = 2>(%zero) (%c: u32) {
    %done = loom.le(%two, %c) : bool
    loom.if(%done) { loom.break } { loom.yield }
    %from = loom.access(%x, %c) : ptr<storage, u32, read>
    %v = loom.load(%from) : u32
    %to = loom.access(%y, %c) : ptr<storage, u32>
    %sum = loom.loop(%zero, %v) : u32 (%k: u32, %s: u32) {
      %more = loom.lt(%k, %two) : bool
      loom.if(%more) { loom.yield } { loom.break(%s) }
      %p = loom.access(%x, %k) : ptr<storage, u32, read>
      %term = loom.load(%p) : u32
      %new = loom.add(%s, %term) : u32
      %later = loom.add(%k, %one) : u32
      loom.continue(%later, %new)
    }
    loom.store(%to, %sum)
    %next = loom.add(%c, %one) : u32
    loom.continue(%next)
  }
  loom.return
}

// CHECK-LABEL: name = a_loop_that_they_leave_apart_is_repeated
// CHECK-NOT:   parallel
// CHECK-COUNT-2: loom.loop(
loom.func<name = a_loop_that_they_leave_apart_is_repeated, workgroup_size = [1, 1, 1]>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %two = loom.constant<2> : u32
  loom.loop<nounroll, parallel = 2>(%zero) (%c: u32) {
    %done = loom.le(%two, %c) : bool
    loom.if(%done) { loom.break } { loom.yield }
    %from = loom.access(%x, %c) : ptr<storage, u32, read>
    %v = loom.load(%from) : u32
    %to = loom.access(%y, %c) : ptr<storage, u32>
    %n = loom.and(%v, %two) : u32
    %sum = loom.loop(%zero, %v) : u32 (%k: u32, %s: u32) {
      %more = loom.lt(%k, %n) : bool
      loom.if(%more) { loom.yield } { loom.break(%s) }
      %p = loom.access(%x, %k) : ptr<storage, u32, read>
      %term = loom.load(%p) : u32
      %new = loom.add(%s, %term) : u32
      %later = loom.add(%k, %one) : u32
      loom.continue(%later, %new)
    }
    loom.store(%to, %sum)
    %next = loom.add(%c, %one) : u32
    loom.continue(%next)
  }
  loom.return
}

// CHECK-LABEL:     name = a_divergent_branch_is_predicated
// CHECK-COUNT-4:   loom.load
// CHECK-NEXT:      loom.if
// CHECK-NEXT:      loom.store
// CHECK:           loom.if
// CHECK-NEXT:      loom.store
// UNCHECKED-LABEL: name = a_divergent_branch_is_predicated
// UNCHECKED:       loom.if
// UNCHECKED-NEXT:  loom.load
loom.func<name = a_divergent_branch_is_predicated, workgroup_size = [1, 1, 1]>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %two = loom.constant<2> : u32
  loom.loop<nounroll, parallel = 2>(%zero) (%c: u32) {
    %done = loom.le(%two, %c) : bool
    loom.if(%done) { loom.break } { loom.yield }
    %from = loom.access(%x, %c) : ptr<storage, u32, read>
    %v = loom.load(%from) : u32
    %to = loom.access(%y, %c) : ptr<storage, u32>
    %small = loom.le(%v, %two) : bool
    loom.if(%small) {
      %p = loom.access(%x, %v) : ptr<storage, u32, read>
      %w = loom.load(%p) : u32
      loom.store(%to, %w)
      loom.yield
    } {
      loom.yield
    }
    %next = loom.add(%c, %one) : u32
    loom.continue(%next)
  }
  loom.return
}

// CHECK-LABEL: name = each_has_its_own_workgroup_memory
// CHECK:       loom.store(%slot,
// CHECK-NEXT:  loom.store([[OTHER:%\w+]],
// CHECK-NEXT:  loom.barrier
// CHECK-NEXT:  loom.load(%slot)
// CHECK-NEXT:  loom.load([[OTHER]])
loom.func<name = each_has_its_own_workgroup_memory, workgroup_size = [1, 1, 1]>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %two = loom.constant<2> : u32
  loom.loop<nounroll, parallel = 2>(%zero) (%c: u32) {
    %done = loom.le(%two, %c) : bool
    loom.if(%done) { loom.break } { loom.yield }
    %from = loom.access(%x, %c) : ptr<storage, u32, read>
    %v = loom.load(%from) : u32
    %to = loom.access(%y, %c) : ptr<storage, u32>
    loom.store(%slot, %v)
    loom.barrier<[workgroup]>
    %w = loom.load(%slot) : u32
    loom.store(%to, %w)
    %next = loom.add(%c, %one) : u32
    loom.continue(%next)
  }
  loom.return
}

// CHECK-LABEL: name = not_with_another_exit
// CHECK:       parallel = 2
loom.func<name = not_with_another_exit, workgroup_size = [1, 1, 1]>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %two = loom.constant<2> : u32
  loom.loop<nounroll, parallel = 2>(%zero) (%c: u32) {
    %done = loom.le(%two, %c) : bool
    loom.if(%done) { loom.break } { loom.yield }
    %from = loom.access(%x, %c) : ptr<storage, u32, read>
    %v = loom.load(%from) : u32
    %to = loom.access(%y, %c) : ptr<storage, u32>
    %stop = loom.eq(%v, %two) : bool
    loom.if(%stop) { loom.break } { loom.yield }
    loom.store(%to, %v)
    %next = loom.add(%c, %one) : u32
    loom.continue(%next)
  }
  loom.return
}
