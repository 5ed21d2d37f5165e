// RUN: loomc-opt -p 'specialize{assumed="p+4=3"}' %s | filecheck %s
// RUN: loomc-opt -p 'specialize{known="p+4=3" sizes="y=24" groups=5,1,1},dce' %s | filecheck %s --check-prefix KNOWN

// KNOWN: name = y, {{.*}} length = 6
%y = loom.global<name = y, group = 0, binding = 0> : ptr<storage, array<u32>>
%p = loom.global<name = p, group = 0, binding = 1> : ptr<uniform, array<vec4<u32>, 2>, read>

// CHECK-LABEL: name = one_lane_of_a_vector
// CHECK:       [[THREE:%\w+]] = loom.constant<3>
// CHECK:       [[HOLDS:%\w+]] = loom.eq({{.*}}, [[THREE]])
// CHECK:       loom.if<fallback>([[HOLDS]])
// CHECK:       loom.construct({{%\w+}}, [[THREE]], {{%\w+}}, {{%\w+}})
// CHECK:       loom.store
// CHECK:       } {
// CHECK-NOT:   loom.construct
// CHECK:       loom.store
// KNOWN-LABEL: name = one_lane_of_a_vector
// KNOWN-NOT:   loom.if
// KNOWN:       loom.construct
loom.func<name = one_lane_of_a_vector, workgroup_size = [1, 1, 1]>(%y, %p) {
  %zero = loom.constant<0> : u32
  %row = loom.access(%p, %zero) : ptr<uniform, vec4<u32>, read>
  %v = loom.load(%row) : vec4<u32>
  %n = loom.extract<1>(%v) : u32
  %to = loom.access(%y, %zero) : ptr<storage, u32>
  loom.store(%to, %n)
  loom.return
}

// CHECK-LABEL: name = a_dynamic_index_is_left
// CHECK-NOT:   loom.if
// CHECK:       loom.return
loom.func<name = a_dynamic_index_is_left, workgroup_size = [2, 1, 1]>(%y, %p) {
  %i = loom.builtin<local_invocation_index> : u32
  %row = loom.access(%p, %i) : ptr<uniform, vec4<u32>, read>
  %v = loom.load(%row) : vec4<u32>
  %n = loom.extract<1>(%v) : u32
  %to = loom.access(%y, %i) : ptr<storage, u32>
  loom.store(%to, %n)
  loom.return
}

// KNOWN-LABEL: name = the_length_and_the_grid
// KNOWN-SAME:  grid = [5, 1, 1]
// KNOWN-NOT:   loom.length
// KNOWN-NOT:   loom.builtin
// KNOWN:       loom.return
loom.func<name = the_length_and_the_grid, workgroup_size = [1, 1, 1]>(%y) {
  %counts = loom.builtin<num_workgroups> : vec3<u32>
  %i = loom.extract<0>(%counts) : u32
  %n = loom.length(%y) : u32
  %to = loom.access(%y, %i) : ptr<storage, u32>
  loom.store(%to, %n)
  loom.return
}
