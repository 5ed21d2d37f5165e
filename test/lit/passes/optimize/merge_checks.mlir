// RUN: loomc-opt -p merge-checks %s | filecheck %s

%a = loom.global<name = a, group = 0, binding = 0> : ptr<storage, array<u32>, read>
%out = loom.global<name = out, group = 0, binding = 1> : ptr<storage, array<u32>>
%p = loom.global<name = p, group = 0, binding = 2> : ptr<uniform, struct<P, 48, 16, {n: u32 at 0, stride: u32 at 4, table: array<vec4<u32>, 2> at 16}>, read>
%fixed = loom.global<name = fixed, group = 0, binding = 3> : ptr<storage, array<u32, 32>, read>

// CHECK-LABEL: name = one_test_for_a_vector
// CHECK:       loom.length(%a)
// CHECK:       loom.if({{.*}}) : u32, u32
// CHECK:       loom.access<inbounds>
// CHECK:       loom.access<inbounds>
// CHECK:       loom.yield
// CHECK:       loom.access(%a
// CHECK:       loom.access(%a
loom.func<name = one_test_for_a_vector, workgroup_size = [1, 1, 1]>(%a, %out, %p) {
  %0 = loom.constant<3> : u32
  %1 = loom.constant<1> : u32
  %2 = loom.constant<2> : u32
  %3 = loom.constant<0> : u32
  %4 = loom.access(%p, %3) : ptr<uniform, u32, read>
  %5 = loom.load(%4) : u32
  %i = loom.mul(%5, %2) : u32
  %6 = loom.access(%out, %3) : ptr<storage, u32>
  %7 = loom.access(%a, %i) : ptr<storage, u32, read>
  %8 = loom.load(%7) : u32
  %9 = loom.add(%i, %1) : u32
  %10 = loom.access(%a, %9) : ptr<storage, u32, read>
  %11 = loom.load(%10) : u32
  %12 = loom.mul(%11, %0) : u32
  %13 = loom.add(%8, %12) : u32
  loom.store(%6, %13)
  loom.return
}

// CHECK-LABEL: name = stores
// CHECK:       loom.if
// CHECK:       loom.access<inbounds>
// CHECK-NEXT:  loom.store
// CHECK:       loom.access<inbounds>
// CHECK-NEXT:  loom.store
loom.func<name = stores, workgroup_size = [1, 1, 1]>(%out, %p) {
  %14 = loom.constant<1> : u32
  %15 = loom.constant<2> : u32
  %16 = loom.constant<0> : u32
  %17 = loom.access(%p, %16) : ptr<uniform, u32, read>
  %18 = loom.load(%17) : u32
  %i_1 = loom.mul(%18, %15) : u32
  %19 = loom.access(%out, %i_1) : ptr<storage, u32>
  loom.store(%19, %14)
  %20 = loom.add(%i_1, %14) : u32
  %21 = loom.access(%out, %20) : ptr<storage, u32>
  loom.store(%21, %15)
  loom.return
}

// CHECK-LABEL: name = a_store_may_come_between
// CHECK-NOT:   loom.if
// CHECK:       loom.return
loom.func<name = a_store_may_come_between, workgroup_size = [1, 1, 1]>(%a, %out, %p) {
  %22 = loom.constant<7> : u32
  %23 = loom.constant<1> : u32
  %24 = loom.constant<2> : u32
  %25 = loom.constant<0> : u32
  %26 = loom.access(%p, %25) : ptr<uniform, u32, read>
  %27 = loom.load(%26) : u32
  %28 = loom.access(%p, %23) : ptr<uniform, u32, read>
  %29 = loom.load(%28) : u32
  %i_2 = loom.mul(%27, %24) : u32
  %30 = loom.access(%a, %i_2) : ptr<storage, u32, read>
  %x = loom.load(%30) : u32
  %31 = loom.access(%out, %29) : ptr<storage, u32>
  loom.store(%31, %22)
  %32 = loom.access(%out, %25) : ptr<storage, u32>
  %33 = loom.add(%i_2, %23) : u32
  %34 = loom.access(%a, %33) : ptr<storage, u32, read>
  %35 = loom.load(%34) : u32
  %36 = loom.add(%x, %35) : u32
  loom.store(%32, %36)
  loom.return
}

// CHECK-LABEL: name = in_range_already
// CHECK-NOT:   loom.if
// CHECK:       loom.return
loom.func<name = in_range_already, workgroup_size = [1, 1, 1]>(%out, %p, %fixed) {
  %37 = loom.constant<7> : u32
  %38 = loom.constant<1> : u32
  %39 = loom.constant<2> : u32
  %40 = loom.constant<0> : u32
  %41 = loom.access(%p, %40) : ptr<uniform, u32, read>
  %42 = loom.load(%41) : u32
  %43 = loom.and(%42, %37) : u32
  %i_3 = loom.mul(%43, %39) : u32
  %44 = loom.access(%out, %40) : ptr<storage, u32>
  %45 = loom.access(%fixed, %i_3) : ptr<storage, u32, read>
  %46 = loom.load(%45) : u32
  %47 = loom.add(%i_3, %38) : u32
  %48 = loom.access(%fixed, %47) : ptr<storage, u32, read>
  %49 = loom.load(%48) : u32
  %50 = loom.add(%46, %49) : u32
  loom.store(%44, %50)
  loom.return
}
