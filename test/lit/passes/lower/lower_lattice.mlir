// RUN: loomc-opt -p lower-lattice %s | filecheck %s --check-prefixes CHECK,TABLE
// RUN: loomc-opt -p 'lower-lattice{extents=48,24,20,14},dce' %s | filecheck %s --check-prefixes CHECK,INLINE
// RUN: loomc-opt -p 'lower-lattice{extents=8,6,5 ordering="even-odd:yxt"}' %s | filecheck %s --check-prefixes CHECK,INLINE
// RUN: loomc-opt -p 'lower-lattice{extents=24,16 ordering=morton}' %s | filecheck %s --check-prefixes CHECK,INLINE
// RUN: loomc-opt -p 'lower-lattice{extents=24,16 ordering=hilbert}' %s | filecheck %s --check-prefixes CHECK,INLINE

%out = loom.global<name = out, group = 0, binding = 2> : ptr<storage, array<u32>>

// A table is bound after the kernel's last buffer, and only by the kernels that read it.
// TABLE:       %[[NEIGHBORS:.*]] = loom.global<name = neighbors, group = 0, binding = 3> : ptr<storage, array<u32>, read>
// CHECK-LABEL: name = steps
// TABLE-SAME:  (%out, %[[NEIGHBORS]])
// INLINE-SAME: (%out)
// TABLE:       loom.access(%[[NEIGHBORS]],
// TABLE-NEXT:  loom.load
// INLINE-NOT:  {{lattice\.|loom\.(div|rem|load)}}
// CHECK:       loom.return
loom.func<name = steps, workgroup_size = [64, 1, 1]>(%out) {
  %one = loom.constant<1> : u32
  %site = loom.builtin<local_invocation_index> : u32
  %up = lattice.neighbor<forward>(%site, %one) : u32
  %mu = loom.and(%site, %one) : u32
  %across = lattice.neighbor<backward>(%up, %mu) : u32
  %p = loom.access(%out, %site) : ptr<storage, u32>
  loom.store(%p, %across)
  loom.return
}

// TABLE:       %[[COORDINATES:.*]] = loom.global<name = coordinates, group = 0, binding = 3>
// CHECK-LABEL: name = colours
// TABLE-SAME:  (%out, %[[COORDINATES]])
// INLINE-NOT:  {{lattice\.|loom\.(div|rem|load)}}
// CHECK:       loom.return
loom.func<name = colours, workgroup_size = [64, 1, 1]>(%out) {
  %one = loom.constant<1> : u32
  %site = loom.builtin<local_invocation_index> : u32
  %odd = lattice.parity(%site) : u32
  %x = lattice.coordinate(%site, %one) : u32
  %p = loom.access(%out, %x) : ptr<storage, u32>
  loom.store(%p, %odd)
  loom.return
}

// CHECK-NOT:   loom.global
// CHECK-LABEL: name = no_lattice
// CHECK-SAME:  (%out)
// CHECK-NEXT:  loom.return
loom.func<name = no_lattice, workgroup_size = [64, 1, 1]>(%out) {
  loom.return
}
