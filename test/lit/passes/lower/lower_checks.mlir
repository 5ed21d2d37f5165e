// Only a host can run the result, since it has a buffer more: tests/test_run_time_checks.py does.
// RUN: loomc-opt -p lower-checks - < %s | filecheck %s

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<u32>>

// CHECK:       name = "loomc.status", group = 0, binding = 1
// CHECK-LABEL: name = no_branch
// CHECK-SAME:  checks = {{.*}}IndexError, "out of range"
// CHECK-NOT:   loom.wrap_index
// CHECK-NOT:   loom.if
// CHECK:       loom.store
// CHECK:       loom.if
// CHECK:       loom.atomic<store>
loom.func<name = no_branch, workgroup_size = [8, 1, 1]>(%x) {
  %lane = loom.builtin<local_invocation_index> : u32
  %i = loom.convert(%lane) : i32
  %back = loom.neg(%i) : i32
  %n = loom.length(%x) : u32
  %at = loom.wrap_index(%back, %n) : u32
  %inside = loom.lt(%at, %n) : bool
  loom.require<IndexError, "out of range">(%inside)
  %p = loom.access(%x, %at) : ptr<storage, u32>
  loom.store(%p, %lane)
  loom.return
}

// CHECK-LABEL: name = search
// CHECK:       loom.loop
// CHECK-NEXT:  loom.ne(%failed
// CHECK-NEXT:  loom.if
// CHECK-NEXT:  loom.break
loom.func<name = search, workgroup_size = [8, 1, 1]>(%x) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %n = loom.length(%x) : u32
  loom.loop(%zero) (%i: u32) {
    %inside = loom.lt(%i, %n) : bool
    loom.require<IndexError, "out of range">(%inside)
    %p = loom.access(%x, %i) : ptr<storage, u32>
    %found = loom.load(%p) : u32
    %done = loom.eq(%found, %one) : bool
    loom.if(%done) {
      loom.break
    } {
      loom.yield
    }
    %next = loom.add(%i, %one) : u32
    loom.continue(%next)
  }
  loom.return
}

// CHECK:       name = "loomc.failure", group = 0, binding = 2
// CHECK:       name = "loomc.output", group = 0, binding = 3
// CHECK-LABEL: name = reports
// CHECK-NOT:   loom.report
// CHECK:       loom.atomic<add>
// CHECK-COUNT-7: loom.store
// CHECK:       loom.atomic<add>
// CHECK-COUNT-6: loom.store
// CHECK:       loom.atomic<store>
loom.func<name = reports, workgroup_size = [8, 1, 1]>(%x) {
  %id = loom.builtin<global_invocation_id> : vec3<u32>
  %n = loom.length(%x) : u32
  loom.report<"{} elements\0A", holds = [u32]>(%id, %n)
  loom.report<"too few", fails>(%id)
  loom.return
}

// CHECK-LABEL: name = without_checks
// CHECK-NEXT:  loom.return
loom.func<name = without_checks, workgroup_size = [8, 1, 1]>(%x) {
  loom.return
}
