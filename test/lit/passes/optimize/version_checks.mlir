// RUN: loomc-opt -p version-checks %s | filecheck %s

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<u32>>
%out = loom.global<name = out, group = 0, binding = 1> : ptr<storage, array<u32, 32>>

// `out[lane] = x[i - 1] + x[i + 1]`, with i from -8 on.
// CHECK-LABEL: name = neighbours
// CHECK-NOT:   loom.wrap_index
// CHECK:       loom.if
// CHECK-NOT:   loom.wrap_index
// CHECK-COUNT-2: loom.access<inbounds>
// CHECK:       } {
// CHECK:       loom.wrap_index
// CHECK:       loom.require
loom.func<name = neighbours, workgroup_size = [32, 1, 1]>(%x, %out) {
  %left = loom.constant<-9> : i32
  %right = loom.constant<-7> : i32
  %lane = loom.builtin<local_invocation_index> : u32
  %i = loom.convert(%lane) : i32
  %n = loom.length(%x) : u32
  %0 = loom.add(%i, %left) : i32
  %1 = loom.wrap_index(%0, %n) : u32
  %2 = loom.lt(%1, %n) : bool
  loom.require<IndexError, "out of range">(%2)
  %3 = loom.access(%x, %1) : ptr<storage, u32>
  %4 = loom.load(%3) : u32
  %5 = loom.add(%i, %right) : i32
  %6 = loom.wrap_index(%5, %n) : u32
  %7 = loom.lt(%6, %n) : bool
  loom.require<IndexError, "out of range">(%7)
  %8 = loom.access(%x, %6) : ptr<storage, u32>
  %9 = loom.load(%8) : u32
  %sum = loom.add(%4, %9) : u32
  %p = loom.access(%out, %lane) : ptr<storage, u32>
  loom.store(%p, %sum)
  loom.return
}

// `for k in range(i, i + 5, 2): total += x[k]`
// CHECK-LABEL: name = counted
// CHECK:       loom.if
// CHECK-NEXT:  loom.loop(
// CHECK-NOT:   loom.wrap_index
// CHECK-NOT:   loom.require
// CHECK:       loom.loop<nounroll, fallback>
// CHECK:       loom.wrap_index
// CHECK:       loom.require
loom.func<name = counted, workgroup_size = [32, 1, 1]>(%x, %out) {
  %zero = loom.constant<0> : u32
  %two = loom.constant<2> : i32
  %five = loom.constant<5> : i32
  %back = loom.constant<-8> : i32
  %lane = loom.builtin<local_invocation_index> : u32
  %signed = loom.convert(%lane) : i32
  %i = loom.add(%signed, %back) : i32
  %end = loom.add(%i, %five) : i32
  %n = loom.length(%x) : u32
  %sum = loom.loop(%i, %zero) : u32 (%k: i32, %total: u32) {
    %more = loom.lt(%k, %end) : bool
    loom.if(%more) {
      loom.yield
    } {
      loom.break(%total)
    }
    %at = loom.wrap_index(%k, %n) : u32
    %inside = loom.lt(%at, %n) : bool
    loom.require<IndexError, "out of range">(%inside)
    %p = loom.access(%x, %at) : ptr<storage, u32>
    %value = loom.load(%p) : u32
    %grown = loom.add(%total, %value) : u32
    %next = loom.add(%k, %two) : i32
    loom.continue(%next, %grown)
  }
  %q = loom.access(%out, %lane) : ptr<storage, u32>
  loom.store(%q, %sum)
  loom.return
}

// One check costs less than a branch.
// CHECK-LABEL: name = alone
// CHECK-NOT:   loom.if
loom.func<name = alone, workgroup_size = [2, 1, 1]>(%x) {
  %lane = loom.builtin<local_invocation_index> : u32
  %i = loom.convert(%lane) : i32
  %back = loom.neg(%i) : i32
  %n = loom.length(%x) : u32
  %at = loom.wrap_index(%back, %n) : u32
  %inside = loom.lt(%at, %n) : bool
  loom.require<IndexError, "out of range">(%inside)
  %p = loom.access(%x, %at) : ptr<storage, u32>
  loom.store(%p, %lane)
  loom.return
}
