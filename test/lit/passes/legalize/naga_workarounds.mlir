// RUN: loomc-opt -p naga-workarounds %s | filecheck %s
// RUN: loomc-opt -p naga-workarounds{spirv=false} %s | filecheck %s --check-prefix WGSL

%d = loom.global<name = d, group = 0, binding = 0> : ptr<storage, f64>
%w = loom.global<name = w, group = 0, binding = 1> : ptr<storage, vec2<u32>>
%e = loom.global<name = e, group = 0, binding = 2> : ptr<storage, i32>

// CHECK-LABEL: name = a_double_goes_by_way_of_u64
// CHECK:       loom.bitcast(%x) : u64
// CHECK:       loom.construct
// CHECK-NOT:   loom.exponent
loom.func<name = a_double_goes_by_way_of_u64, workgroup_size = [1, 1, 1]>(%d, %w, %e) {
  %x = loom.load(%d) : f64
  %words = loom.bitcast(%x) : vec2<u32>
  loom.store(%w, %words)
  %half = loom.constant<0.5> : f64
  %ten = loom.constant<10.0> : f64
  %large = loom.max(%x, %half) : f64
  %finite = loom.min(%large, %ten) : f64
  %power = loom.exponent(%finite) : i32
  loom.store(%e, %power)
  loom.return
}

// CHECK-LABEL: name = only_spirv_needs_these
// CHECK:       loom.bitcast({{%\w+}}) : f32
// CHECK:       loom.eq({{.*}}) : bool
// CHECK-NEXT:  loom.not
// CHECK-COUNT-2: loom.and({{.*}}) : bool
// WGSL-LABEL:  name = only_spirv_needs_these
// WGSL-NOT:    loom.bitcast
// WGSL:        loom.and({{.*}}) : vec2<bool>
loom.func<name = only_spirv_needs_these, workgroup_size = [1, 1, 1]>(%d, %w) {
  %infinity = loom.constant<inf> : f64
  %ones = loom.constant<[1, 1]> : vec2<u32>
  %x = loom.load(%d) : f64
  %v = loom.load(%w) : vec2<u32>
  %finite = loom.ne(%x, %infinity) : bool
  %twice = loom.construct(%finite, %finite) : vec2<bool>
  %large = loom.lt(%ones, %v) : vec2<bool>
  %both = loom.and(%twice, %large) : vec2<bool>
  %chosen = loom.select(%both, %v, %ones) : vec2<u32>
  loom.store(%w, %chosen)
  loom.return
}
