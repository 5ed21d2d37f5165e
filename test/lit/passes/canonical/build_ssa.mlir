// RUN: loomc-opt -p build-ssa %s | filecheck %s --check-prefix=KEPT
// RUN: loomc-opt -p 'build-ssa{lanes=true}' %s | filecheck %s

// CHECK-LABEL: name = straight
// CHECK-SAME:  ([[X:%\w+]]: u32, [[Y:%\w+]]: u32)
// CHECK-NEXT:  loom.add([[X]], [[Y]])
// CHECK-NEXT:  loom.return
loom.func<name = straight, returns = :u32> (%x: u32, %y: u32) {
  %v = loom.var(%x) : ptr<function, u32>
  %old = loom.load(%v) : u32
  loom.store(%v, %y)
  %new = loom.load(%v) : u32
  %sum = loom.add(%old, %new) : u32
  loom.return(%sum)
}

// CHECK-LABEL: name = branch_gets_a_result
// CHECK-SAME:  [[X:%\w+]]: u32, [[Y:%\w+]]: u32)
// CHECK-NEXT:  [[R:%\w+]] = loom.if({{.*}}) : u32 {
// CHECK-NEXT:  loom.yield([[Y]])
// CHECK:       loom.yield([[X]])
// CHECK:       loom.return([[R]])
loom.func<name = branch_gets_a_result, returns = :u32> (%c: bool, %x: u32, %y: u32) {
  %v = loom.var(%x) : ptr<function, u32>
  loom.if(%c) {
    loom.store(%v, %y)
    loom.yield
  } { loom.yield }
  %r = loom.load(%v) : u32
  loom.return(%r)
}

// The variable that the body declares is not carried.
// CHECK-LABEL: name = loop_gets_a_parameter
// CHECK:       [[R:%\w+]] = loom.loop({{%\w+}}) : u32 ([[V:%\w+]]: u32) {
// CHECK:       loom.break([[V]])
// CHECK:       [[H:%\w+]] = loom.shr([[V]],
// CHECK-NEXT:  loom.continue([[H]])
// CHECK-NEXT:  } ([[W:%\w+]]: u32) {
// CHECK-NEXT:  loom.next([[W]])
// CHECK:       loom.return([[R]])
loom.func<name = loop_gets_a_parameter, returns = :u32> (%x: u32) {
  %three = loom.constant<3> : u32
  %v = loom.var(%x) : ptr<function, u32>
  loom.loop {
    %now = loom.load(%v) : u32
    %inner = loom.var(%three) : ptr<function, u32>
    loom.store(%inner, %now)
    %done = loom.le(%now, %three) : bool
    loom.if(%done) { loom.break } { loom.yield }
    %less = loom.shr(%now, %three) : u32
    loom.store(%v, %less)
    loom.continue
  } { loom.next }
  %r = loom.load(%v) : u32
  loom.return(%r)
}

// KEPT-LABEL:  name = lanes_by_any_index
// KEPT:        loom.var
// CHECK-LABEL: name = lanes_by_any_index
// CHECK-NOT:   loom.var
// CHECK:       loom.select
// CHECK:       loom.construct
// CHECK-NOT:   loom.load
loom.func<name = lanes_by_any_index, returns = :u32> (%x: vec2<u32>, %i: u32, %j: u32) {
  %one = loom.constant<1> : u32
  %v = loom.var(%x) : ptr<function, vec2<u32>>
  %y = loom.access(%v, %one) : ptr<function, u32>
  loom.store(%y, %i)
  %p = loom.access(%v, %i) : ptr<function, u32>
  loom.store(%p, %one)
  %q = loom.access(%v, %j) : ptr<function, u32>
  %r = loom.load(%q) : u32
  loom.return(%r)
}

// CHECK-LABEL: name = keeps_an_array
// CHECK-NEXT:  loom.var
loom.func<name = keeps_an_array, returns = :array<u32, 2>> (%x: array<u32, 2>) {
  %v = loom.var(%x) : ptr<function, array<u32, 2>>
  %r = loom.load(%v) : array<u32, 2>
  loom.return(%r)
}

// CHECK-LABEL: name = keeps_what_a_call_reaches
// CHECK-NEXT:  loom.var
loom.func<name = keeps_what_a_call_reaches, returns = :u32> (%x: u32, %y: u32) {
  %v = loom.var(%x) : ptr<function, u32>
  loom.call<put>(%v, %y)
  %r = loom.load(%v) : u32
  loom.return(%r)
}
loom.func<name = put> (%p: ptr<function, u32>, %y: u32) {
  loom.store(%p, %y)
  loom.return
}
