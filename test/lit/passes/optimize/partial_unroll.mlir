// RUN: loomc-opt -p partial-unroll{factor=2} %s | filecheck %s

%a = loom.global<name = a, group = 0, binding = 0> : ptr<storage, array<u32>, read>
%out = loom.global<name = out, group = 0, binding = 1> : ptr<storage, array<u32>>
%p = loom.global<name = p, group = 0, binding = 2> : ptr<uniform, struct<P, 48, 16, {n: u32 at 0, stride: u32 at 4, table: array<vec4<u32>, 2> at 16}>, read>
%known = loom.global<name = known, group = 0, binding = 7, length = 21> : ptr<storage, array<u32>, read>

// CHECK-LABEL: name = rounds_need_no_checks
// CHECK:       loom.loop<nounroll>
// CHECK:       loom.access<inbounds>
// CHECK:       loom.access<inbounds>
// CHECK:       loom.continue
// CHECK:       loom.loop<nounroll>
// CHECK:       loom.access(
// CHECK:       loom.continue
loom.func<name = rounds_need_no_checks, workgroup_size = [1, 1, 1]>(%a, %out, %p) {
  %0 = loom.constant<1> : u32
  %1 = loom.constant<3> : u32
  %2 = loom.constant<40> : u32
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
    %i_1 = loom.add(%i, %0) : u32
    %9 = loom.access(%a, %i_1) : ptr<storage, u32, read>
    %10 = loom.load(%9) : u32
    %t_2 = loom.add(%8, %10) : u32
    loom.continue(%t_2, %i_1)
  }
  %11 = loom.access(%out, %3) : ptr<storage, u32>
  loom.store(%11, %t)
  loom.return
}

// CHECK-LABEL: name = falling_with_a_stride
// CHECK:       loom.loop<nounroll>
// CHECK:       loom.access<inbounds>
// CHECK:       loom.loop<nounroll>
loom.func<name = falling_with_a_stride, workgroup_size = [1, 1, 1]>(%a, %out, %p) {
  %12 = loom.constant<-1> : i32
  %13 = loom.constant<1> : u32
  %14 = loom.constant<3> : u32
  %15 = loom.constant<0> : i32
  %16 = loom.constant<40> : u32
  %17 = loom.constant<0> : u32
  %18 = loom.access(%p, %17) : ptr<uniform, u32, read>
  %19 = loom.load(%18) : u32
  %20 = loom.access(%p, %13) : ptr<uniform, u32, read>
  %21 = loom.load(%20) : u32
  %22 = loom.rem(%19, %16) : u32
  %i_2 = loom.convert(%22) : i32
  %t_3 = loom.loop(%17, %i_2) : u32 (%t_4: u32, %i_3: i32) {
    %23 = loom.lt(%15, %i_3) : bool
    loom.if(%23) {
      loom.yield
    } {
      loom.break(%t_4)
    }
    %24 = loom.mul(%t_4, %14) : u32
    %25 = loom.convert(%i_3) : u32
    %26 = loom.mul(%25, %21) : u32
    %27 = loom.access(%a, %26) : ptr<storage, u32, read>
    %28 = loom.load(%27) : u32
    %t_5 = loom.add(%24, %28) : u32
    %i_4 = loom.add(%i_3, %12) : i32
    loom.continue(%t_5, %i_4)
  }
  %29 = loom.access(%out, %17) : ptr<storage, u32>
  loom.store(%29, %t_3)
  loom.return
}

// CHECK-LABEL: name = hint_keeps_the_exits
// CHECK:       loom.loop<nounroll>
// CHECK:       loom.load
// CHECK:       loom.break
// CHECK:       loom.load
// CHECK:       loom.break
// CHECK:       loom.continue
// CHECK-NOT:   loom.loop
loom.func<name = hint_keeps_the_exits, workgroup_size = [1, 1, 1]>(%a, %out) {
  %30 = loom.constant<1> : u32
  %31 = loom.constant<2> : u32
  %32 = loom.constant<0> : u32
  %i_5 = loom.loop<unroll = 2>(%32) : u32 (%i_6: u32) {
    %33 = loom.access(%a, %i_6) : ptr<storage, u32, read>
    %34 = loom.load(%33) : u32
    %35 = loom.lt(%34, %31) : bool
    loom.if(%35) {
      loom.break(%i_6)
    } {
      loom.yield
    }
    %i_7 = loom.add(%i_6, %30) : u32
    loom.continue(%i_7)
  }
  %36 = loom.access(%out, %32) : ptr<storage, u32>
  loom.store(%36, %i_5)
  loom.return
}

