// RUN: loomc-opt -p scalarize-integers,dce %s | filecheck %s

// CHECK-LABEL: name = a_conversion_and_a_sum
// CHECK-COUNT-2: loom.convert({{.*}}) : i32
// CHECK-COUNT-2: loom.add({{.*}}) : i32
// CHECK-NEXT:  loom.construct
loom.func<name = a_conversion_and_a_sum, returns = :vec2<i32>> (%id: vec2<u32>, %offset: vec2<i32>) {
  %signed = loom.convert(%id) : vec2<i32>
  %sum = loom.add(%signed, %offset) : vec2<i32>
  loom.return(%sum)
}

// CHECK-LABEL: name = a_comparison_and_a_select
// CHECK-COUNT-2: loom.lt({{.*}}) : bool
// CHECK-COUNT-2: loom.select({{.*}}) : u32
loom.func<name = a_comparison_and_a_select, returns = :vec2<u32>> (%a: vec2<u32>, %b: vec2<u32>, %c: vec2<u32>) {
  %less = loom.lt(%a, %b) : vec2<bool>
  %r = loom.select(%less, %a, %c) : vec2<u32>
  loom.return(%r)
}

// CHECK-LABEL: name = floats_stay_whole
// CHECK-NEXT:  loom.convert({{.*}}) : vec2<f32>
// CHECK-NEXT:  loom.add({{.*}}) : vec2<f32>
loom.func<name = floats_stay_whole, returns = :vec2<f32>> (%a: vec2<u32>, %b: vec2<f32>) {
  %f = loom.convert(%a) : vec2<f32>
  %r = loom.add(%f, %b) : vec2<f32>
  loom.return(%r)
}
