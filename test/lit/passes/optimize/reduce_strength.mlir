// RUN: loomc-opt -p reduce-strength %s | filecheck %s

%a = loom.global<name = a, group = 0, binding = 0> : ptr<storage, array<u32>, read>
%out = loom.global<name = out, group = 0, binding = 1> : ptr<storage, array<u32>>
%p = loom.global<name = p, group = 0, binding = 2> : ptr<uniform, struct<P, 48, 16, {n: u32 at 0, stride: u32 at 4, table: array<vec4<u32>, 2> at 16}>, read>

// CHECK-LABEL: name = product_becomes_a_counter
// CHECK:       loom.loop
// CHECK-NOT:   loom.mul
// CHECK:       loom.continue
loom.func<name = product_becomes_a_counter, workgroup_size = [1, 1, 1]>(%a, %out, %p) {
  %0 = loom.constant<4> : u32
  %1 = loom.constant<1> : u32
  %2 = loom.constant<0> : u32
  %3 = loom.access(%p, %1) : ptr<uniform, u32, read>
  %4 = loom.load(%3) : u32
  %t = loom.loop(%2, %1) : u32 (%t_1: u32, %i: u32) {
    %5 = loom.lt(%i, %0) : bool
    loom.if(%5) {
      loom.yield
    } {
      loom.break(%t_1)
    }
    %6 = loom.mul(%i, %4) : u32
    %7 = loom.access(%a, %6) : ptr<storage, u32, read>
    %8 = loom.load(%7) : u32
    %t_2 = loom.add(%t_1, %8) : u32
    %i_1 = loom.add(%i, %1) : u32
    loom.continue(%t_2, %i_1)
  }
  %9 = loom.access(%out, %2) : ptr<storage, u32>
  loom.store(%9, %t)
  loom.return
}

// CHECK-LABEL: name = square_stays
// CHECK:       loom.loop
// CHECK:       loom.mul
loom.func<name = square_stays, workgroup_size = [1, 1, 1]>(%a, %out) {
  %10 = loom.constant<4> : u32
  %11 = loom.constant<1> : u32
  %12 = loom.constant<0> : u32
  %t_3 = loom.loop(%12, %11) : u32 (%t_4: u32, %i_2: u32) {
    %13 = loom.lt(%i_2, %10) : bool
    loom.if(%13) {
      loom.yield
    } {
      loom.break(%t_4)
    }
    %14 = loom.mul(%i_2, %i_2) : u32
    %15 = loom.access(%a, %14) : ptr<storage, u32, read>
    %16 = loom.load(%15) : u32
    %t_5 = loom.add(%t_4, %16) : u32
    %i_3 = loom.add(%i_2, %11) : u32
    loom.continue(%t_5, %i_3)
  }
  %17 = loom.access(%out, %12) : ptr<storage, u32>
  loom.store(%17, %t_3)
  loom.return
}
