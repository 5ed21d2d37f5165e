// RUN: loomc-opt -p 'lower-tiles{noalias=true}' %s | filecheck %s
// RUN: loomc-opt -p 'lower-tiles{subgroup_size=32 shuffles=true matrices=f16_f32_8x8x8}' %s | filecheck %s --check-prefix=SUBGROUPS
// RUN: loomc-opt -p 'lower-tiles{chunks=f16,f32 workgroup_bytes=49152}' %s | filecheck %s --check-prefix=PREFETCH
// RUN: loomc-opt -p 'lower-tiles{chunks=f16,f32 subgroup_size=32 copies=true hopper=true}' %s | filecheck %s --check-prefix=HOPPER
// RUN: loomc-opt -p 'lower-tiles{chunks=f16,f32 subgroup_size=32 matrices=f16_f32_16x16x16 exposed=true}' %s | filecheck %s --check-prefix=EXPOSED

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

%halves = loom.global<name = halves, group = 0, binding = 2> : ptr<storage, array<f16>>
%sums = loom.global<name = sums, group = 0, binding = 3> : ptr<storage, array<f32>>

// An iteration stores what the last has loaded, and loads again before its product. One barrier serves two stages.
// PREFETCH-LABEL: name = pipelined
// PREFETCH:       loom.lt(%k,
// PREFETCH:       loom.barrier
// PREFETCH-NOT:   loom.barrier
// PREFETCH:       loom.store
// PREFETCH-NOT:   loom.barrier
// PREFETCH:       chunk.load<size = 16>
// PREFETCH-NOT:   loom.barrier
// PREFETCH:       loom.fma
// HOPPER-LABEL:   name = pipelined
// HOPPER:         loom.lt(%k,
// HOPPER:         matrix.wait(
// HOPPER-NEXT:    loom.break
// HOPPER:         chunk.wait<pending = 1>
// HOPPER-NEXT:    loom.barrier
// HOPPER:         matrix.group_multiply<element = f16, depth = 64, right = [8, 512, 1], left = [8, 512, 1]>
// HOPPER:         chunk.copy<size = 16>
// HOPPER:         matrix.wait<pending = 1>
// EXPOSED-LABEL:  name = pipelined
// EXPOSED:        matrix.pack
// EXPOSED:        matrix.multiply_add
// EXPOSED:        matrix.unpack
// EXPOSED-NOT:    matrix.store
// EXPOSED:        chunk.store<size = 8>
loom.func<name = pipelined, workgroup_size = [128, 1, 1]>(%halves, %sums) {
  %zero = loom.constant<0> : u32
  %side = loom.constant<64> : u32
  %fill = loom.constant<0.0> : f16
  %none = loom.constant<[]> : tile<f32, 64, 64>
  %length = loom.length(%halves) : u32
  %depth = loom.div(%length, %side) : u32
  %last = loom.loop(%zero, %none) : tile<f32, 64, 64> (%k: u32, %total: tile<f32, 64, 64>) {
    %more = loom.lt(%k, %depth) : bool
    loom.if(%more) {
      loom.yield
    } {
      loom.break(%total)
    }
    %left = tile.load(%halves, %zero, %k, %side, %depth, %fill) : tile<f16, 64, 64>
    %right = tile.transpose<[1, 0]>(%left) : tile<f16, 64, 64>
    %next = tile.matmul(%left, %right, %total) : tile<f32, 64, 64>
    %later = loom.add(%k, %side) : u32
    loom.continue(%later, %next)
  }
  tile.store(%sums, %zero, %zero, %side, %side, %last)
  loom.return
}

// CHECK-LABEL: name = without_tiles
// CHECK-NEXT:  %unused = loom.length
// CHECK-NEXT:  loom.return
loom.func<name = without_tiles, workgroup_size = [32, 1, 1]>(%x) {
  %unused = loom.length(%x) : u32
  loom.return
}
