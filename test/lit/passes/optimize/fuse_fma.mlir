// RUN: loomc-opt -p fuse-fma %s | filecheck %s

// CHECK-LABEL: name = sum
// CHECK-SAME:  ([[A:%\w+]]: f32, [[B:%\w+]]: f32, [[C:%\w+]]: f32)
// CHECK-NEXT:  loom.fma([[A]], [[B]], [[C]])
// CHECK-NEXT:  loom.return
loom.func<name = sum, returns = :f32> (%a: f32, %b: f32, %c: f32) {
  %p = loom.mul(%a, %b) : f32
  %r = loom.add(%c, %p) : f32
  loom.return(%r)
}

// CHECK-LABEL: name = product_minus
// CHECK-NEXT:  [[N:%\w+]] = loom.neg
// CHECK-NEXT:  loom.fma({{%\w+}}, {{%\w+}}, [[N]])
loom.func<name = product_minus, returns = :vec2<f64>> (%a: vec2<f64>, %b: vec2<f64>, %c: vec2<f64>) {
  %p = loom.mul(%a, %b) : vec2<f64>
  %r = loom.sub(%p, %c) : vec2<f64>
  loom.return(%r)
}

// CHECK-LABEL: name = minus_product
// CHECK-NEXT:  [[N:%\w+]] = loom.neg
// CHECK-NEXT:  loom.fma({{%\w+}}, [[N]], {{%\w+}})
loom.func<name = minus_product, returns = :f32> (%a: f32, %b: f32, %c: f32) {
  %p = loom.mul(%a, %b) : f32
  %r = loom.sub(%c, %p) : f32
  loom.return(%r)
}

// CHECK-LABEL: name = added_twice
// CHECK-NEXT:  loom.fma
// CHECK-NEXT:  loom.fma
// CHECK-NEXT:  loom.return
loom.func<name = added_twice, returns = :f32> (%a: f32, %b: f32) {
  %p = loom.mul(%a, %b) : f32
  %s = loom.add(%p, %a) : f32
  %r = loom.add(%s, %p) : f32
  loom.return(%r)
}

// CHECK-LABEL: name = first_term
// CHECK-NEXT:  [[ZERO:%\w+]] = loom.constant
// CHECK-NEXT:  [[INNER:%\w+]] = loom.fma({{%\w+}}, {{%\w+}}, [[ZERO]])
// CHECK-NEXT:  loom.fma({{%\w+}}, {{%\w+}}, [[INNER]])
// CHECK-NEXT:  loom.return
loom.func<name = first_term, returns = :f32> (%a: f32, %b: f32) {
  %zero = loom.constant<0.0> : f32
  %p = loom.mul(%a, %a) : f32
  %q = loom.mul(%b, %b) : f32
  %s = loom.add(%p, %q) : f32
  %r = loom.add(%s, %zero) : f32
  loom.return(%r)
}

// CHECK-LABEL: name = negated_lane
// CHECK-NOT:   loom.mul
// CHECK:       loom.fma({{.*}}) : f32
loom.func<name = negated_lane, returns = :f32> (%a: vec2<f32>, %b: vec2<f32>, %c: f32) {
  %p = loom.mul(%a, %b) : vec2<f32>
  %lane = loom.extract<1>(%p) : f32
  %n = loom.neg(%lane) : f32
  %r = loom.sub(%c, %n) : f32
  loom.return(%r)
}

// CHECK-LABEL: name = keeps_exact_ops
// CHECK-NOT:   loom.fma
loom.func<name = keeps_exact_ops, returns = :f32> (%a: f32, %b: f32) {
  %p = loom.mul<exact>(%a, %b) : f32
  %s = loom.add(%p, %a) : f32
  %q = loom.mul(%s, %b) : f32
  %r = loom.add<exact>(%q, %a) : f32
  loom.return(%r)
}

loom.func<name = keeps_a_product_with_another_use, returns = :f32> (%a: f32, %b: f32) {
  %p = loom.mul(%a, %b) : f32
  %s = loom.add(%p, %a) : f32
  %r = loom.max(%s, %p) : f32
  loom.return(%r)
}

loom.func<name = keeps_a_product_in_another_block, returns = :f32> (%c: bool, %a: f32, %b: f32) {
  %p = loom.mul(%a, %b) : f32
  loom.if(%c) {
    %r = loom.add(%p, %a) : f32
    loom.return(%r)
  } { loom.yield }
  loom.return(%a)
}

loom.func<name = keeps_integers, returns = :i32> (%a: i32, %b: i32) {
  %p = loom.mul(%a, %b) : i32
  %r = loom.add(%p, %a) : i32
  loom.return(%r)
}
