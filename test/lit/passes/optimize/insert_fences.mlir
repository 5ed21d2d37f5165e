// RUN: loomc-opt -p insert-fences %s | filecheck %s
// RUN: loomc-opt -p 'insert-fences{approximations=true}' %s | filecheck %s --check-prefix=APPROXIMATE

%y = loom.global<name = y, group = 0, binding = 0> : ptr<storage, array<f32>>

// CHECK-LABEL: name = after_a_conversion
// CHECK:       [[F:%\w+]] = loom.arithmetic_fence(%f)
// CHECK-NEXT:  loom.sin([[F]])
// CHECK-NEXT:  loom.return
loom.func<name = after_a_conversion, returns = :f32> (%n: u32) {
  %f = loom.convert(%n) : f32
  %r = loom.sin(%f) : f32
  loom.return(%r)
}

// CHECK-LABEL: name = before_a_constant_that_is_passed_on
// CHECK:       [[F:%\w+]] = loom.arithmetic_fence(%half)
// CHECK-NEXT:  loom.yield([[F]])
// CHECK:       loom.yield(%x)
loom.func<name = before_a_constant_that_is_passed_on, returns = :f32> (%n: u32, %m: u32, %x: f32) {
  %half = loom.constant<0.5> : f32
  %less = loom.lt(%n, %m) : bool
  %r = loom.if(%less) : f32 { loom.yield(%half) } { loom.yield(%x) }
  loom.return(%r)
}

// CHECK-LABEL: name = out_of_a_table
// CHECK:       loom.arithmetic_fence(%element)
// CHECK:       loom.arithmetic_fence(%part)
loom.func<name = out_of_a_table, returns = :f32> (%n: u32) {
  %values = loom.constant<[0.5, 1.5]> : array<f32, 2>
  %table = loom.var(%values) : ptr<function, array<f32, 2>>
  %p = loom.access(%table, %n) : ptr<function, f32>
  %element = loom.load(%p) : f32
  %whole = loom.load(%table) : array<f32, 2>
  %part = loom.extract<1>(%whole) : f32
  %r = loom.add(%element, %part) : f32
  loom.return(%r)
}

// CHECK-LABEL: name = a_store_that_a_load_may_find
// CHECK:       [[F:%\w+]] = loom.arithmetic_fence(%half
// CHECK-NEXT:  loom.store(%p{{\w*}}, [[F]])
// CHECK-NOT:   loom.arithmetic_fence
loom.func<name = a_store_that_a_load_may_find, returns = :f32> (%n: u32, %m: u32) {
  %half = loom.constant<0.5> : f32
  %p = loom.access(%y, %n) : ptr<storage, f32>
  %q = loom.access(%y, %m) : ptr<storage, f32>
  loom.store(%p, %half)
  %r = loom.load(%q) : f32
  loom.return(%r)
}

// CHECK-LABEL: name = plain_arithmetic_has_none
// CHECK-NOT:   loom.arithmetic_fence
loom.func<name = plain_arithmetic_has_none, returns = :f32> (%n: u32, %x: f32) {
  %half = loom.constant<0.5> : f32
  %p = loom.access(%y, %n) : ptr<storage, f32>
  loom.store(%p, %half)
  %r = loom.mul(%x, %half) : f32
  loom.return(%r)
}

// APPROXIMATE-LABEL: name = between_approximations
// APPROXIMATE:       [[Q:%\w+]] = loom.arithmetic_fence(%first)
// APPROXIMATE-NEXT:  %second = loom.div([[Q]], %c)
// APPROXIMATE-NEXT:  loom.sqrt
// APPROXIMATE-NEXT:  [[R:%\w+]] = loom.rsqrt(%four)
// APPROXIMATE-NEXT:  loom.mul(%second, [[R]])
loom.func<name = between_approximations, returns = :f32> (%a: f32, %b: f32, %c: f32) {
  %four = loom.constant<4.0> : f32
  %first = loom.div(%a, %b) : f32
  %second = loom.div(%first, %c) : f32
  %root = loom.sqrt(%four) : f32
  %third = loom.div(%second, %root) : f32
  loom.return(%third)
}
