// RUN: loomc-opt -p spread-banks %s | filecheck %s

%p = loom.global<name = p, group = 0, binding = 2> : ptr<uniform, struct<P, 48, 16, {n: u32 at 0, stride: u32 at 4, table: array<vec4<u32>, 2> at 16}>, read>
%sink = loom.global<name = sink, group = 0, binding = 4> : ptr<storage, array<u32, 32>>
%square = loom.global<name = square> : ptr<workgroup, array<array<u32, 32>, 32>>
%full = loom.global<name = full> : ptr<workgroup, array<u32, 4096>>
%rows = loom.global<name = rows> : ptr<workgroup, array<array<u32, 32>, 2>>

// CHECK-LABEL: name = columns_are_padded
// CHECK:       ptr<workgroup, u32>
// CHECK-NOT:   array<u32, 32>>
// CHECK:       loom.return
loom.func<name = columns_are_padded, workgroup_size = [32, 1, 1]>(%p, %sink) {
  %0 = loom.constant<31> : u32
  %1 = loom.constant<0> : u32
  %2 = loom.access(%p, %1) : ptr<uniform, u32, read>
  %3 = loom.load(%2) : u32
  %lane = loom.builtin<local_invocation_index> : u32
  %4 = loom.access(%square, %lane) : ptr<workgroup, array<u32, 32>>
  %5 = loom.and(%3, %0) : u32
  %6 = loom.access(%4, %5) : ptr<workgroup, u32>
  loom.store(%6, %lane)
  loom.barrier<[workgroup]>
  %7 = loom.access(%sink, %lane) : ptr<storage, u32>
  %8 = loom.sub(%0, %lane) : u32
  %9 = loom.access(%square, %8) : ptr<workgroup, array<u32, 32>>
  %10 = loom.access(%9, %5) : ptr<workgroup, u32>
  %11 = loom.load(%10) : u32
  loom.store(%7, %11)
  loom.return
}

// CHECK-LABEL: name = a_full_capacity_is_swizzled
// CHECK:       loom.xor
loom.func<name = a_full_capacity_is_swizzled, workgroup_size = [32, 1, 1]>(%sink) {
  %12 = loom.constant<31> : u32
  %13 = loom.constant<128> : u32
  %lane_1 = loom.builtin<local_invocation_index> : u32
  %14 = loom.mul(%lane_1, %13) : u32
  %15 = loom.access(%full, %14) : ptr<workgroup, u32>
  loom.store(%15, %lane_1)
  loom.barrier<[workgroup]>
  %16 = loom.access(%sink, %lane_1) : ptr<storage, u32>
  %17 = loom.sub(%12, %lane_1) : u32
  %18 = loom.mul(%17, %13) : u32
  %19 = loom.access(%full, %18) : ptr<workgroup, u32>
  %20 = loom.load(%19) : u32
  loom.store(%16, %20)
  loom.return
}

// CHECK-LABEL: name = rows_stay
// CHECK:       ptr<workgroup, array<u32, 32>>
loom.func<name = rows_stay, workgroup_size = [32, 1, 1]>(%sink) {
  %21 = loom.constant<31> : u32
  %22 = loom.constant<0> : u32
  %lane_2 = loom.builtin<local_invocation_index> : u32
  %23 = loom.access(%rows, %22) : ptr<workgroup, array<u32, 32>>
  %24 = loom.access(%23, %lane_2) : ptr<workgroup, u32>
  loom.store(%24, %lane_2)
  loom.barrier<[workgroup]>
  %25 = loom.access(%sink, %lane_2) : ptr<storage, u32>
  %26 = loom.sub(%21, %lane_2) : u32
  %27 = loom.access(%23, %26) : ptr<workgroup, u32>
  %28 = loom.load(%27) : u32
  loom.store(%25, %28)
  loom.return
}
