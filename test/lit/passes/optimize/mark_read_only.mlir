// RUN: loomc-opt -p mark-read-only %s | filecheck %s

%a = loom.global<name = a, group = 0, binding = 0> : ptr<storage, array<u32>, read>
%out = loom.global<name = out, group = 0, binding = 1> : ptr<storage, array<u32>>
%p = loom.global<name = p, group = 0, binding = 2> : ptr<uniform, struct<P, 48, 16, {n: u32 at 0, stride: u32 at 4, table: array<vec4<u32>, 2> at 16}>, read>

// CHECK-LABEL: name = used_before_the_write
// CHECK-SAME:  read_only = {{..}}0, 0]]
loom.func<name = used_before_the_write, workgroup_size = [1, 1, 1]>(%a, %out) {
  %0 = loom.constant<1> : u32
  %lane = loom.builtin<local_invocation_index> : u32
  %1 = loom.access(%out, %lane) : ptr<storage, u32>
  %2 = loom.access(%a, %lane) : ptr<storage, u32, read>
  %3 = loom.load(%2) : u32
  %4 = loom.add(%3, %0) : u32
  loom.store(%1, %4)
  loom.return
}

// CHECK-LABEL: name = read_after_a_write
// CHECK-SAME:  read_only = []
loom.func<name = read_after_a_write, workgroup_size = [1, 1, 1]>(%a, %out, %p) {
  %5 = loom.constant<1> : u32
  %6 = loom.constant<0> : u32
  %7 = loom.access(%p, %6) : ptr<uniform, u32, read>
  %8 = loom.load(%7) : u32
  %9 = loom.access(%p, %5) : ptr<uniform, u32, read>
  %10 = loom.load(%9) : u32
  %11 = loom.access(%out, %8) : ptr<storage, u32>
  loom.store(%11, %5)
  %12 = loom.access(%out, %6) : ptr<storage, u32>
  %13 = loom.access(%a, %10) : ptr<storage, u32, read>
  %14 = loom.load(%13) : u32
  loom.store(%12, %14)
  loom.return
}

// CHECK-LABEL: name = still_unused_at_a_write
// CHECK-SAME:  read_only = []
loom.func<name = still_unused_at_a_write, workgroup_size = [1, 1, 1]>(%a, %out, %p) {
  %15 = loom.constant<0> : u32
  %16 = loom.constant<1> : u32
  %17 = loom.access(%p, %16) : ptr<uniform, u32, read>
  %18 = loom.load(%17) : u32
  %19 = loom.access(%p, %15) : ptr<uniform, u32, read>
  %20 = loom.load(%19) : u32
  %21 = loom.access(%a, %18) : ptr<storage, u32, read>
  %x = loom.load(%21) : u32
  %22 = loom.access(%out, %20) : ptr<storage, u32>
  loom.store(%22, %16)
  %23 = loom.access(%out, %15) : ptr<storage, u32>
  loom.store(%23, %x)
  loom.return
}

// CHECK-LABEL: name = other_elements
// CHECK-SAME:  read_only = {{..}}0, 0]]
loom.func<name = other_elements, workgroup_size = [1, 1, 1]>(%a, %out) {
  %24 = loom.constant<2> : u32
  %25 = loom.constant<1> : u32
  %26 = loom.constant<0> : u32
  %27 = loom.access(%out, %26) : ptr<storage, u32>
  loom.store(%27, %25)
  %28 = loom.access(%out, %25) : ptr<storage, u32>
  %29 = loom.access(%a, %24) : ptr<storage, u32, read>
  %30 = loom.load(%29) : u32
  loom.store(%28, %30)
  loom.return
}
