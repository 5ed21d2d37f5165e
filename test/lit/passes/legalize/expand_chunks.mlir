// RUN: loomc-opt -p expand-chunks %s | filecheck %s

// CHECK:     %x = loom.global
// CHECK-DAG: loom.global<name = x, group = 0, binding = 0>(%x) : ptr<storage, array<vec4<u32>>>
%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<u32>>
%y = loom.global<name = y, group = 0, binding = 1> : ptr<storage, array<u32>>

// CHECK-LABEL: name = copy
// CHECK:       loom.if(%inside) : vec4<u32>
// CHECK-NEXT:    loom.load
// CHECK:       loom.if(%fits)
// CHECK-NEXT:    loom.store
// CHECK-NOT:   chunk.
loom.func<name = copy, workgroup_size = [8, 1, 1]>(%x, %y) {
  %four = loom.constant<4> : u32
  %i = loom.builtin<local_invocation_index> : u32
  %words = loom.length(%x) : u32
  %chunks = loom.div(%words, %four) : u32
  %inside = loom.lt(%i, %chunks) : bool
  %v = chunk.load<size = 16>(%x, %i, %inside) : vec4<u32>
  %last = loom.extract<3>(%v) : u32
  %room = loom.length(%y) : u32
  %fits = loom.lt(%i, %room) : bool
  chunk.store<size = 4>(%y, %i, %fits, %last)
  loom.return
}

// CHECK-LABEL: name = plain
// CHECK-NEXT:  loom.builtin
// CHECK-NEXT:  loom.access
// CHECK-NEXT:  loom.store
// CHECK-NEXT:  loom.return
loom.func<name = plain, workgroup_size = [8, 1, 1]>(%y) {
  %i = loom.builtin<local_invocation_index> : u32
  %p = loom.access(%y, %i) : ptr<storage, u32>
  loom.store(%p, %i)
  loom.return
}
