// RUN: loomc-opt -p 'lower-tiles{noalias=true}' %s | filecheck %s
// RUN: loomc-opt -p 'lower-tiles{subgroup_size=32 shuffles=true matrices=f16_f32_8x8x8}' %s | filecheck %s --check-prefix=SUBGROUPS

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<u32>>
%y = loom.global<name = y, group = 0, binding = 1> : ptr<storage, array<u32>>

// Both sums of `reductions` pass through the same 32 words, which nothing zeroes.
// CHECK:       loom.global<name = tiles_u32, uninitialized, align = 32> : ptr<workgroup, array<u32, 32>>
// CHECK-LABEL: name = reductions
// CHECK-NOT:   tile.
// CHECK:       loom.barrier<[workgroup]>
// CHECK-NOT:   tile.
// CHECK:       loom.return
// SUBGROUPS-LABEL: name = reductions
// SUBGROUPS-NOT:   loom.barrier<[workgroup]>
// SUBGROUPS:       loom.subgroup<shuffle_xor, off>
// SUBGROUPS-NOT:   loom.barrier<[workgroup]>
// SUBGROUPS:       loom.barrier<[storage, workgroup]>
loom.func<name = reductions, workgroup_size = [32, 1, 1]>(%x, %y) {
  %zero = loom.constant<0> : u32
  %eight = loom.constant<8> : u32
  %t = tile.load(%x, %zero, %eight, %zero) : tile<u32, 32>
  %sum = tile.reduce<add, axis = 0>(%t) : tile<u32, 1>
  %wide = tile.broadcast(%sum) : tile<u32, 32>
  %u = tile.map(%t, %wide) : tile<u32, 32> (%a: u32, %b: u32) {
    %c = loom.xor(%a, %b) : u32
    tile.yield(%c)
  }
  %most = tile.reduce<max, axis = 0>(%u) : tile<u32, 1>
  tile.store(%y, %zero, %eight, %most)
  loom.return
}

// Elementwise code stays in registers, round a loop too.
// CHECK-LABEL: name = elementwise
// CHECK-NOT:   loom.barrier
// CHECK:       loom.loop({{.*}}) : u32, u32 (%{{.*}}: u32, %{{.*}}: u32, %{{.*}}: u32)
// CHECK-NOT:   loom.barrier
// CHECK:       loom.return
loom.func<name = elementwise, workgroup_size = [4, 1, 1]>(%x, %y) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %eight = loom.constant<8> : u32
  %t = tile.load(%x, %one, %eight, %one) : tile<u32, 8>
  %last = loom.loop(%zero, %t) : tile<u32, 8> (%i: u32, %held: tile<u32, 8>) {
    %done = loom.eq(%i, %eight) : bool
    loom.if(%done) {
      loom.break(%held)
    } {
      loom.yield
    }
    %next = tile.map(%held) : tile<u32, 8> (%a: u32) {
      %c = loom.add(%a, %i) : u32
      tile.yield(%c)
    }
    %j = loom.add(%i, %one) : u32
    loom.continue(%j, %next)
  }
  tile.store(%y, %zero, %eight, %last)
  loom.return
}

// One barrier serves both operands.
// CHECK-LABEL: name = product
// CHECK:       loom.barrier<[workgroup]>
// CHECK-NOT:   loom.barrier
// CHECK:       loom.loop
// CHECK:       loom.fma
// CHECK-NOT:   loom.barrier
// CHECK:       loom.return
// SUBGROUPS-LABEL: name = product
// SUBGROUPS:       matrix.splat
// SUBGROUPS:       matrix.load<stride = 8>({{.*}}) : fragment<f16, 8, 8, 8, left>
// SUBGROUPS:       matrix.load<stride = 8>({{.*}}) : fragment<f16, 8, 8, 8, right, column_major>
// SUBGROUPS:       matrix.multiply_add
// SUBGROUPS:       matrix.store
loom.func<name = product, workgroup_size = [32, 1, 1]>(%x, %y) {
  %zero = loom.constant<0> : u32
  %two = loom.constant<2> : u32
  %four = loom.constant<4> : u32
  %half = loom.constant<0.5> : f32
  %t = tile.load(%x, %zero, %zero, %two, %four, %two) : tile<u32, 8, 8>
  %left = tile.map(%t) : tile<f16, 8, 8> (%a: u32) {
    %small = loom.rem(%a, %four) : u32
    %c = loom.convert(%small) : f16
    tile.yield(%c)
  }
  %right = tile.transpose<[1, 0]>(%left) : tile<f16, 8, 8>
  %start = tile.splat(%half) : tile<f32, 8, 8>
  %total = tile.matmul(%left, %right, %start) : tile<f32, 8, 8>
  %bits = tile.map(%total) : tile<u32, 8, 8> (%a: f32) {
    %c = loom.bitcast(%a) : u32
    tile.yield(%c)
  }
  tile.store(%y, %zero, %zero, %two, %four, %bits)
  loom.return
}

// CHECK-LABEL: name = without_tiles
// CHECK-NEXT:  %unused = loom.length
// CHECK-NEXT:  loom.return
loom.func<name = without_tiles, workgroup_size = [32, 1, 1]>(%x) {
  %unused = loom.length(%x) : u32
  loom.return
}
