// RUN: loomc %s --emit ptx | filecheck %s
enable subgroups;
diagnostic(off, subgroup_uniformity);

@group(0) @binding(0) var<storage, read_write> x: array<u32, 64>;
@group(0) @binding(1) var<storage, read_write> total: atomic<u32>;
var<workgroup> least: atomic<i32>;
var<workgroup> large: array<u32, 20000>;

// CHECK:       .extern .shared .align 16 .b8 $workgroup[];

// An atomic whose result is unused need not wait for it.
// CHECK-LABEL: .entry atomics(
// CHECK:       atom.relaxed.cta.shared.min.s32
// CHECK:       red.relaxed.gpu.global.add.u32
@compute @workgroup_size(64) fn atomics(@builtin(local_invocation_index) i: u32) {
  atomicAdd(&total, u32(atomicMin(&least, -i32(i))));
}

// CHECK-LABEL: .entry everyone(
// CHECK-NOT:   vote
// CHECK-COUNT-5: shfl.sync.bfly.b32 {{.*}}, 0xffffffff;
@compute @workgroup_size(64) fn everyone(@builtin(local_invocation_index) i: u32) { x[i] = subgroupAdd(x[i]); }

// Those that take the branch are found before it.
// CHECK-LABEL: .entry some(
// CHECK:       vote.sync.ballot.b32 [[TAKEN:%r\d+]], {{%p\d+}}, 0xffffffff;
// CHECK:       bra
// CHECK:       shfl.sync.idx.b32 {{.*}}, [[TAKEN]];
@compute @workgroup_size(64) fn some(@builtin(local_invocation_index) i: u32) {
  if x[i] > 3 { x[i] = subgroupBroadcastFirst(i); }
}

// CHECK-LABEL: Dynamic shared memory: 80000
// CHECK-NEXT:  .entry dynamic(
// CHECK-NOT:   .shared .align
// CHECK:       $workgroup
// CHECK:       .pragma "nounroll";
@compute @workgroup_size(64) fn dynamic(@builtin(local_invocation_index) i: u32) {
  // @unroll_hint 1
  for (var k = 0u; k < 9; k++) { x[i] += large[x[i] + k]; }
}
