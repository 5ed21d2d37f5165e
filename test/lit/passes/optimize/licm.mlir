// RUN: loomc-opt -p licm %s | filecheck %s

%a = loom.global<name = a, group = 0, binding = 0> : ptr<storage, array<u32>, read>
%out = loom.global<name = out, group = 0, binding = 1> : ptr<storage, array<u32>>
%p = loom.global<name = p, group = 0, binding = 2> : ptr<uniform, struct<P, 48, 16, {n: u32 at 0, stride: u32 at 4, table: array<vec4<u32>, 2> at 16}>, read>

// CHECK-LABEL: name = invariants_leave
// CHECK:       loom.rem
// CHECK:       loom.load
// CHECK:       loom.mul
// CHECK:       loom.loop
// CHECK-NOT:   loom.mul
// CHECK:       loom.continue
loom.func<name = invariants_leave, workgroup_size = [1, 1, 1]>(%a, %out, %p) {
  %0 = loom.constant<1> : u32
  %1 = loom.constant<9> : u32
  %2 = loom.constant<0> : u32
  %3 = loom.access(%p, %2) : ptr<uniform, u32, read>
  %4 = loom.load(%3) : u32
  %5 = loom.access(%p, %0) : ptr<uniform, u32, read>
  %6 = loom.load(%5) : u32
  %t = loom.loop(%2, %2) : u32 (%t_1: u32, %i: u32) {
    %7 = loom.rem(%4, %1) : u32
    %8 = loom.lt(%i, %7) : bool
    loom.if(%8) {
      loom.yield
    } {
      loom.break(%t_1)
    }
    %9 = loom.access(%a, %0) : ptr<storage, u32, read>
    %10 = loom.load(%9) : u32
    %11 = loom.mul(%10, %6) : u32
    %12 = loom.add(%11, %i) : u32
    %t_2 = loom.add(%t_1, %12) : u32
    %i_1 = loom.add(%i, %0) : u32
    loom.continue(%t_2, %i_1)
  }
  %13 = loom.access(%out, %2) : ptr<storage, u32>
  loom.store(%13, %t)
  loom.return
}

// CHECK-LABEL: name = fixed_terms_are_added_first
// CHECK:       loom.add
// CHECK:       loom.loop
// CHECK:       loom.continue
loom.func<name = fixed_terms_are_added_first, workgroup_size = [1, 1, 1]>(%a, %out, %p) {
  %14 = loom.constant<1> : u32
  %15 = loom.constant<3> : u32
  %16 = loom.constant<0> : u32
  %17 = loom.access(%p, %16) : ptr<uniform, u32, read>
  %18 = loom.load(%17) : u32
  %19 = loom.access(%p, %14) : ptr<uniform, u32, read>
  %20 = loom.load(%19) : u32
  %t_3 = loom.loop(%16, %16) : u32 (%t_4: u32, %i_2: u32) {
    %21 = loom.lt(%i_2, %15) : bool
    loom.if(%21) {
      loom.yield
    } {
      loom.break(%t_4)
    }
    %22 = loom.add(%18, %i_2) : u32
    %23 = loom.add(%22, %20) : u32
    %24 = loom.access(%a, %23) : ptr<storage, u32, read>
    %25 = loom.load(%24) : u32
    %t_5 = loom.add(%t_4, %25) : u32
    %i_3 = loom.add(%i_2, %14) : u32
    loom.continue(%t_5, %i_3)
  }
  %26 = loom.access(%out, %16) : ptr<storage, u32>
  loom.store(%26, %t_3)
  loom.return
}

// CHECK-LABEL: name = the_buffer_may_be_the_one_written
// CHECK-NOT:   loom.load
// CHECK:       loom.loop
// CHECK:       loom.load
loom.func<name = the_buffer_may_be_the_one_written, workgroup_size = [1, 1, 1]>(%a, %out) {
  %27 = loom.constant<1> : u32
  %28 = loom.constant<3> : u32
  %29 = loom.constant<0> : u32
  loom.loop(%29) (%i_4: u32) {
    %30 = loom.lt(%i_4, %28) : bool
    loom.if(%30) {
      loom.yield
    } {
      loom.break
    }
    %31 = loom.access(%out, %i_4) : ptr<storage, u32>
    %32 = loom.access(%a, %27) : ptr<storage, u32, read>
    %33 = loom.load(%32) : u32
    %34 = loom.add(%33, %27) : u32
    loom.store(%31, %34)
    %i_5 = loom.add(%i_4, %27) : u32
    loom.continue(%i_5)
  }
  loom.return
}
