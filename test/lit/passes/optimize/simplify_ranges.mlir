// RUN: loomc-opt -p simplify-ranges %s | filecheck %s

%a = loom.global<name = a, group = 0, binding = 0> : ptr<storage, array<u32>, read>
%out = loom.global<name = out, group = 0, binding = 1> : ptr<storage, array<u32>>

// CHECK-LABEL: name = quotients_share_a_base
// CHECK:       [[Q:%\w+]] = loom.shr(%lane
// CHECK:       loom.add([[Q]]
loom.func<name = quotients_share_a_base, workgroup_size = [24, 1, 1]>(%out) {
  %0 = loom.constant<3> : u32
  %1 = loom.constant<16> : u32
  %lane = loom.builtin<local_invocation_index> : u32
  %2 = loom.add(%lane, %1) : u32
  %3 = loom.shr(%2, %0) : u32
  %4 = loom.access(%out, %3) : ptr<storage, u32>
  loom.store(%4, %lane)
  loom.return
}

// CHECK-LABEL: name = decided
// CHECK-NOT:   loom.lt
// CHECK-NOT:   loom.min
// CHECK-NOT:   loom.and
// CHECK:       loom.store
loom.func<name = decided, workgroup_size = [8, 1, 1]>(%out) {
  %5 = loom.constant<3> : u32
  %6 = loom.constant<1> : u32
  %7 = loom.constant<4> : u32
  %8 = loom.constant<9> : u32
  %9 = loom.constant<8> : u32
  %lane_1 = loom.builtin<local_invocation_index> : u32
  %10 = loom.lt(%lane_1, %9) : bool
  loom.if(%10) {
    %11 = loom.access(%out, %lane_1) : ptr<storage, u32>
    %12 = loom.min(%lane_1, %8) : u32
    %13 = loom.mul(%lane_1, %7) : u32
    %14 = loom.add(%13, %6) : u32
    %15 = loom.and(%14, %5) : u32
    %16 = loom.add(%12, %15) : u32
    loom.store(%11, %16)
    loom.yield
  } {
    loom.yield
  }
  loom.return
}

// CHECK-LABEL: name = signed_division
// CHECK:       loom.div({{.*}}) : u32
loom.func<name = signed_division, workgroup_size = [8, 1, 1]>(%out) {
  %17 = loom.constant<3> : i32
  %lane_2 = loom.builtin<local_invocation_index> : u32
  %18 = loom.access(%out, %lane_2) : ptr<storage, u32>
  %19 = loom.convert(%lane_2) : i32
  %20 = loom.div(%19, %17) : i32
  %21 = loom.convert(%20) : u32
  loom.store(%18, %21)
  loom.return
}

// CHECK-LABEL: name = may_wrap
// CHECK:       [[S:%\w+]] = loom.add
// CHECK-NEXT:  loom.shr([[S]]
loom.func<name = may_wrap, workgroup_size = [1, 1, 1]>(%a, %out) {
  %22 = loom.constant<3> : u32
  %23 = loom.constant<16> : u32
  %24 = loom.constant<0> : u32
  %25 = loom.access(%out, %24) : ptr<storage, u32>
  %26 = loom.access(%a, %24) : ptr<storage, u32, read>
  %27 = loom.load(%26) : u32
  %28 = loom.add(%27, %23) : u32
  %29 = loom.shr(%28, %22) : u32
  loom.store(%25, %29)
  loom.return
}

// CHECK-LABEL: name = may_be_negative
// CHECK:       loom.div({{.*}}) : i32
loom.func<name = may_be_negative, workgroup_size = [1, 1, 1]>(%a, %out) {
  %30 = loom.constant<3> : i32
  %31 = loom.constant<0> : u32
  %32 = loom.access(%out, %31) : ptr<storage, u32>
  %33 = loom.access(%a, %31) : ptr<storage, u32, read>
  %34 = loom.load(%33) : u32
  %35 = loom.convert(%34) : i32
  %36 = loom.div(%35, %30) : i32
  %37 = loom.convert(%36) : u32
  loom.store(%32, %37)
  loom.return
}

// CHECK-LABEL: name = equalities
// CHECK-NOT:   %never =
// CHECK-NOT:   %always =
// CHECK:       loom.eq(%i, %seven)
loom.func<name = equalities, workgroup_size = [8, 1, 1]>(%out) {
  %seven = loom.constant<7> : u32
  %eight = loom.constant<8> : u32
  %i = loom.builtin<local_invocation_index> : u32
  %never = loom.eq(%i, %eight) : bool
  %always = loom.ne(%eight, %i) : bool
  %sometimes = loom.eq(%i, %seven) : bool
  %first = loom.select(%never, %seven, %i) : u32
  %second = loom.select(%always, %first, %eight) : u32
  %third = loom.select(%sometimes, %eight, %second) : u32
  %to = loom.access(%out, %i) : ptr<storage, u32>
  loom.store(%to, %third)
  loom.return
}
