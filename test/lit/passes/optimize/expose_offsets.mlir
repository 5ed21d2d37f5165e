// RUN: loomc-opt -p expose-offsets %s | filecheck %s

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<u32>>

// CHECK-LABEL: name = behind_a_conversion
// CHECK:       %[[BACK:.*]] = loom.constant<4294967295> : u32
// CHECK:       %[[BASE:.*]] = loom.add(%row, %row) : u32
// CHECK-NEXT:  %[[AT:.*]] = loom.add(%[[BASE]], %[[BACK]]) : u32
// CHECK-NEXT:  loom.access(%x, %[[AT]])
loom.func<name = behind_a_conversion, workgroup_size = [4, 1, 1]>(%x) {
  %back = loom.constant<-1> : i32
  %row = loom.builtin<local_invocation_index> : u32
  %k = loom.convert(%row) : i32
  %before = loom.add(%k, %back) : i32
  %column = loom.convert(%before) : u32
  %at = loom.add(%row, %column) : u32
  %p = loom.access(%x, %at) : ptr<storage, u32>
  loom.store(%p, %row)
  loom.return
}

// CHECK-LABEL: name = no_constant
// CHECK:       %[[AT:.*]] = loom.convert(%twice)
// CHECK-NEXT:  loom.access(%x, %[[AT]])
loom.func<name = no_constant, workgroup_size = [4, 1, 1]>(%x) {
  %row = loom.builtin<local_invocation_index> : u32
  %k = loom.convert(%row) : i32
  %twice = loom.add(%k, %k) : i32
  %at = loom.convert(%twice) : u32
  %p = loom.access(%x, %at) : ptr<storage, u32>
  loom.store(%p, %row)
  loom.return
}
