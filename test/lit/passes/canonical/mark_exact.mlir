// RUN: loomc-opt -p mark-exact %s | filecheck %s

// CHECK-LABEL: name = rounding
// CHECK-NEXT:  loom.add<exact>
// CHECK-NEXT:  loom.sub<exact>
// CHECK-NEXT:  loom.mul<exact>
// CHECK-NEXT:  loom.div<exact>
// CHECK-NEXT:  loom.rem<exact>
// CHECK-NEXT:  loom.fma<exact>
loom.func<name = rounding, returns = :vec2<f32>> (%x: vec2<f32>, %y: vec2<f32>) {
  %a = loom.add(%x, %y) : vec2<f32>
  %b = loom.sub(%a, %y) : vec2<f32>
  %c = loom.mul(%b, %y) : vec2<f32>
  %d = loom.div(%c, %y) : vec2<f32>
  %e = loom.rem(%d, %y) : vec2<f32>
  %r = loom.fma(%e, %x, %y) : vec2<f32>
  loom.return(%r)
}

// CHECK-LABEL: name = leaves_the_rest
// CHECK-NOT:   exact
loom.func<name = leaves_the_rest, returns = :f32> (%i: i32, %y: f32) {
  %sum = loom.add(%i, %i) : i32
  %x = loom.convert(%sum) : f32
  %r = loom.max(%x, %y) : f32
  loom.return(%r)
}
