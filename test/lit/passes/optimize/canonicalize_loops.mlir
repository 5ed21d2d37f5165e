// RUN: loomc-opt -p canonicalize-loops,dce %s | filecheck %s
// RUN: loomc-opt -p canonicalize-loops{strided=true},dce %s | filecheck %s --check-prefix STRIDED

// CHECK-LABEL: name = not_equal
// CHECK:       loom.loop
// CHECK-NEXT:  loom.le(%n, %i)
loom.func<name = not_equal, returns = :u32> (%a: u32, %b: u32) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %seven = loom.constant<7> : u32
  %n = loom.and(%a, %seven) : u32
  %r = loom.loop(%zero, %zero) : u32 (%i: u32, %sum: u32) {
    %more = loom.ne(%i, %n) : bool
    loom.if(%more) { loom.yield } { loom.break(%sum) }
    %next = loom.add(%i, %one) : u32
    %new = loom.add(%sum, %i) : u32
    loom.continue(%next, %new)
  }
  loom.return(%r)
}

// CHECK-LABEL: name = a_break_after_the_test
// CHECK:       loom.min
// CHECK:       loom.loop
// CHECK:       loom.break
// CHECK-NOT:   loom.break
loom.func<name = a_break_after_the_test, returns = :u32> (%a: u32, %b: u32) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %seven = loom.constant<7> : u32
  %n = loom.and(%a, %seven) : u32
  %r = loom.loop(%zero, %zero) : u32 (%i: u32, %sum: u32) {
    %more = loom.lt(%i, %n) : bool
    loom.if(%more) { loom.yield } { loom.break(%sum) }
    %next = loom.add(%i, %one) : u32
    %past = loom.le(%b, %i) : bool
    loom.if(%past) { loom.break(%sum) } { loom.yield }
    %new = loom.add(%sum, %i) : u32
    loom.continue(%next, %new)
  }
  loom.return(%r)
}

// CHECK-LABEL: name = an_early_continue
// CHECK:       loom.select
// CHECK-NEXT:  loom.continue
// CHECK-NOT:   loom.continue
loom.func<name = an_early_continue, returns = :u32> (%a: u32, %b: u32) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %seven = loom.constant<7> : u32
  %n = loom.and(%a, %seven) : u32
  %r = loom.loop(%zero, %zero) : u32 (%i: u32, %sum: u32) {
    %more = loom.lt(%i, %n) : bool
    loom.if(%more) { loom.yield } { loom.break(%sum) }
    %next = loom.add(%i, %one) : u32
    %skip = loom.eq(%b, %i) : bool
    loom.if(%skip) { loom.continue(%next, %sum) } { loom.yield }
    %new = loom.add(%sum, %i) : u32
    loom.continue(%next, %new)
  }
  loom.return(%r)
}

// CHECK-LABEL: name = a_test_at_the_bottom
// CHECK:       loom.loop(%one
// CHECK-NEXT:  loom.le
// CHECK-NEXT:  loom.if
// CHECK:       loom.subgroup
loom.func<name = a_test_at_the_bottom, returns = :u32> (%a: u32, %b: u32) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %seven = loom.constant<7> : u32
  %n = loom.and(%a, %seven) : u32
  %r = loom.loop(%zero, %b) : u32 (%i: u32, %sum: u32) {
    %new = loom.subgroup<max, off>(%sum) : u32
    %next = loom.add(%i, %one) : u32
    %done = loom.le(%n, %next) : bool
    loom.if(%done) { loom.break(%new) } { loom.yield }
    loom.continue(%next, %new)
  }
  loom.return(%r)
}

// CHECK-LABEL: name = keeps_a_break_that_depends_on_the_sum
// CHECK-COUNT-2: loom.break
loom.func<name = keeps_a_break_that_depends_on_the_sum, returns = :u32> (%a: u32, %b: u32) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %seven = loom.constant<7> : u32
  %n = loom.and(%a, %seven) : u32
  %r = loom.loop(%zero, %zero) : u32 (%i: u32, %sum: u32) {
    %more = loom.lt(%i, %n) : bool
    loom.if(%more) { loom.yield } { loom.break(%sum) }
    %next = loom.add(%i, %one) : u32
    %past = loom.le(%b, %sum) : bool
    loom.if(%past) { loom.break(%sum) } { loom.yield }
    %new = loom.add(%sum, %i) : u32
    loom.continue(%next, %new)
  }
  loom.return(%r)
}

// CHECK-LABEL: name = keeps_a_break_with_another_result
// CHECK-COUNT-2: loom.break
loom.func<name = keeps_a_break_with_another_result, returns = :u32> (%a: u32, %b: u32) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %seven = loom.constant<7> : u32
  %n = loom.and(%a, %seven) : u32
  %r = loom.loop(%zero, %zero) : u32 (%i: u32, %sum: u32) {
    %more = loom.lt(%i, %n) : bool
    loom.if(%more) { loom.yield } { loom.break(%sum) }
    %next = loom.add(%i, %one) : u32
    %past = loom.le(%b, %i) : bool
    loom.if(%past) { loom.break(%i) } { loom.yield }
    %new = loom.add(%sum, %i) : u32
    loom.continue(%next, %new)
  }
  loom.return(%r)
}

