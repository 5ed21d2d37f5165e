// RUN: loomc-opt -p convert-ifs %s | filecheck %s

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<u32>, read>
%y = loom.global<name = y, group = 0, binding = 1> : ptr<storage, array<u32>>

// CHECK-LABEL: name = all_but_one_index
// CHECK:       loom.break
// CHECK:       loom.ne
// CHECK-NOT:   loom.if
// CHECK:       loom.load
// CHECK:       loom.select
// CHECK:       loom.continue
loom.func<name = all_but_one_index, workgroup_size = [2, 1, 1]>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %i = loom.builtin<local_invocation_index> : u32
  %n = loom.length(%x) : u32
  %sum = loom.loop(%zero, %zero) : u32 (%j: u32, %s: u32) {
    %more = loom.lt(%j, %n) : bool
    loom.if(%more) { loom.yield } { loom.break(%s) }
    %other = loom.ne(%j, %i) : bool
    %new = loom.if(%other) : u32 {
      %p = loom.access(%x, %j) : ptr<storage, u32, read>
      %v = loom.load(%p) : u32
      %added = loom.add(%s, %v) : u32
      loom.yield(%added)
    } {
      loom.yield(%s)
    }
    %next = loom.add(%j, %one) : u32
    loom.continue(%next, %new)
  }
  %to = loom.access(%y, %i) : ptr<storage, u32>
  loom.store(%to, %sum)
  loom.return
}

// CHECK-LABEL: name = not_one_index_alone
// CHECK-NOT:   loom.select
loom.func<name = not_one_index_alone, workgroup_size = [2, 1, 1]>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %i = loom.builtin<local_invocation_index> : u32
  %n = loom.length(%x) : u32
  %sum = loom.loop(%zero, %zero) : u32 (%j: u32, %s: u32) {
    %more = loom.lt(%j, %n) : bool
    loom.if(%more) { loom.yield } { loom.break(%s) }
    %own = loom.eq(%j, %i) : bool
    %new = loom.if(%own) : u32 {
      %p = loom.access(%x, %j) : ptr<storage, u32, read>
      %v = loom.load(%p) : u32
      loom.yield(%v)
    } {
      loom.yield(%s)
    }
    %next = loom.add(%j, %one) : u32
    loom.continue(%next, %new)
  }
  %to = loom.access(%y, %i) : ptr<storage, u32>
  loom.store(%to, %sum)
  loom.return
}
