// RUN: loomc-opt -p split-branches %s | filecheck %s

%a = loom.global<name = a, group = 0, binding = 0> : ptr<storage, array<u32>, read>
%out = loom.global<name = out, group = 0, binding = 1> : ptr<storage, array<u32>>
%p = loom.global<name = p, group = 0, binding = 2> : ptr<uniform, struct<P, 48, 16, {n: u32 at 0, stride: u32 at 4, table: array<vec4<u32>, 2> at 16}>, read>

// CHECK-LABEL: name = two_in_a_row
// CHECK:       loom.if({{.*}}) : u32
// CHECK-NEXT:  loom.load
// CHECK-NEXT:  loom.yield
// CHECK:       loom.store
// CHECK:       loom.if({{.*}}) : u32
// CHECK-NEXT:  loom.load
// CHECK:       loom.store
loom.func<name = two_in_a_row, workgroup_size = [1, 1, 1]>(%a, %out, %p) {
  %0 = loom.constant<2> : u32
  %1 = loom.constant<1> : u32
  %2 = loom.constant<0> : u32
  %3 = loom.access(%p, %2) : ptr<uniform, u32, read>
  %4 = loom.load(%3) : u32
  %5 = loom.lt(%1, %4) : bool
  loom.if(%5) {
    %6 = loom.access(%out, %2) : ptr<storage, u32>
    %7 = loom.access(%a, %2) : ptr<storage, u32, read>
    %8 = loom.load(%7) : u32
    loom.store(%6, %8)
    loom.yield
  } {
    loom.yield
  }
  %9 = loom.lt(%0, %4) : bool
  loom.if(%9) {
    %10 = loom.access(%out, %1) : ptr<storage, u32>
    %11 = loom.access(%a, %1) : ptr<storage, u32, read>
    %12 = loom.load(%11) : u32
    loom.store(%10, %12)
    loom.yield
  } {
    loom.yield
  }
  loom.return
}

// CHECK-LABEL: name = alone
// CHECK:       loom.if
// CHECK-NOT:   loom.if
// CHECK:       loom.return
loom.func<name = alone, workgroup_size = [1, 1, 1]>(%a, %out, %p) {
  %13 = loom.constant<1> : u32
  %14 = loom.constant<0> : u32
  %15 = loom.access(%p, %14) : ptr<uniform, u32, read>
  %16 = loom.load(%15) : u32
  %17 = loom.lt(%13, %16) : bool
  loom.if(%17) {
    %18 = loom.access(%out, %14) : ptr<storage, u32>
    %19 = loom.access(%a, %14) : ptr<storage, u32, read>
    %20 = loom.load(%19) : u32
    loom.store(%18, %20)
    loom.yield
  } {
    loom.yield
  }
  loom.return
}
