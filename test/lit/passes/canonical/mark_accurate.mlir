// RUN: loomc-opt -p mark-accurate %s | filecheck %s
// RUN: loomc-opt -p 'mark-accurate{everywhere=false}' %s | filecheck %s --check-prefix ASKED

// CHECK-LABEL: name = functions
// CHECK-NEXT:  loom.div<accurate>
// CHECK-NEXT:  loom.rem<accurate>
// CHECK-NEXT:  loom.sin<accurate>
// CHECK-NEXT:  loom.exponent<accurate>
// CHECK-NEXT:  loom.ldexp<accurate>
// ASKED-LABEL: name = functions
// ASKED-NOT:   accurate
loom.func<name = functions, returns = :vec2<f32>> (%x: vec2<f32>, %y: vec2<f32>) {
  %a = loom.div(%x, %y) : vec2<f32>
  %b = loom.rem(%a, %y) : vec2<f32>
  %c = loom.sin(%b) : vec2<f32>
  %e = loom.exponent(%y) : vec2<i32>
  %r = loom.ldexp(%c, %e) : vec2<f32>
  loom.return(%r)
}

// CHECK-LABEL: name = leaves_the_rest
// CHECK-NOT:   accurate
loom.func<name = leaves_the_rest, returns = :f32> (%i: i32, %y: f32) {
  %whole = loom.div(%i, %i) : i32
  %x = loom.convert(%whole) : f32
  %r = loom.add(%x, %y) : f32
  loom.return(%r)
}

// CHECK-LABEL: name = strict
// ASKED-LABEL: name = strict
// ASKED-NEXT:  loom.exp<accurate>
loom.func<name = strict, returns = :f32, exact> (%x: f32) {
  %r = loom.exp(%x) : f32
  loom.return(%r)
}
