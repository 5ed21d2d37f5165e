// RUN: loomc-opt -p hoist-parameters %s | filecheck %s

%out = loom.global<name = out, group = 0, binding = 1> : ptr<storage, array<u32>>
%p = loom.global<name = p, group = 0, binding = 2> : ptr<uniform, struct<P, 48, 16, {n: u32 at 0, stride: u32 at 4, table: array<vec4<u32>, 2> at 16}>, read>

// CHECK-LABEL: name = once_at_the_top
// CHECK:       loom.load
// CHECK:       loom.load
// CHECK:       loom.if
// CHECK-NOT:   loom.load
// CHECK:       loom.return
loom.func<name = once_at_the_top, workgroup_size = [1, 1, 1]>(%out, %p) {
  %0 = loom.constant<false> : bool
  %1 = loom.constant<1> : u32
  %2 = loom.constant<0> : u32
  %lane = loom.builtin<local_invocation_index> : u32
  %3 = loom.access(%p, %2) : ptr<uniform, u32, read>
  %4 = loom.load(%3) : u32
  %5 = loom.lt(%lane, %4) : bool
  %6 = loom.if(%5) : bool {
    %7 = loom.access(%p, %1) : ptr<uniform, u32, read>
    %8 = loom.load(%7) : u32
    %9 = loom.lt(%lane, %8) : bool
    loom.yield(%9)
  } {
    loom.yield(%0)
  }
  loom.if(%6) {
    %10 = loom.access(%out, %2) : ptr<storage, u32>
    %11 = loom.access(%p, %1) : ptr<uniform, u32, read>
    %12 = loom.load(%11) : u32
    loom.store(%10, %12)
    loom.yield
  } {
    loom.yield
  }
  loom.return
}

// CHECK-LABEL: name = elements_stay
// CHECK-NOT:   loom.load
// CHECK:       loom.if
// CHECK:       loom.load
loom.func<name = elements_stay, workgroup_size = [1, 1, 1]>(%out, %p) {
  %13 = loom.constant<1> : u32
  %14 = loom.constant<2> : u32
  %15 = loom.constant<0> : u32
  %lane_1 = loom.builtin<local_invocation_index> : u32
  %16 = loom.eq(%lane_1, %15) : bool
  loom.if(%16) {
    %17 = loom.access(%out, %15) : ptr<storage, u32>
    %18 = loom.access(%p, %14) : ptr<uniform, array<vec4<u32>, 2>, read>
    %19 = loom.access(%18, %13) : ptr<uniform, vec4<u32>, read>
    %20 = loom.access(%19, %15) : ptr<uniform, u32, read>
    %21 = loom.load(%20) : u32
    loom.store(%17, %21)
    loom.yield
  } {
    loom.yield
  }
  loom.return
}
