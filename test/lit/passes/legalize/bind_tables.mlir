// RUN: loomc-opt -p bind-tables{most=2} %s | filecheck %s

%out = loom.global<name = out, group = 0, binding = 0> : ptr<storage, array<u32>>
%flags = loom.global<name = flags, initial = [true, false, true]> : ptr<private, array<bool, 3>, read>
%few = loom.global<name = few, initial = [7, 9]> : ptr<private, array<u32, 2>, read>

// A bool takes a word. The small table stays where it is.
// CHECK:      [[TABLES:%\w+]] = loom.global<name = tables, group = 0, binding = 1, supplied = {{.*}}010000000000000001000000
// CHECK:      loom.func<name = pick, {{.*}}>(%out, [[TABLES]])
// CHECK:      loom.access([[TABLES]],
// CHECK-NOT:  %flags
// CHECK:      loom.ne
// CHECK:      loom.access(%few,
loom.func<name = pick, workgroup_size = [2, 1, 1]>(%out) {
  %zero = loom.constant<0> : u32
  %i = loom.builtin<local_invocation_index> : u32
  %p = loom.access(%flags, %i) : ptr<private, bool, read>
  %flag = loom.load(%p) : bool
  %q = loom.access(%few, %i) : ptr<private, u32, read>
  %x = loom.load(%q) : u32
  %y = loom.select(%flag, %x, %zero) : u32
  %r = loom.access(%out, %i) : ptr<storage, u32>
  loom.store(%r, %y)
  loom.return
}
