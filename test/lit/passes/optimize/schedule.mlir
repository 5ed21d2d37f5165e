// RUN: loomc-opt -p schedule %s | filecheck %s

%a = loom.global<name = a, group = 0, binding = 0> : ptr<storage, array<u32>, read>
%out = loom.global<name = out, group = 0, binding = 1> : ptr<storage, array<u32>>
%p = loom.global<name = p, group = 0, binding = 2> : ptr<uniform, struct<P, 48, 16, {n: u32 at 0, stride: u32 at 4, table: array<vec4<u32>, 2> at 16}>, read>

// CHECK-LABEL: name = loads_come_first
// CHECK-NOT:   loom.mul
// CHECK:       loom.load
// CHECK-NOT:   loom.mul
// CHECK:       loom.load
// CHECK-NOT:   loom.mul
// CHECK:       loom.load
// CHECK:       loom.mul
loom.func<name = loads_come_first, workgroup_size = [1, 1, 1]>(%a, %out) {
  %0 = loom.constant<2> : u32
  %1 = loom.constant<1> : u32
  %2 = loom.constant<3> : u32
  %3 = loom.constant<0> : u32
  %4 = loom.access(%a, %3) : ptr<storage, u32, read>
  %5 = loom.load(%4) : u32
  %6 = loom.mul(%5, %2) : u32
  %x = loom.add(%6, %1) : u32
  %7 = loom.access(%a, %1) : ptr<storage, u32, read>
  %8 = loom.load(%7) : u32
  %y = loom.mul(%8, %x) : u32
  %9 = loom.access(%out, %3) : ptr<storage, u32>
  %10 = loom.access(%a, %0) : ptr<storage, u32, read>
  %11 = loom.load(%10) : u32
  %12 = loom.add(%y, %11) : u32
  loom.store(%9, %12)
  loom.return
}

// CHECK-LABEL: name = not_past_a_store
// CHECK:       loom.load
// CHECK-NOT:   loom.load
// CHECK:       loom.store
// CHECK:       loom.load
loom.func<name = not_past_a_store, workgroup_size = [1, 1, 1]>(%a, %out) {
  %13 = loom.constant<2> : u32
  %14 = loom.constant<0> : u32
  %15 = loom.constant<1> : u32
  %16 = loom.access(%out, %15) : ptr<storage, u32>
  %17 = loom.access(%a, %14) : ptr<storage, u32, read>
  %18 = loom.load(%17) : u32
  %19 = loom.add(%18, %15) : u32
  loom.store(%16, %19)
  %20 = loom.access(%out, %13) : ptr<storage, u32>
  %21 = loom.access(%a, %15) : ptr<storage, u32, read>
  %22 = loom.load(%21) : u32
  %23 = loom.add(%22, %15) : u32
  loom.store(%20, %23)
  loom.return
}

// CHECK-LABEL: name = not_past_a_barrier
// CHECK:       loom.load
// CHECK-NOT:   loom.load
// CHECK:       loom.barrier
loom.func<name = not_past_a_barrier, workgroup_size = [1, 1, 1]>(%out) {
  %24 = loom.constant<1> : u32
  %25 = loom.constant<2> : u32
  %26 = loom.constant<3> : u32
  %27 = loom.constant<0> : u32
  %28 = loom.access(%out, %27) : ptr<storage, u32>
  %29 = loom.load(%28) : u32
  %x_1 = loom.mul(%29, %26) : u32
  loom.barrier<[storage]>
  %30 = loom.access(%out, %25) : ptr<storage, u32>
  %31 = loom.access(%out, %24) : ptr<storage, u32>
  %32 = loom.load(%31) : u32
  %33 = loom.add(%32, %x_1) : u32
  loom.store(%30, %33)
  loom.return
}

// CHECK-LABEL: name = a_region_is_scheduled_and_removed
// CHECK-NOT:   loom.schedule_marker
// CHECK-NOT:   loom.mul
// CHECK:       loom.div
// CHECK-NOT:   loom.schedule_marker
// CHECK:       loom.return
loom.func<name = a_region_is_scheduled_and_removed, workgroup_size = [1, 1, 1]>(%out, %p) {
  %34 = loom.constant<2> : u32
  %35 = loom.constant<7> : u32
  %36 = loom.constant<3> : u32
  %37 = loom.constant<1> : u32
  %38 = loom.constant<0> : u32
  %39 = loom.access(%p, %38) : ptr<uniform, u32, read>
  %n = loom.load(%39) : u32
  %40 = loom.access(%p, %37) : ptr<uniform, u32, read>
  %s = loom.load(%40) : u32
  loom.schedule_marker<begin>
  %41 = loom.mul(%n, %n) : u32
  %42 = loom.mul(%41, %36) : u32
  %x_2 = loom.add(%42, %36) : u32
  %43 = loom.div(%s, %35) : u32
  %y_1 = loom.add(%43, %34) : u32
  loom.schedule_marker<end>
  %44 = loom.access(%out, %38) : ptr<storage, u32>
  %45 = loom.xor(%x_2, %y_1) : u32
  loom.store(%44, %45)
  loom.return
}