// CHECK-LABEL: name = second_exit
// CHECK:       loom.loop(
// CHECK-NOT:   loom.loop
// CHECK:       loom.store
loom.func<name = second_exit, workgroup_size = [1, 1, 1]>(%a, %out, %p) {
  %37 = loom.constant<1> : u32
  %38 = loom.constant<3> : u32
  %39 = loom.constant<40> : u32
  %40 = loom.constant<0> : u32
  %41 = loom.access(%p, %40) : ptr<uniform, u32, read>
  %42 = loom.load(%41) : u32
  %i_8 = loom.loop(%40) : u32 (%i_9: u32) {
    %43 = loom.rem(%42, %39) : u32
    %44 = loom.lt(%i_9, %43) : bool
    loom.if(%44) {
      loom.yield
    } {
      loom.break(%i_9)
    }
    %45 = loom.access(%a, %i_9) : ptr<storage, u32, read>
    %46 = loom.load(%45) : u32
    %47 = loom.eq(%46, %38) : bool
    loom.if(%47) {
      loom.break(%i_9)
    } {
      loom.yield
    }
    %i_10 = loom.add(%i_9, %37) : u32
    loom.continue(%i_10)
  }
  %48 = loom.access(%out, %40) : ptr<storage, u32>
  loom.store(%48, %i_8)
  loom.return
}

// CHECK-LABEL: name = barrier
// CHECK:       loom.loop(
// CHECK-NOT:   loom.loop
// CHECK:       loom.store
loom.func<name = barrier, workgroup_size = [1, 1, 1]>(%a, %out, %p) {
  %49 = loom.constant<1> : u32
  %50 = loom.constant<40> : u32
  %51 = loom.constant<0> : u32
  %52 = loom.access(%p, %51) : ptr<uniform, u32, read>
  %53 = loom.load(%52) : u32
  %t_6 = loom.loop(%51, %51) : u32 (%t_7: u32, %i_11: u32) {
    %54 = loom.rem(%53, %50) : u32
    %55 = loom.lt(%i_11, %54) : bool
    loom.if(%55) {
      loom.yield
    } {
      loom.break(%t_7)
    }
    %56 = loom.access(%a, %i_11) : ptr<storage, u32, read>
    %57 = loom.load(%56) : u32
    %t_8 = loom.add(%t_7, %57) : u32
    loom.barrier<[workgroup]>
    %i_12 = loom.add(%i_11, %49) : u32
    loom.continue(%t_8, %i_12)
  }
  %58 = loom.access(%out, %51) : ptr<storage, u32>
  loom.store(%58, %t_6)
  loom.return
}

// CHECK-LABEL: name = a_known_remainder_needs_no_loop
// CHECK:       loom.loop<nounroll>
// CHECK-COUNT-2: loom.load
// CHECK:       loom.continue
// CHECK-NOT:   loom.loop
// CHECK:       loom.load
// CHECK-NOT:   loom.loop
// CHECK:       loom.return
loom.func<name = a_known_remainder_needs_no_loop, workgroup_size = [1, 1, 1]>(%known, %out) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %n = loom.constant<21> : u32
  %total = loom.loop(%zero, %zero) : u32 (%i: u32, %sum: u32) {
    %more = loom.lt(%i, %n) : bool
    loom.if(%more) { loom.yield } { loom.break(%sum) }
    %from = loom.access(%known, %i) : ptr<storage, u32, read>
    %v = loom.load(%from) : u32
    %new = loom.add(%sum, %v) : u32
    %next = loom.add(%i, %one) : u32
    loom.continue(%next, %new)
  }
  %to = loom.access(%out, %zero) : ptr<storage, u32>
  loom.store(%to, %total)
  loom.return
}

// CHECK-LABEL: name = an_unknown_length_leaves_the_remainder_open
// CHECK-COUNT-2: loom.loop<nounroll>
loom.func<name = an_unknown_length_leaves_the_remainder_open, workgroup_size = [1, 1, 1]>(%a, %out) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %n = loom.constant<21> : u32
  %total = loom.loop(%zero, %zero) : u32 (%i: u32, %sum: u32) {
    %more = loom.lt(%i, %n) : bool
    loom.if(%more) { loom.yield } { loom.break(%sum) }
    %from = loom.access(%a, %i) : ptr<storage, u32, read>
    %v = loom.load(%from) : u32
    %new = loom.add(%sum, %v) : u32
    %next = loom.add(%i, %one) : u32
    loom.continue(%next, %new)
  }
  %to = loom.access(%out, %zero) : ptr<storage, u32>
  loom.store(%to, %total)
  loom.return
}

// The second load is under a predicate, and the old loop takes over if the first store may reach it.
// CHECK-LABEL: name = a_ragged_loop_has_predicates
// CHECK:       loom.loop<nounroll>
// CHECK:       loom.load
// CHECK:       loom.if
// CHECK-NEXT:  loom.load
// CHECK:       loom.eq
// CHECK:       loom.break
// CHECK-COUNT-2: loom.store
// CHECK:       loom.loop<nounroll>
loom.func<name = a_ragged_loop_has_predicates, workgroup_size = [1, 1, 1]>(%a, %out) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %seven = loom.constant<7> : u32
  %first = loom.access(%a, %zero) : ptr<storage, u32, read>
  %word = loom.load(%first) : u32
  %end = loom.and(%word, %seven) : u32
  loom.loop(%zero) (%i: u32) {
    %more = loom.ne(%i, %end) : bool
    loom.if(%more) { loom.yield } { loom.break }
    %from = loom.access(%out, %i) : ptr<storage, u32>
    %v = loom.load(%from) : u32
    %to = loom.access(%out, %v) : ptr<storage, u32>
    loom.store(%to, %i)
    %next = loom.add(%i, %one) : u32
    loom.continue(%next)
  }
  loom.return
}
