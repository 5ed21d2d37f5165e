// RUN: loomc %s --emit ptx | filecheck %s

// A table that is only read is no invocation's own.
// CHECK:      .global .align 16 .u32 $table0[3] = {2, 3, 5};
// CHECK:      .visible .entry main(
// CHECK-NEXT: .param .u64 $buffer0,
// CHECK-NEXT: .param .u64 $bytes0,
// CHECK:      .param .align 16 .b8 $scalars[4])
// CHECK-NEXT: .reqntid 64, 1, 1
// CHECK-NOT:  .local
// CHECK:      .shared .align 16 .b8 $shared0[256];

// Four neighbours are one load, through the cache for constants.
// CHECK:      ld.global.nc.v4.b32
// CHECK:      st.shared.b32
// CHECK:      bar.sync 0;

// A bounds check is a predicate.
// CHECK:      @%p{{\d+}} st.global.b32
// CHECK:      ret;

@group(0) @binding(0) var<storage> source: array<u32>;
@group(0) @binding(1) var<storage, read_write> sums: array<u32>;
var<immediate> shift: u32;
var<workgroup> tile: array<u32, 64>;
const PRIMES = array(2u, 3, 5);

@compute @workgroup_size(64)
fn main(@builtin(local_invocation_index) i: u32) {
  tile[i] = source[i * 4] + source[i * 4 + 1] + source[i * 4 + 2] + source[i * 4 + 3];
  workgroupBarrier();
  sums[i + shift] = tile[63 - i] * PRIMES[i % 3];
}
