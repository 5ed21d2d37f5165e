// RUN: loomc-opt -p dce %s | filecheck %s

%out = loom.global<name = out, group = 0, binding = 0> : ptr<storage, u32>

// CHECK-LABEL: name = unused
// CHECK-NEXT:  loom.return
loom.func<name = unused, returns = :u32> (%c: bool, %x: u32) {
  %held = loom.load(%out) : u32
  %unread = loom.var(%held) : ptr<function, u32>
  loom.if(%c) {
    loom.store(%unread, %x)
    loom.yield
  } { loom.yield }
  loom.loop {
    loom.break
  }
  loom.return(%x)
}

// CHECK-LABEL: name = unused_result
// CHECK-NEXT:  loom.if({{%\w+}}) : u32 {
// CHECK-NEXT:  loom.yield({{%\w+}})
loom.func<name = unused_result, returns = :u32> (%c: bool, %x: u32, %y: u32) {
  %dead, %r = loom.if(%c) : u32, u32 {
    %n = loom.not(%x) : u32
    loom.yield(%n, %x)
  } { loom.yield(%x, %y) }
  loom.return(%r)
}

// The product feeds only itself. The `if` has no result, but it holds the loop's exit.
// CHECK-LABEL: name = unused_parameter
// CHECK:       loom.loop({{%\w+}}) : u32 ({{%\w+}}: u32) {
// CHECK:       loom.break
// CHECK-NOT:   loom.mul
loom.func<name = unused_parameter, returns = :u32> (%x: u32) {
  %five = loom.constant<5> : u32
  %r = loom.loop(%x, %x) : u32 (%dead: u32, %i: u32) {
    %done = loom.lt(%i, %five) : bool
    loom.if(%done) { loom.break(%i) } { loom.yield }
    %product = loom.mul(%dead, %i) : u32
    %next = loom.div(%i, %five) : u32
    loom.continue(%product, %next)
  }
  loom.return(%r)
}

// CHECK-LABEL: name = keeps_effects
// CHECK:       loom.barrier
// CHECK:       loom.return
// CHECK:       loom.store
// CHECK-NEXT:  loom.atomic
// CHECK-NEXT:  loom.call
loom.func<name = keeps_effects> (%c: bool, %x: u32) {
  loom.barrier<[storage]>
  loom.if(%c) { loom.return } { loom.yield }
  loom.store(%out, %x)
  %old = loom.atomic<add>(%out, %x) : u32
  %r = loom.call<unused>(%c, %x) : u32
  loom.return
}

// CHECK-LABEL: name = keeps_a_store_that_is_read
// CHECK:       loom.store
loom.func<name = keeps_a_store_that_is_read, returns = :u32> (%x: u32, %y: u32) {
  %v = loom.var(%x) : ptr<function, u32>
  loom.store(%v, %y)
  %r = loom.load(%v) : u32
  loom.return(%r)
}
