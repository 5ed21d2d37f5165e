// RUN: loomc-opt -p inline %s | filecheck %s

// CHECK:       loom.global
// CHECK-NEXT:  loom.func<name = main
// CHECK-NOT:   loom.call
// CHECK:       loom.loop
// CHECK:       loom.break
// CHECK:       loom.mul
// CHECK:       loom.store
// CHECK:       loom.loop
// CHECK:       loom.mul
// CHECK:       loom.store
// CHECK-NEXT:  loom.return
// CHECK-NOT:   loom.func
%io = loom.global<name = io, group = 0, binding = 0> : ptr<storage, array<u32>>

loom.func<name = square_if_small, returns = :u32> (%x: u32) {
  %nine = loom.constant<9> : u32
  %large = loom.lt(%nine, %x) : bool
  loom.if(%large) { loom.return(%nine) } { loom.yield }
  %r = loom.mul(%x, %x) : u32
  loom.return(%r)
}

loom.func<name = update> (%p: ptr<storage, u32>) {
  %old = loom.load(%p) : u32
  %new = loom.call<square_if_small>(%old) : u32
  loom.store(%p, %new)
  loom.return
}

loom.func<name = main, workgroup_size = [8, 1, 1]>(%io) {
  %i = loom.builtin<local_invocation_index> : u32
  %p = loom.access(%io, %i) : ptr<storage, u32>
  loom.call<update>(%p)
  loom.call<update>(%p)
  loom.return
}

loom.func<name = never_called> { loom.return }

// A module without kernels keeps its functions and their calls.
// RUN: loomc-opt -p inline %S/build_ssa.mlir | filecheck %s --check-prefix LIBRARY
// LIBRARY: loom.call<put>
// LIBRARY: loom.func<name = put>
