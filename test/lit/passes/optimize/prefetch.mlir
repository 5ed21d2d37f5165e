// RUN: loomc-opt -p prefetch{work=1} %s | filecheck %s

%a = loom.global<name = a, group = 0, binding = 0> : ptr<storage, array<u32>, read>
%out = loom.global<name = out, group = 0, binding = 1> : ptr<storage, array<u32>>
%p = loom.global<name = p, group = 0, binding = 2> : ptr<uniform, struct<P, 48, 16, {n: u32 at 0, stride: u32 at 4, table: array<vec4<u32>, 2> at 16}>, read>

// CHECK-LABEL: name = a_run_early
// CHECK:       loom.access(%a
// CHECK-NEXT:  loom.load
// CHECK-NEXT:  loom.loop
// CHECK:       loom.access(%a
// CHECK:       loom.load
// CHECK:       loom.continue
loom.func<name = a_run_early, workgroup_size = [1, 1, 1]>(%a, %out, %p) {
  %0 = loom.constant<1> : u32
  %1 = loom.constant<3> : u32
  %2 = loom.constant<9> : u32
  %3 = loom.constant<0> : u32
  %4 = loom.access(%p, %3) : ptr<uniform, u32, read>
  %5 = loom.load(%4) : u32
  %t = loom.loop(%3, %3) : u32 (%t_1: u32, %i: u32) {
    %6 = loom.rem(%5, %2) : u32
    %7 = loom.lt(%i, %6) : bool
    loom.if(%7) {
      loom.yield
    } {
      loom.break(%t_1)
    }
    %8 = loom.mul(%t_1, %1) : u32
    %9 = loom.access(%a, %i) : ptr<storage, u32, read>
    %10 = loom.load(%9) : u32
    %t_2 = loom.add(%8, %10) : u32
    %i_1 = loom.add(%i, %0) : u32
    loom.continue(%t_2, %i_1)
  }
  %11 = loom.access(%out, %3) : ptr<storage, u32>
  loom.store(%11, %t)
  loom.return
}

// CHECK-LABEL: name = under_its_condition
// CHECK:       loom.loop
// CHECK:       loom.if
// CHECK:       loom.load
// CHECK:       loom.continue
loom.func<name = under_its_condition, workgroup_size = [1, 1, 1]>(%a, %out, %p) {
  %12 = loom.constant<4294967294> : u32
  %13 = loom.constant<3> : u32
  %14 = loom.constant<1> : u32
  %15 = loom.constant<9> : u32
  %16 = loom.constant<0> : u32
  %17 = loom.access(%p, %16) : ptr<uniform, u32, read>
  %18 = loom.load(%17) : u32
  %t_3 = loom.loop(%16, %16) : u32 (%t_4: u32, %i_2: u32) {
    %19 = loom.rem(%18, %15) : u32
    %20 = loom.lt(%i_2, %19) : bool
    loom.if(%20) {
      loom.yield
    } {
      loom.break(%t_4)
    }
    %21 = loom.lt(%14, %i_2) : bool
    %t_5 = loom.if(%21) : u32 {
      %22 = loom.mul(%t_4, %13) : u32
      %23 = loom.add(%i_2, %12) : u32
      %24 = loom.access(%a, %23) : ptr<storage, u32, read>
      %25 = loom.load(%24) : u32
      %t_6 = loom.add(%22, %25) : u32
      loom.yield(%t_6)
    } {
      loom.yield(%t_4)
    }
    %i_3 = loom.add(%i_2, %14) : u32
    loom.continue(%t_5, %i_3)
  }
  %26 = loom.access(%out, %16) : ptr<storage, u32>
  loom.store(%26, %t_3)
  loom.return
}

// CHECK-LABEL: name = chased
// CHECK-NOT:   loom.access(%a
// CHECK:       loom.loop
loom.func<name = chased, workgroup_size = [1, 1, 1]>(%a, %out, %p) {
  %27 = loom.constant<1> : u32
  %28 = loom.constant<9> : u32
  %29 = loom.constant<0> : u32
  %30 = loom.access(%p, %29) : ptr<uniform, u32, read>
  %31 = loom.load(%30) : u32
  %t_7 = loom.loop(%29, %29) : u32 (%t_8: u32, %i_4: u32) {
    %32 = loom.rem(%31, %28) : u32
    %33 = loom.lt(%i_4, %32) : bool
    loom.if(%33) {
      loom.yield
    } {
      loom.break(%t_8)
    }
    %34 = loom.access(%a, %t_8) : ptr<storage, u32, read>
    %t_9 = loom.load(%34) : u32
    %i_5 = loom.add(%i_4, %27) : u32
    loom.continue(%t_9, %i_5)
  }
  %35 = loom.access(%out, %29) : ptr<storage, u32>
  loom.store(%35, %t_7)
  loom.return
}

// CHECK-LABEL: name = may_be_written
// CHECK-NOT:   loom.access(%a
// CHECK:       loom.loop
loom.func<name = may_be_written, workgroup_size = [1, 1, 1]>(%a, %out, %p) {
  %36 = loom.constant<1> : u32
  %37 = loom.constant<9> : u32
  %38 = loom.constant<0> : u32
  %39 = loom.access(%p, %38) : ptr<uniform, u32, read>
  %40 = loom.load(%39) : u32
  loom.loop(%38) (%i_6: u32) {
    %41 = loom.rem(%40, %37) : u32
    %42 = loom.lt(%i_6, %41) : bool
    loom.if(%42) {
      loom.yield
    } {
      loom.break
    }
    %i_7 = loom.add(%i_6, %36) : u32
    %43 = loom.access(%out, %i_7) : ptr<storage, u32>
    %44 = loom.access(%a, %i_6) : ptr<storage, u32, read>
    %45 = loom.load(%44) : u32
    loom.store(%43, %45)
    loom.continue(%i_7)
  }
  loom.return
}
