// RUN: loomc-opt %s | loomc-opt | filecheck %s

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<i32>>
%staged = loom.global<name = staged, uninitialized, align = 32> : ptr<workgroup, array<f32, 512>>

loom.func<name = tiles, workgroup_size = [4, 1, 1]>(%x) {
  %n = loom.constant<4> : u32
  %one = loom.constant<1> : i32
  // CHECK: %none = loom.constant<[]> : tile<i32, 4, 4>
  %none = loom.constant<[]> : tile<i32, 4, 4>
  %t = tile.load(%x, %n, %n, %one) : tile<i32, 4>
  %range = tile.iota : tile<i32, 4>
  %own = tile.to_invocations(%range) : i32
  %all = tile.from_invocations(%own) : tile<i32, 4>
  // CHECK:      %sums = tile.map(%t, %all) : tile<i32, 4> (%a: i32, %b: i32) {
  // CHECK-NEXT:   %c = loom.add(%a, %b) : i32
  // CHECK-NEXT:   tile.yield(%c)
  %sums = tile.map(%t, %all) : tile<i32, 4> (%a: i32, %b: i32) {
    %c = loom.add(%a, %b) : i32
    tile.yield(%c)
  }
  %row = tile.reshape(%sums) : tile<i32, 1, 4>
  %rows = tile.broadcast(%row) : tile<i32, 4, 4>
  // CHECK: tile.transpose<[1, 0]>(%rows)
  %columns = tile.transpose<[1, 0]>(%rows) : tile<i32, 4, 4>
  %product = tile.matmul(%rows, %columns, %none) : tile<i32, 4, 4>
  // CHECK: tile.scan<mul, axis = 1>(%product)
  %running = tile.scan<mul, axis = 1>(%product) : tile<i32, 4, 4>
  %least = tile.reduce<min, axis = 0>(%running) : tile<i32, 1, 4>
  %element = tile.extract(%least, %n, %n) : i32
  %same = tile.splat(%element) : tile<i32, 4>
  // CHECK: tile.store<adds>(%x, %n, %n, %same)
  tile.store<adds>(%x, %n, %n, %same)
  loom.return
}

loom.func<name = matrices, workgroup_size = [32, 1, 1]> {
  %at = loom.constant<0> : u32
  %zero = loom.constant<0.0> : f32
  // CHECK: matrix.load<stride = 8>(%staged, %at) : fragment<f16, 16, 8, 16, left>
  %left = matrix.load<stride = 8>(%staged, %at) : fragment<f16, 16, 8, 16, left>
  // CHECK: : fragment<f16, 16, 8, 16, right, column_major>
  %right = matrix.load<stride = 8>(%staged, %at) : fragment<f16, 16, 8, 16, right, column_major>
  %start = matrix.splat(%zero) : fragment<f32, 16, 8, 16, accumulator>
  %total = matrix.multiply_add(%left, %right, %start) : fragment<f32, 16, 8, 16, accumulator>
  matrix.store<stride = 8>(%staged, %at, %total)
  // CHECK: matrix.pack(%at, %at, %at, %at) : fragment<bf16, 16, 16, 16, left>
  %words = matrix.pack(%at, %at, %at, %at) : fragment<bf16, 16, 16, 16, left>
  %packed = matrix.pack(%zero, %zero, %zero, %zero, %zero, %zero, %zero, %zero) : fragment<f32, 16, 16, 16, accumulator>
  // CHECK: matrix.unpack(%packed) : f32, f32, f32, f32, f32, f32, f32, f32
  %s0, %s1, %s2, %s3, %s4, %s5, %s6, %s7 = matrix.unpack(%packed) : f32, f32, f32, f32, f32, f32, f32, f32
  loom.return
}

%panels = loom.global<name = panels, uninitialized, align = 1024> : ptr<workgroup, array<vec4<u32>, 128>>

loom.func<name = asynchronous, workgroup_size = [128, 1, 1]>(%x) {
  %o = loom.constant<0> : u32
  %yes = loom.constant<true> : bool
  %s = loom.constant<0.0> : f32
  %d = loom.constant<1.0> : f64
  // CHECK: chunk.load<size = 8>(%x, %o, %yes) : vec2<u32>
  %pair = chunk.load<size = 8>(%x, %o, %yes) : vec2<u32>
  chunk.store<size = 8>(%x, %o, %yes, %pair)
  chunk.copy<size = 16>(%panels, %o, %o, %x, %o, %yes)
  // CHECK: chunk.wait<pending = 2>
  chunk.wait<pending = 2>
  // CHECK: matrix.group_multiply<element = bf16, depth = 16, right = [2, 16, 1]>(%panels, %o,
  %a, %b, %c, %e = matrix.group_multiply<element = bf16, depth = 16, right = [2, 16, 1]>(%panels, %o, %o, %o, %o, %o, %s, %s, %s, %s) : f32, f32, f32, f32
  %done = matrix.wait(%a) : f32
  %f, %g, %h, %i = matrix.mma(%d, %d, %d, %d, %d, %d, %d, %d, %d, %d) : f64, f64, f64, f64
  loom.return
}
