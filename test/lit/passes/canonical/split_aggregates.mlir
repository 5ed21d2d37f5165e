// RUN: loomc-opt -p split-aggregates %s | filecheck %s

// CHECK-LABEL: name = only_the_parts_in_use
// CHECK:       loom.var({{.*}}) : ptr<function, u32>
// CHECK-NOT:   loom.var
// CHECK-NOT:   loom.access
loom.func<name = only_the_parts_in_use, returns = :u32> (%x: array<array<u32, 2>, 3>) {
  %one = loom.constant<1> : u32
  %v = loom.var(%x) : ptr<function, array<array<u32, 2>, 3>>
  %row = loom.access(%v, %one) : ptr<function, array<u32, 2>>
  %p = loom.access(%row, %one) : ptr<function, u32>
  %r = loom.load(%p) : u32
  loom.return(%r)
}

// CHECK-LABEL: name = whole_copies
// CHECK-COUNT-2: loom.var({{.*}}) : ptr<function, vec2<f32>>
// CHECK-COUNT-2: loom.store
// CHECK-COUNT-2: loom.load
// CHECK-NEXT:  loom.construct
loom.func<name = whole_copies, returns = :mat2x2<f32>> (%x: mat2x2<f32>, %y: mat2x2<f32>) {
  %v = loom.var(%x) : ptr<function, mat2x2<f32>>
  loom.store(%v, %y)
  %r = loom.load(%v) : mat2x2<f32>
  loom.return(%r)
}

// CHECK-LABEL: name = struct_around_an_indexed_array
// CHECK:       loom.var({{.*}}) : ptr<function, array<u32, 2>>
// CHECK-NEXT:  loom.access
loom.func<name = struct_around_an_indexed_array, returns = :u32>
    (%x: struct<S, 12, 4, {a: u32 at 0, b: array<u32, 2> at 4}>, %i: u32) {
  %one = loom.constant<1> : u32
  %v = loom.var(%x) : ptr<function, struct<S, 12, 4, {a: u32 at 0, b: array<u32, 2> at 4}>>
  %b = loom.access(%v, %one) : ptr<function, array<u32, 2>>
  %p = loom.access(%b, %i) : ptr<function, u32>
  %r = loom.load(%p) : u32
  loom.return(%r)
}

// CHECK-LABEL: name = keeps_an_index_out_of_bounds
// CHECK:       loom.var({{.*}}) : ptr<function, array<u32, 2>>
loom.func<name = keeps_an_index_out_of_bounds, returns = :u32> (%x: array<u32, 2>) {
  %two = loom.constant<2> : u32
  %v = loom.var(%x) : ptr<function, array<u32, 2>>
  %p = loom.access(%v, %two) : ptr<function, u32>
  %r = loom.load(%p) : u32
  loom.return(%r)
}

// CHECK-LABEL: name = keeps_a_long_copy
// CHECK-NEXT:  loom.var({{.*}}) : ptr<function, array<u32, 257>>
loom.func<name = keeps_a_long_copy, returns = :array<u32, 257>> (%x: array<u32, 257>) {
  %v = loom.var(%x) : ptr<function, array<u32, 257>>
  %r = loom.load(%v) : array<u32, 257>
  loom.return(%r)
}

// CHECK-LABEL: name = keeps_what_a_call_reaches
// CHECK-NEXT:  loom.var({{.*}}) : ptr<function, array<u32, 2>>
loom.func<name = keeps_what_a_call_reaches> (%x: array<u32, 2>) {
  %v = loom.var(%x) : ptr<function, array<u32, 2>>
  loom.call<take>(%v)
  loom.return
}
loom.func<name = take> (%p: ptr<function, array<u32, 2>>) { loom.return }
