// RUN: loomc-opt -p localize-privates %s | filecheck %s

%out = loom.global<name = out, group = 0, binding = 0> : ptr<storage, u32>
%pair = loom.global<name = pair, initial = [3, 4]> : ptr<private, array<u32, 2>>
%count = loom.global<name = count> : ptr<private, u32>
%table = loom.global<name = table, initial = 9> : ptr<private, u32, read>

// CHECK-LABEL: name = moves
// CHECK-DAG:   loom.constant<[3, 4]>
// CHECK-DAG:   loom.constant<0>
// CHECK:       loom.var({{.*}}) : ptr<function, array<u32, 2>>
// CHECK-NEXT:  loom.var({{.*}}) : ptr<function, u32>
// CHECK-NOT:   private
loom.func<name = moves, workgroup_size = [1, 1, 1]>(%out) {
  %i = loom.load(%out) : u32
  %p = loom.access(%pair, %i) : ptr<private, u32>
  %x = loom.load(%p) : u32
  %y = loom.load(%count) : u32
  %sum = loom.add(%x, %y) : u32
  loom.store(%count, %sum)
  %r = loom.load(%count) : u32
  loom.store(%out, %r)
  loom.return
}

// CHECK-LABEL: name = keeps_a_table
// CHECK-NEXT:  loom.load(%table)
loom.func<name = keeps_a_table, workgroup_size = [1, 1, 1]>(%out) {
  %r = loom.load(%table) : u32
  loom.store(%out, %r)
  loom.return
}

// CHECK-LABEL: name = makes_a_call
// CHECK-NOT:   loom.var
loom.func<name = makes_a_call, workgroup_size = [1, 1, 1]>(%out) {
  loom.call<is_no_kernel>
  %r = loom.load(%count) : u32
  loom.store(%out, %r)
  loom.return
}

loom.func<name = is_no_kernel> {
  %one = loom.constant<1> : u32
  loom.store(%count, %one)
  loom.return
}
