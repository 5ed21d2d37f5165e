// RUN: loomc-opt -p rebase-indices,dce %s | filecheck %s

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<u32>, read>

// CHECK-LABEL: name = the_same_terms
// CHECK:       loom.access(%x, %j)
// CHECK:       [[NEXT:%\w+]] = loom.add(%j, %one)
// CHECK-NEXT:  loom.access(%x, [[NEXT]])
loom.func<name = the_same_terms, returns = :u32> (%row: u32, %column: u32) {
  %one = loom.constant<1> : u32
  %j = loom.add(%row, %column) : u32
  %p = loom.access(%x, %j) : ptr<storage, u32, read>
  %a = loom.load(%p) : u32
  %below = loom.add(%row, %one) : u32
  %k = loom.add(%below, %column) : u32
  %q = loom.access(%x, %k) : ptr<storage, u32, read>
  %b = loom.load(%q) : u32
  %r = loom.sub(%a, %b) : u32
  loom.return(%r)
}

// CHECK-LABEL: name = not_from_within_a_branch
// CHECK:       loom.access(%x, %k
loom.func<name = not_from_within_a_branch, returns = :u32> (%row: u32, %column: u32) {
  %one = loom.constant<1> : u32
  %less = loom.lt(%row, %column) : bool
  %a = loom.if(%less) : u32 {
    %j = loom.add(%row, %column) : u32
    %p = loom.access(%x, %j) : ptr<storage, u32, read>
    %v = loom.load(%p) : u32
    loom.yield(%v)
  } {
    loom.yield(%one)
  }
  %below = loom.add(%row, %one) : u32
  %k = loom.add(%below, %column) : u32
  %q = loom.access(%x, %k) : ptr<storage, u32, read>
  %b = loom.load(%q) : u32
  %r = loom.sub(%a, %b) : u32
  loom.return(%r)
}
