// RUN: loomc-opt -p hide-operands %s | filecheck %s

// CHECK-LABEL: name = two_sum
// CHECK:       loom.builtin<num_workgroups>
// CHECK:       %sum = loom.add<exact>
// CHECK-NEXT:  [[BITS:%.*]] = loom.bitcast(%sum) : u32
// CHECK-NEXT:  [[SAME:%.*]] = loom.xor([[BITS]], {{.*}})
// CHECK-NEXT:  [[SUM:%.*]] = loom.bitcast([[SAME]]) : f32
// CHECK:       loom.sub<exact>([[SUM]], {{.*}})
loom.func<name = two_sum, returns = :f32> (%x: f32, %y: f32) {
  %sum = loom.add<exact>(%x, %y) : f32
  %share = loom.sub<exact>(%sum, %x) : f32
  loom.return(%share)
}

// CHECK-LABEL: name = doubles
// CHECK:       loom.xor({{.*}}) : u64
loom.func<name = doubles, returns = :vec2<f64>> (%x: vec2<f64>) {
  %square = loom.mul<exact>(%x, %x) : vec2<f64>
  loom.return(%square)
}

// CHECK-LABEL: name = zeros
// CHECK:       [[ZERO:%.*]] = loom.bitcast({{.*}}) : f32
// CHECK-NEXT:  loom.mul({{.*}}, [[ZERO]])
// CHECK:       [[SAME:%.*]] = loom.bitcast({{.*}}) : f32
// CHECK-NEXT:  loom.sub(%product, [[SAME]])
loom.func<name = zeros, returns = :f32> (%x: f32) {
  %zero = loom.constant<0.0> : f32
  %product = loom.mul(%x, %zero) : f32
  %r = loom.sub(%product, %product) : f32
  loom.return(%r)
}

// CHECK-LABEL: name = bound
// CHECK:       [[ZERO:%.*]] = loom.convert({{.*}}) : f16
// CHECK-NEXT:  loom.le([[ZERO]], %size)
loom.func<name = bound, returns = :bool> (%x: f16) {
  %zero = loom.constant<0.0> : f16
  %size = loom.abs(%x) : f16
  %r = loom.le(%zero, %size) : bool
  loom.return(%r)
}

// CHECK-LABEL: name = least
// CHECK:       [[SAME:%.*]] = loom.bitcast({{.*}}) : f32
// CHECK-NEXT:  loom.lt([[SAME]], {{.*}})
loom.func<name = least, returns = :f32> (%x: f32, %y: f32) {
  %less = loom.lt(%x, %y) : bool
  %r = loom.select(%less, %x, %y) : f32
  loom.return(%r)
}

// CHECK-LABEL: name = infinite
// CHECK:       [[HUGE:%.*]] = loom.bitcast({{.*}}) : f32
// CHECK-NEXT:  loom.mul({{.*}}, [[HUGE]])
loom.func<name = infinite, returns = :f32> (%x: f32) {
  %huge = loom.constant<inf> : f32
  %r = loom.mul(%x, %huge) : f32
  loom.return(%r)
}

// CHECK-LABEL: name = leaves_the_rest
// CHECK-NOT:   loom.xor
loom.func<name = leaves_the_rest, returns = :bool> (%x: f32) {
  %one = loom.constant<1.0> : f32
  %sum = loom.add(%x, %one) : f32
  %size = loom.abs(%sum) : f32
  %r = loom.lt(%size, %one) : bool
  loom.return(%r)
}

// CHECK-LABEL: name = only_what_would_cancel
// CHECK:       loom.add(%a, %b)
// CHECK-NEXT:  loom.add
// CHECK-COUNT-2: loom.xor
// CHECK:       loom.sub
loom.func<name = only_what_would_cancel, returns = :f32> (%a: f32, %b: f32) {
  %sum = loom.add(%a, %b) : f32
  %more = loom.add(%sum, %a) : f32
  %share = loom.sub(%more, %b) : f32
  loom.return(%share)
}
