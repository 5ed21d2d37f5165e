// RUN: loomc-opt -p demote-to-memory %s | filecheck %s

%y = loom.global<name = y, group = 0, binding = 0> : ptr<storage, array<u32, 2>>

// The loop swaps its parameters, so both are loaded before either is stored.
// CHECK-LABEL:   name = swaps
// CHECK-COUNT-4: loom.var
// CHECK:         loom.loop {
// CHECK-COUNT-3: loom.load
// CHECK:         loom.break
// CHECK-COUNT-3: loom.store
// CHECK-NEXT:    loom.continue
loom.func<name = swaps, workgroup_size = [1, 1, 1]>(%y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %three = loom.constant<3> : u32
  %p = loom.access(%y, %zero) : ptr<storage, u32>
  %first = loom.load(%p) : u32
  %last = loom.loop(%zero, %first, %one) : u32 (%k: u32, %a: u32, %b: u32) {
    %more = loom.lt(%k, %three) : bool
    loom.if(%more) { loom.yield } { loom.break(%b) }
    %next = loom.add(%k, %one) : u32
    loom.continue(%next, %b, %a)
  }
  %q = loom.access(%y, %one) : ptr<storage, u32>
  loom.store(%q, %last)
  loom.return
}
