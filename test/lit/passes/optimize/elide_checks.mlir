// RUN: loomc-opt -p elide-checks %s | filecheck %s

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<u32>>
%y = loom.global<name = y, group = 0, binding = 1> : ptr<storage, array<u32>>

// `if i < len(x) - 1: x[i + 1] = 7`
// CHECK-LABEL: name = proven_by_a_branch
// CHECK-NOT:   loom.wrap_index
// CHECK-NOT:   loom.require
loom.func<name = proven_by_a_branch, workgroup_size = [16, 1, 1]>(%x) {
  %one = loom.constant<1> : i32
  %minus_one = loom.constant<-1> : i32
  %seven = loom.constant<7> : u32
  %lane = loom.builtin<local_invocation_index> : u32
  %i = loom.convert(%lane) : i32
  %n = loom.length(%x) : u32
  %signed = loom.convert(%n) : i32
  %last = loom.add(%signed, %minus_one) : i32
  %inner = loom.lt(%i, %last) : bool
  loom.if(%inner) {
    %next = loom.add(%i, %one) : i32
    %at = loom.wrap_index(%next, %n) : u32
    %inside = loom.lt(%at, %n) : bool
    loom.require<IndexError, "out of range">(%inside)
    %p = loom.access(%x, %at) : ptr<storage, u32>
    loom.store(%p, %seven)
    loom.yield
  } {
    loom.yield
  }
  loom.return
}

// `if i < len(x): x[i + 1] = 7`
// CHECK-LABEL: name = one_too_far
// CHECK-NOT:   loom.wrap_index
// CHECK:       loom.require
loom.func<name = one_too_far, workgroup_size = [16, 1, 1]>(%x) {
  %one = loom.constant<1> : i32
  %seven = loom.constant<7> : u32
  %lane = loom.builtin<local_invocation_index> : u32
  %i = loom.convert(%lane) : i32
  %n = loom.length(%x) : u32
  %signed = loom.convert(%n) : i32
  %inner = loom.lt(%i, %signed) : bool
  loom.if(%inner) {
    %next = loom.add(%i, %one) : i32
    %at = loom.wrap_index(%next, %n) : u32
    %inside = loom.lt(%at, %n) : bool
    loom.require<IndexError, "out of range">(%inside)
    %p = loom.access(%x, %at) : ptr<storage, u32>
    loom.store(%p, %seven)
    loom.yield
  } {
    loom.yield
  }
  loom.return
}

// `y[i - 1] += 1`
// CHECK-LABEL: name = tested_twice
// CHECK:       loom.wrap_index
// CHECK:       loom.require
// CHECK-NOT:   loom.wrap_index
// CHECK-NOT:   loom.require
loom.func<name = tested_twice, workgroup_size = [2, 1, 1]>(%y) {
  %one = loom.constant<1> : u32
  %minus_one = loom.constant<-1> : i32
  %lane = loom.builtin<local_invocation_index> : u32
  %i = loom.convert(%lane) : i32
  %before = loom.add(%i, %minus_one) : i32
  %n = loom.length(%y) : u32
  %at = loom.wrap_index(%before, %n) : u32
  %inside = loom.lt(%at, %n) : bool
  loom.require<IndexError, "out of range">(%inside)
  %p = loom.access(%y, %at) : ptr<storage, u32>
  %old = loom.load(%p) : u32
  %new = loom.add(%old, %one) : u32
  %again = loom.wrap_index(%before, %n) : u32
  %still = loom.lt(%again, %n) : bool
  loom.require<IndexError, "out of range">(%still)
  %q = loom.access(%y, %again) : ptr<storage, u32>
  loom.store(%q, %new)
  loom.return
}
