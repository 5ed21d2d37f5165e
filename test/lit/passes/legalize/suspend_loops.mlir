// RUN: loomc-opt -p suspend-loops{iterations=800} %s | filecheck %s

%out = loom.global<name = out, group = 0, binding = 0> : ptr<storage, array<u32>>

// CHECK:       [[STATE:%\w+]] = loom.global<name = state, group = 0, binding = 1, supplied =
// CHECK-LABEL: name = long
// CHECK-SAME:  (%out, [[STATE]])
// CHECK:       loom.loop {
// CHECK:       loom.store(%fuel,
loom.func<name = long, workgroup_size = [2, 1, 1]>(%out) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %mask = loom.constant<63> : u32
  %i = loom.builtin<local_invocation_index> : u32
  %p = loom.access(%out, %i) : ptr<storage, u32>
  %given = loom.load(%p) : u32
  %sum = loom.loop(%zero, %given) : u32 (%k: u32, %total: u32) {
    %wrapped = loom.and(%k, %mask) : u32
    %done = loom.eq(%wrapped, %mask) : bool
    %far = loom.lt(%given, %k) : bool
    %both = loom.and(%done, %far) : bool
    %huge = loom.lt(%mask, %given) : bool
    %ends = loom.select(%huge, %done, %both) : bool
    loom.if(%ends) {
      loom.break(%total)
    } {
      loom.yield
    }
    %next = loom.add(%k, %one) : u32
    %more = loom.add(%total, %k) : u32
    loom.continue(%next, %more)
  }
  loom.store(%p, %sum)
  loom.return
}

// A loop that is known to be short enough stays as it is.
// CHECK-LABEL: name = short
// CHECK-SAME:  (%out) {
// CHECK-NOT:   fuel
loom.func<name = short, workgroup_size = [1, 1, 1]>(%out) {
  %zero = loom.constant<0> : u32
  %two = loom.constant<2> : u32
  %end = loom.constant<100> : u32
  loom.loop(%zero) (%k: u32) {
    %done = loom.le(%end, %k) : bool
    loom.if(%done) {
      loom.break
    } {
      loom.yield
    }
    %next = loom.add(%k, %two) : u32
    loom.continue(%next)
  }
  loom.return
}
