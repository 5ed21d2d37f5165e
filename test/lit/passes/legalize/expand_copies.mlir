// RUN: loomc-opt -p expand-copies{most=4} %s | filecheck %s

%out = loom.global<name = out, group = 0, binding = 0> : ptr<storage, array<u32>>

// CHECK:       loom.global<name = table, initial = [1, 2, 3, 4, 5]>
// CHECK-LABEL: name = copies
// CHECK:       loom.var<uninitialized>
// CHECK:       loom.loop
// CHECK-NOT:   loom.load({{.*}}) : array
// CHECK:       loom.return
loom.func<name = copies, workgroup_size = [5, 1, 1]>(%out) {
  %numbers = loom.constant<[1, 2, 3, 4, 5]> : array<u32, 5>
  %zeros = loom.constant<[]> : array<u32, 5>
  %i = loom.builtin<local_invocation_index> : u32
  %a = loom.var(%numbers) : ptr<function, array<u32, 5>>
  %before = loom.load(%a) : array<u32, 5>
  loom.store(%a, %zeros)
  %b = loom.var(%before) : ptr<function, array<u32, 5>>
  %last = loom.extract<4>(%before) : u32
  %p = loom.access(%a, %i) : ptr<function, u32>
  %q = loom.access(%b, %i) : ptr<function, u32>
  %x = loom.load(%p) : u32
  %y = loom.load(%q) : u32
  %sum = loom.add(%x, %y) : u32
  %all = loom.mul(%sum, %last) : u32
  %r = loom.access(%out, %i) : ptr<storage, u32>
  loom.store(%r, %all)
  loom.return
}

// CHECK-LABEL: name = small
// CHECK-NOT:   loom.loop
// CHECK:       loom.var(
loom.func<name = small, workgroup_size = [1, 1, 1]>(%out) {
  %zeros = loom.constant<[]> : array<u32, 4>
  %a = loom.var(%zeros) : ptr<function, array<u32, 4>>
  loom.return
}
