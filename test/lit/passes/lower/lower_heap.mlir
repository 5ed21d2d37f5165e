// RUN: loomc-opt -p lower-heap %s | filecheck %s

%out = loom.global<name = out, group = 0, binding = 0> : ptr<storage, u32>
%other = loom.global<name = other, group = 0, binding = 1> : ptr<storage, u32>

// An object that does not escape is a variable, and then a register.
// CHECK-LABEL: name = stays_local
// CHECK-NEXT:  %x = loom.load(%out)
// CHECK-NEXT:  loom.store(%other, %x)
loom.func<name = stays_local, workgroup_size = [1, 1, 1]>(%out, %other) {
  %x = loom.load(%out) : u32
  %object = heap.alloc(%x) : ref<ptr<function, u32>>
  %p = heap.deref(%object) : ptr<function, u32>
  %y = loom.load(%p) : u32
  loom.store(%other, %y)
  loom.return
}

// The old object is live where the new one is made, so the new one searches for the other slot.
// CHECK-LABEL: name = outlives_an_iteration
// CHECK-NOT:   heap.
// CHECK:       loom.loop
// CHECK:       loom.loop
// CHECK:       loom.ne({{.*}}, %old)
// CHECK-NOT:   heap.
loom.func<name = outlives_an_iteration, workgroup_size = [1, 1, 1]>(%out, %other) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %three = loom.constant<3> : u32
  %first = heap.alloc(%three) : ref<ptr<function, u32>>
  loom.loop(%first, %zero) (%old: ref<ptr<function, u32>>, %k: u32) {
    %new = heap.alloc(%k) : ref<ptr<function, u32>>
    %p = heap.deref(%old) : ptr<function, u32>
    %x = loom.load(%p) : u32
    loom.store(%out, %x)
    %done = loom.le(%three, %k) : bool
    loom.if(%done) {
      loom.break
    } {
      loom.yield
    }
    %next = loom.add(%k, %one) : u32
    loom.continue(%new, %next)
  }
  loom.return
}

// CHECK-LABEL: name = chooses_a_global
// CHECK:       loom.store(%out
// CHECK:       loom.store(%other
loom.func<name = chooses_a_global, workgroup_size = [1, 1, 1]>(%out, %other) {
  %two = loom.constant<2> : u32
  %x = loom.load(%out) : u32
  %small = loom.lt(%x, %two) : bool
  %chosen = loom.if(%small) : ref<ptr<storage, u32>> {
    %a = heap.refer(%out) : ref<ptr<storage, u32>>
    loom.yield(%a)
  } {
    %b = heap.refer(%other) : ref<ptr<storage, u32>>
    loom.yield(%b)
  }
  %p = heap.deref(%chosen) : ptr<storage, u32>
  loom.store(%p, %two)
  loom.return
}
