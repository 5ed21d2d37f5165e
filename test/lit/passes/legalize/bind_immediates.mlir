// Only a host can run the result, since it has a buffer more: tests/test_exact_threads.py does.
// RUN: loomc-opt -p bind-immediates - < %s | filecheck %s

%out = loom.global<name = out, group = 0, binding = 0> : ptr<storage, u32>
%n = loom.global<name = n> : ptr<immediate, u32, read>

// CHECK:       %[[BUFFER:.*]] = loom.global<name = scalars, group = 0, binding = 1, {{.*}}> : ptr<storage, u32, read>
// CHECK-NEXT:  name = with_a_scalar{{.*}}(%out, %[[BUFFER]])
// CHECK-NEXT:  loom.load(%[[BUFFER]])
loom.func<name = with_a_scalar, workgroup_size = [1, 1, 1]>(%out, %n) {
  %value = loom.load(%n) : u32
  loom.store(%out, %value)
  loom.return
}

// CHECK:       name = without{{.*}}(%out)
loom.func<name = without, workgroup_size = [1, 1, 1]>(%out) {
  loom.return
}
