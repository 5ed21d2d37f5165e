// RUN: loomc-opt -p driver-workarounds %s | filecheck %s
// RUN: loomc-opt -p 'driver-workarounds{infinities=true}' %s | filecheck %s --check-prefix PACKED

// CHECK-LABEL: name = flag_from_before_the_loop
// CHECK:       loom.loop{{.*}} (%i: u32, %{{\w+}}: u32)
// CHECK-NEXT:  loom.ne
loom.func<name = flag_from_before_the_loop, returns = :u32> (%count: u32, %x: u32) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %three = loom.constant<3> : u32
  %no = loom.constant<false> : bool
  %small = loom.lt(%x, %three) : bool
  %runs = loom.and(%count, %three) : u32
  %last = loom.loop(%zero, %no) : bool (%i: u32, %flag: bool) {
    %done = loom.le(%runs, %i) : bool
    loom.if(%done) {
      loom.break(%flag)
    } {
      loom.yield
    }
    %next = loom.add(%i, %one) : u32
    loom.continue(%next, %small)
  }
  %word = loom.select(%last, %one, %zero) : u32
  loom.return(%word)
}

// CHECK-LABEL: name = flag_from_within
// CHECK:       loom.loop{{.*}}: bool)
loom.func<name = flag_from_within, returns = :u32> (%x: u32) {
  %one = loom.constant<1> : u32
  %no = loom.constant<false> : bool
  %last = loom.loop(%x, %no) : u32 (%i: u32, %flag: bool) {
    loom.if(%flag) {
      loom.break(%i)
    } {
      loom.yield
    }
    %next = loom.shr(%i, %one) : u32
    %small = loom.le(%next, %one) : bool
    loom.continue(%next, %small)
  }
  loom.return(%last)
}

// CHECK-LABEL: name = only_element
// CHECK:       %[[ZERO:\w+]] = loom.constant<0> : u32
// CHECK:       loom.access(%{{\w+}}, %[[ZERO]])
loom.func<name = only_element, returns = :u32> (%x: u32, %y: u32) {
  %one = loom.constant<1> : u32
  %a = loom.construct(%x) : array<u32, 1>
  %v = loom.var(%a) : ptr<function, array<u32, 1>>
  %i = loom.rem(%y, %one) : u32
  %p = loom.access(%v, %i) : ptr<function, u32>
  %found = loom.load(%p) : u32
  loom.return(%found)
}

// CHECK-LABEL: name = one_lane
// CHECK:       %[[ROW:\w+]] = loom.construct
// CHECK:       loom.store(%{{\w+}}, %[[ROW]])
loom.func<name = one_lane, returns = :vec2<u32>> (%x: u32) {
  %one = loom.constant<1> : u32
  %a = loom.constant<[[1, 2], [3, 4]]> : array<vec2<u32>, 2>
  %v = loom.var(%a) : ptr<function, array<vec2<u32>, 2>>
  %row = loom.access(%v, %one) : ptr<function, vec2<u32>>
  %lane = loom.access(%row, %one) : ptr<function, u32>
  loom.store(%lane, %one)
  %i = loom.and(%x, %one) : u32
  %p = loom.access(%v, %i) : ptr<function, vec2<u32>>
  %found = loom.load(%p) : vec2<u32>
  loom.return(%found)
}

// CHECK-LABEL: name = quotients
// CHECK:       loom.div{{.*}} : u32
// CHECK:       loom.div{{.*}} : u32
loom.func<name = quotients, returns = :vec2<u32>> (%x: vec2<u32>) {
  %seven = loom.constant<[7, 7]> : vec2<u32>
  %q = loom.div(%x, %seven) : vec2<u32>
  loom.return(%q)
}

// CHECK-LABEL: name = to_u64
// CHECK:       loom.convert{{.*}} : u32
// CHECK:       loom.or
loom.func<name = to_u64, returns = :u64> (%n: u32) {
  %scale = loom.constant<1234567.0> : f32
  %x = loom.convert(%n) : f32
  %large = loom.mul(%x, %scale) : f32
  %wide = loom.convert(%large) : u64
  loom.return(%wide)
}

// CHECK-LABEL: name = counter_across_the_sign
// CHECK:       loom.xor
// CHECK-NEXT:  loom.convert{{.*}} : i32
// CHECK-NEXT:  loom.lt
loom.func<name = counter_across_the_sign, returns = :u32> (%x: u32) {
  %start = loom.constant<4294967293> : u32
  %one = loom.constant<1> : u32
  %total = loom.loop(%start, %x) : u32 (%i: u32, %sum: u32) {
    %next = loom.add(%i, %one) : u32
    %done = loom.lt(%next, %one) : bool
    loom.if(%done) {
      loom.break(%sum)
    } {
      loom.yield
    }
    %more = loom.add(%sum, %i) : u32
    loom.continue(%next, %more)
  }
  loom.return(%total)
}

// CHECK-LABEL: name = inverses
// CHECK:       loom.builtin<num_workgroups>
// CHECK:       %[[ZERO:\w+]] = loom.select
// CHECK-NEXT:  %[[COPY:\w+]] = loom.xor(%p{{\w*}}, %[[ZERO]])
// CHECK-NEXT:  %plain = loom.not(%[[COPY]])
// CHECK-NEXT:  %negative = loom.neg(%q{{\w*}})
// CHECK-NEXT:  %[[OTHER:\w+]] = loom.xor(%negative, %[[ZERO]])
// CHECK-NEXT:  %spelled = loom.sub(%[[OTHER]], %unit)
// CHECK-NEXT:  %near = loom.add(%negative, %unit)
loom.func<name = inverses, returns = :vec3<i32>> (%p: i32, %q: i32) {
  %unit = loom.constant<1> : i32
  %plain = loom.not(%p) : i32
  %negative = loom.neg(%q) : i32
  %spelled = loom.sub(%negative, %unit) : i32
  %near = loom.add(%negative, %unit) : i32
  %all = loom.construct(%plain, %spelled, %near) : vec3<i32>
  loom.return(%all)
}

// CHECK-LABEL: name = remainder
// CHECK:       %[[HIDDEN:\w+]] = loom.xor(%quotient,
// CHECK-NEXT:  %whole = loom.mul(%[[HIDDEN]], %divisor)
loom.func<name = remainder, returns = :i64> (%dividend: i64) {
  %divisor = loom.constant<23> : i64
  %quotient = loom.div(%dividend, %divisor) : i64
  %whole = loom.mul(%quotient, %divisor) : i64
  %rest = loom.sub(%dividend, %whole) : i64
  loom.return(%rest)
}

// CHECK-LABEL:  name = packs
// CHECK-NEXT:   loom.pack_halves
// PACKED-LABEL: name = packs
// PACKED:       loom.select
// PACKED:       loom.pack_halves
// PACKED-NEXT:  loom.or
loom.func<name = packs, returns = :u32> (%x: vec2<f32>) {
  %word = loom.pack_halves(%x) : u32
  loom.return(%word)
}