// CHECK-LABEL: name = a_short_circuit_becomes_two_tests
// CHECK:       loom.break
// CHECK:       loom.subgroup
// CHECK:       loom.break
loom.func<name = a_short_circuit_becomes_two_tests, returns = :u32> (%a: u32, %b: u32) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %seven = loom.constant<7> : u32
  %no = loom.constant<false> : bool
  %n = loom.and(%a, %seven) : u32
  %r = loom.loop(%zero, %zero) : u32 (%i: u32, %sum: u32) {
    %first = loom.lt(%i, %n) : bool
    %both, %most = loom.if(%first) : bool, u32 {
      %seen = loom.subgroup<max, off>(%sum) : u32
      %second = loom.lt(%seen, %b) : bool
      loom.yield(%second, %seen)
    } {
      loom.yield(%no, %seven)
    }
    loom.if(%both) { loom.yield } { loom.break(%sum) }
    %next = loom.add(%i, %one) : u32
    %new = loom.add(%most, %i) : u32
    loom.continue(%next, %new)
  }
  loom.return(%r)
}

// CHECK-LABEL: name = keeps_a_short_circuit_that_gives_the_result
// CHECK-NOT:   loom.break
// CHECK:       loom.subgroup
loom.func<name = keeps_a_short_circuit_that_gives_the_result, returns = :u32> (%a: u32, %b: u32) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %seven = loom.constant<7> : u32
  %no = loom.constant<false> : bool
  %n = loom.and(%a, %seven) : u32
  %r = loom.loop(%zero, %zero) : u32 (%i: u32, %sum: u32) {
    %first = loom.lt(%i, %n) : bool
    %both, %most = loom.if(%first) : bool, u32 {
      %seen = loom.subgroup<max, off>(%sum) : u32
      %second = loom.lt(%seen, %b) : bool
      loom.yield(%second, %seen)
    } {
      loom.yield(%no, %seven)
    }
    loom.if(%both) { loom.yield } { loom.break(%most) }
    %next = loom.add(%i, %one) : u32
    %new = loom.add(%most, %i) : u32
    loom.continue(%next, %new)
  }
  loom.return(%r)
}

// CHECK-LABEL: name = a_window_counts_from_zero
// CHECK:       loom.loop({{.*}}, [[DONE:%\w+]]: u32) {
// CHECK-NEXT:  loom.lt([[DONE]], %three
loom.func<name = a_window_counts_from_zero, returns = :u32> (%a: u32, %b: u32) {
  %one = loom.constant<1> : u32
  %three = loom.constant<3> : u32
  %start = loom.and(%a, %three) : u32
  %end = loom.add(%start, %three) : u32
  %r = loom.loop(%start, %b) : u32 (%i: u32, %sum: u32) {
    %more = loom.lt(%i, %end) : bool
    loom.if(%more) { loom.yield } { loom.break(%sum) }
    %next = loom.add(%i, %one) : u32
    %new = loom.add(%sum, %i) : u32
    loom.continue(%next, %new)
  }
  loom.return(%r)
}

// CHECK-LABEL: name = keeps_a_window_that_may_wrap
// CHECK:       loom.loop
// CHECK-NEXT:  loom.lt(%i{{\w*}}, %end
loom.func<name = keeps_a_window_that_may_wrap, returns = :u32> (%a: u32, %b: u32) {
  %one = loom.constant<1> : u32
  %three = loom.constant<3> : u32
  %start = loom.or(%a, %three) : u32
  %end = loom.add(%start, %three) : u32
  %r = loom.loop(%start, %b) : u32 (%i: u32, %sum: u32) {
    %more = loom.lt(%i, %end) : bool
    loom.if(%more) { loom.yield } { loom.break(%sum) }
    %next = loom.add(%i, %one) : u32
    %new = loom.add(%sum, %i) : u32
    loom.continue(%next, %new)
  }
  loom.return(%r)
}

// CHECK-LABEL:   name = strided
// CHECK-NOT:     loom.constant<5>
// STRIDED-LABEL: name = strided
// STRIDED:       [[COUNT:%\w+]] = loom.constant<5>
// STRIDED:       loom.lt({{.*}}, [[COUNT]])
// STRIDED:       loom.lt(%i{{\w*}}, %end
loom.func<name = strided, returns = :u32> (%a: u32, %b: u32) {
  %three = loom.constant<3> : u32
  %four = loom.constant<4> : u32
  %end = loom.constant<18> : u32
  %start = loom.and(%a, %three) : u32
  %r = loom.loop(%start, %b) : u32 (%i: u32, %sum: u32) {
    %more = loom.lt(%i, %end) : bool
    %both = loom.xor(%sum, %i) : u32
    loom.if(%more) { loom.yield } { loom.break(%both) }
    %next = loom.add(%i, %four) : u32
    %new = loom.add(%sum, %i) : u32
    loom.continue(%next, %new)
  }
  loom.return(%r)
}
