// RUN: loomc-opt -p sink{registers=1} %s | filecheck %s

%a = loom.global<name = a, group = 0, binding = 0> : ptr<storage, array<u32>, read>
%out = loom.global<name = out, group = 0, binding = 1> : ptr<storage, array<u32>>

// CHECK-LABEL: name = into_the_branch_that_uses_it
// CHECK-NOT:   loom.mul
// CHECK:       loom.if
// CHECK-NEXT:  loom.mul
loom.func<name = into_the_branch_that_uses_it, workgroup_size = [1, 1, 1]>(%a, %out) {
  %0 = loom.constant<1> : u32
  %1 = loom.constant<2> : u32
  %2 = loom.constant<5> : u32
  %3 = loom.constant<3> : u32
  %4 = loom.constant<0> : u32
  %5 = loom.access(%a, %4) : ptr<storage, u32, read>
  %x = loom.load(%5) : u32
  %y = loom.mul(%x, %3) : u32
  %z = loom.mul(%x, %2) : u32
  %6 = loom.lt(%1, %x) : bool
  loom.if(%6) {
    %7 = loom.access(%out, %4) : ptr<storage, u32>
    loom.store(%7, %y)
    loom.yield
  } {
    loom.yield
  }
  %8 = loom.access(%out, %0) : ptr<storage, u32>
  %9 = loom.add(%x, %z) : u32
  loom.store(%8, %9)
  loom.return
}

// CHECK-LABEL: name = not_into_a_loop
// CHECK:       loom.mul
// CHECK:       loom.loop
loom.func<name = not_into_a_loop, workgroup_size = [1, 1, 1]>(%a, %out) {
  %10 = loom.constant<1> : u32
  %11 = loom.constant<3> : u32
  %12 = loom.constant<0> : u32
  %13 = loom.access(%a, %12) : ptr<storage, u32, read>
  %x_1 = loom.load(%13) : u32
  %y_1 = loom.mul(%x_1, %11) : u32
  loom.loop(%12) (%i: u32) {
    %14 = loom.and(%x_1, %11) : u32
    %15 = loom.lt(%i, %14) : bool
    loom.if(%15) {
      loom.yield
    } {
      loom.break
    }
    %16 = loom.access(%out, %i) : ptr<storage, u32>
    %17 = loom.add(%y_1, %x_1) : u32
    loom.store(%16, %17)
    %i_1 = loom.add(%i, %10) : u32
    loom.continue(%i_1)
  }
  loom.return
}

// CHECK-LABEL: name = computed_again
// CHECK:       loom.mul
// CHECK:       loom.store
// CHECK:       loom.mul
// CHECK:       loom.store
loom.func<name = computed_again, workgroup_size = [1, 1, 1]>(%a, %out) {
  %18 = loom.constant<2> : u32
  %19 = loom.constant<1> : u32
  %20 = loom.constant<3> : u32
  %21 = loom.constant<0> : u32
  %22 = loom.access(%a, %21) : ptr<storage, u32, read>
  %x_2 = loom.load(%22) : u32
  %y_2 = loom.mul(%x_2, %20) : u32
  %23 = loom.access(%out, %21) : ptr<storage, u32>
  loom.store(%23, %y_2)
  %24 = loom.shr(%x_2, %19) : u32
  %25 = loom.xor(%x_2, %24) : u32
  %26 = loom.shl(%x_2, %18) : u32
  %t = loom.add(%25, %26) : u32
  %27 = loom.shr(%t, %19) : u32
  %28 = loom.xor(%t, %27) : u32
  %29 = loom.shl(%t, %18) : u32
  %t_1 = loom.add(%28, %29) : u32
  %30 = loom.shr(%t_1, %19) : u32
  %31 = loom.xor(%t_1, %30) : u32
  %32 = loom.shl(%t_1, %18) : u32
  %t_2 = loom.add(%31, %32) : u32
  %33 = loom.shr(%t_2, %19) : u32
  %34 = loom.xor(%t_2, %33) : u32
  %35 = loom.shl(%t_2, %18) : u32
  %t_3 = loom.add(%34, %35) : u32
  %36 = loom.shr(%t_3, %19) : u32
  %37 = loom.xor(%t_3, %36) : u32
  %38 = loom.shl(%t_3, %18) : u32
  %t_4 = loom.add(%37, %38) : u32
  %39 = loom.shr(%t_4, %19) : u32
  %40 = loom.xor(%t_4, %39) : u32
  %41 = loom.shl(%t_4, %18) : u32
  %t_5 = loom.add(%40, %41) : u32
  %42 = loom.shr(%t_5, %19) : u32
  %43 = loom.xor(%t_5, %42) : u32
  %44 = loom.shl(%t_5, %18) : u32
  %t_6 = loom.add(%43, %44) : u32
  %45 = loom.shr(%t_6, %19) : u32
  %46 = loom.xor(%t_6, %45) : u32
  %47 = loom.shl(%t_6, %18) : u32
  %t_7 = loom.add(%46, %47) : u32
  %48 = loom.shr(%t_7, %19) : u32
  %49 = loom.xor(%t_7, %48) : u32
  %50 = loom.shl(%t_7, %18) : u32
  %t_8 = loom.add(%49, %50) : u32
  %51 = loom.access(%out, %19) : ptr<storage, u32>
  %52 = loom.add(%t_8, %y_2) : u32
  %53 = loom.add(%52, %x_2) : u32
  loom.store(%51, %53)
  loom.return
}
