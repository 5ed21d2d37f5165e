// RUN: loomc-opt -p version-alignment %s | filecheck %s

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<u32>, read>
%y = loom.global<name = y, group = 0, binding = 1> : ptr<storage, array<u32>>

// CHECK-LABEL:   name = a_row_each
// CHECK:         loom.and
// CHECK-NEXT:    loom.eq
// CHECK-NEXT:    loom.if({{%\w+}}) : u32, u32, u32, u32
// CHECK-NEXT:    loom.and
// CHECK-COUNT-4: loom.load
// CHECK-NEXT:    loom.yield
// CHECK-COUNT-4: loom.load
// CHECK-NEXT:    loom.yield
loom.func<name = a_row_each, workgroup_size = [4, 1, 1], noalias>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %four = loom.constant<4> : u32
  %i = loom.builtin<local_invocation_index> : u32
  %first = loom.access(%x, %zero) : ptr<storage, u32, read>
  %pitch = loom.load(%first) : u32
  %start = loom.mul(%i, %pitch) : u32
  %sum = loom.loop<nounroll>(%zero, %zero) : u32 (%k: u32, %s0: u32) {
    %more = loom.le(%k, %four) : bool
    loom.if(%more) { loom.yield } { loom.break(%s0) }
    %j0 = loom.add(%start, %k) : u32
    %p0 = loom.access(%x, %j0) : ptr<storage, u32, read>
    %v0 = loom.load(%p0) : u32
    %s1 = loom.add(%s0, %v0) : u32
    %j1 = loom.add(%j0, %one) : u32
    %p1 = loom.access(%x, %j1) : ptr<storage, u32, read>
    %v1 = loom.load(%p1) : u32
    %s2 = loom.add(%s1, %v1) : u32
    %j2 = loom.add(%j1, %one) : u32
    %p2 = loom.access(%x, %j2) : ptr<storage, u32, read>
    %v2 = loom.load(%p2) : u32
    %s3 = loom.add(%s2, %v2) : u32
    %j3 = loom.add(%j2, %one) : u32
    %p3 = loom.access(%x, %j3) : ptr<storage, u32, read>
    %v3 = loom.load(%p3) : u32
    %s4 = loom.add(%s3, %v3) : u32
    %next = loom.add(%k, %four) : u32
    loom.continue(%next, %s4)
  }
  %to = loom.access(%y, %i) : ptr<storage, u32>
  loom.store(%to, %sum)
  loom.return
}

// Neighbouring invocations would take different sides.
// CHECK-LABEL: name = not_a_sliding_window
// CHECK-NOT:   loom.and
loom.func<name = not_a_sliding_window, workgroup_size = [4, 1, 1], noalias>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %four = loom.constant<4> : u32
  %i = loom.builtin<local_invocation_index> : u32
  %first = loom.access(%x, %zero) : ptr<storage, u32, read>
  %pitch = loom.load(%first) : u32
  %start = loom.add(%i, %pitch) : u32
  %sum = loom.loop<nounroll>(%zero, %zero) : u32 (%k: u32, %s0: u32) {
    %more = loom.le(%k, %four) : bool
    loom.if(%more) { loom.yield } { loom.break(%s0) }
    %j0 = loom.add(%start, %k) : u32
    %p0 = loom.access(%x, %j0) : ptr<storage, u32, read>
    %v0 = loom.load(%p0) : u32
    %s1 = loom.add(%s0, %v0) : u32
    %j1 = loom.add(%j0, %one) : u32
    %p1 = loom.access(%x, %j1) : ptr<storage, u32, read>
    %v1 = loom.load(%p1) : u32
    %s2 = loom.add(%s1, %v1) : u32
    %j2 = loom.add(%j1, %one) : u32
    %p2 = loom.access(%x, %j2) : ptr<storage, u32, read>
    %v2 = loom.load(%p2) : u32
    %s3 = loom.add(%s2, %v2) : u32
    %j3 = loom.add(%j2, %one) : u32
    %p3 = loom.access(%x, %j3) : ptr<storage, u32, read>
    %v3 = loom.load(%p3) : u32
    %s4 = loom.add(%s3, %v3) : u32
    %next = loom.add(%k, %four) : u32
    loom.continue(%next, %s4)
  }
  %to = loom.access(%y, %i) : ptr<storage, u32>
  loom.store(%to, %sum)
  loom.return
}
