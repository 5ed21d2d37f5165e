// RUN: loomc-opt -p coarsen-streams %s | filecheck %s

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<f32>, read>
%y = loom.global<name = y, group = 0, binding = 1> : ptr<storage, array<f32>>

// The fifth store is for a small grid.
// CHECK-LABEL:   name = a_copy
// CHECK:         num_workgroups
// CHECK-COUNT-4: loom.load
// CHECK-COUNT-5: loom.store
loom.func<name = a_copy, workgroup_size = [16, 1, 1], noalias>(%x, %y) {
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %i = loom.extract<0>(%id) : u32
  %from = loom.access(%x, %i) : ptr<storage, f32, read>
  %v = loom.load(%from) : f32
  %to = loom.access(%y, %i) : ptr<storage, f32>
  loom.store(%to, %v)
  loom.return
}

// CHECK-LABEL: name = not_with_a_costly_function
// CHECK-NOT:   num_workgroups
loom.func<name = not_with_a_costly_function, workgroup_size = [16, 1, 1], noalias>(%x, %y) {
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %i = loom.extract<0>(%id) : u32
  %from = loom.access(%x, %i) : ptr<storage, f32, read>
  %v = loom.load(%from) : f32
  %sine = loom.sin(%v) : f32
  %to = loom.access(%y, %i) : ptr<storage, f32>
  loom.store(%to, %sine)
  loom.return
}

// The test of the buffers' lengths, a loop for two short rows, and the loop as it was.
// CHECK-LABEL:   name = a_row_to_a_workgroup
// CHECK:         loom.length
// CHECK:         loom.loop<unroll = 4>
// CHECK-COUNT-2: loom.load
// CHECK:         loom.loop(
loom.func<name = a_row_to_a_workgroup, workgroup_size = [16, 1, 1], noalias>(%x, %y) {
  %zero = loom.constant<0.0> : f32
  %step = loom.constant<16> : u32
  %n = loom.length(%y) : u32
  %lane = loom.builtin<local_invocation_index> : u32
  %group = loom.builtin<workgroup_id> : vec3<u32>
  %row = loom.extract<0>(%group) : u32
  %start = loom.mul(%row, %n) : u32
  %sum = loom.loop(%lane, %zero) : f32 (%k: u32, %s: f32) {
    %more = loom.lt(%k, %n) : bool
    loom.if(%more) { loom.yield } { loom.break(%s) }
    %i = loom.add(%start, %k) : u32
    %from = loom.access(%x, %i) : ptr<storage, f32, read>
    %v = loom.load(%from) : f32
    %new = loom.add(%s, %v) : f32
    %next = loom.add(%k, %step) : u32
    loom.continue(%next, %new)
  }
  loom.barrier<[workgroup]>
  %own = loom.add(%start, %lane) : u32
  %to = loom.access(%y, %own) : ptr<storage, f32>
  loom.store(%to, %sum)
  loom.return
}
