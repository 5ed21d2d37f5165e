// RUN: loomc-opt -p sink-loads{registers=1} %s | filecheck %s
// RUN: loomc-opt -p sink-loads %s | filecheck %s --check-prefix ROOMY

%a = loom.global<name = a, group = 0, binding = 0> : ptr<storage, array<u32, 8>, read>
%out = loom.global<name = out, group = 0, binding = 1> : ptr<storage, array<u32, 8>>

// CHECK-LABEL: name = with_its_check
// CHECK:       loom.mul
// CHECK-NEXT:  loom.if
// CHECK:       loom.load
// CHECK:       loom.add
// ROOMY-LABEL: name = with_its_check
// ROOMY:       loom.if
// ROOMY:       loom.mul
// ROOMY:       name = not_past_a_store
loom.func<name = with_its_check, workgroup_size = [1, 1, 1]>(%a, %out) {
  %zero = loom.constant<0> : u32
  %eight = loom.constant<8> : u32
  %p = loom.access(%a, %zero) : ptr<storage, u32, read>
  %i = loom.load(%p) : u32
  %inbounds = loom.lt(%i, %eight) : bool
  %x = loom.if(%inbounds) : u32 {
    %q = loom.access(%a, %i) : ptr<storage, u32, read>
    %loaded = loom.load(%q) : u32
    loom.yield(%loaded)
  } {
    loom.yield(%zero)
  }
  %square = loom.mul(%i, %i) : u32
  %sum = loom.add(%square, %x) : u32
  %to = loom.access(%out, %zero) : ptr<storage, u32>
  loom.store(%to, %sum)
  loom.return
}

// CHECK-LABEL: name = not_past_a_store
// CHECK:       loom.mul
// CHECK-NEXT:  loom.load
// CHECK-NEXT:  loom.store
loom.func<name = not_past_a_store, workgroup_size = [1, 1, 1]>(%a, %out) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %p = loom.access(%a, %zero) : ptr<storage, u32, read>
  %first = loom.access(%out, %zero) : ptr<storage, u32>
  %second = loom.access(%out, %one) : ptr<storage, u32>
  %old = loom.load(%first) : u32
  %x = loom.load(%p) : u32
  %square = loom.mul(%x, %x) : u32
  loom.store(%first, %square)
  loom.store(%second, %old)
  loom.return
}

// The first load is needed at the second's old place, and does not follow it.
// CHECK-LABEL: name = one_load_indexes_another
// CHECK:       loom.load
// CHECK:       loom.load
// CHECK:       loom.if
// CHECK:       loom.store
loom.func<name = one_load_indexes_another, workgroup_size = [1, 1, 1]>(%a, %out) {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %seven = loom.constant<7> : u32
  %p = loom.access(%a, %zero) : ptr<storage, u32, read>
  %q = loom.access(%a, %one) : ptr<storage, u32, read>
  %x = loom.load(%p) : u32
  %i = loom.load(%q) : u32
  %small = loom.lt(%x, %seven) : bool
  %y = loom.if(%small) : u32 {
    %j = loom.and(%i, %seven) : u32
    %r = loom.access(%a, %j) : ptr<storage, u32, read>
    %loaded = loom.load(%r) : u32
    loom.yield(%loaded)
  } {
    loom.yield(%zero)
  }
  %product = loom.mul(%i, %x) : u32
  %sum = loom.add(%product, %y) : u32
  %to = loom.access(%out, %zero) : ptr<storage, u32>
  loom.store(%to, %sum)
  loom.return
}
