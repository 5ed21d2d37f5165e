// RUN: loomc-opt -p lower-subgroup-matrices %s | filecheck %s --check-prefix=EMULATED
// RUN: loomc-opt -p 'lower-subgroup-matrices{subgroup_size=32 matrices=f16_f32_8x8x8}' %s | filecheck %s

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<f32>>
%staged = loom.global<name = staged> : ptr<workgroup, array<f16, 128>>

// The left operand is loaded where it is, with its own stride. The right one, whose rows are not aligned, and the
// result, which goes to a buffer, pass through copies.
// CHECK:          loom.global<name = matrices_f16, uninitialized, align = 32> : ptr<workgroup, array<f16, 128>>
// CHECK-LABEL:    name = product
// CHECK:          matrix.load<stride = 16>(%staged
// CHECK:          loom.barrier<{{.*}}subgroup
// CHECK:          matrix.load<stride = 8>(
// CHECK:          matrix.multiply_add
// CHECK:          matrix.store<stride = 8>(
// CHECK-NOT:      subgroup_matrix
// EMULATED-LABEL: name = product
// EMULATED-NOT:   matrix
// EMULATED:       loom.subgroup<shuffle
// EMULATED:       loom.fma
// EMULATED-NOT:   matrix
loom.func<name = product, workgroup_size = [64, 1, 1]>(%x) {
  %zero = loom.constant<0> : u32
  %eight = loom.constant<8> : u32
  %nine = loom.constant<9> : u32
  %sixteen = loom.constant<16> : u32
  %none = loom.constant<[]> : subgroup_matrix_result<f32, 8, 8>
  %left = subgroup_matrix.load(%staged, %zero, %sixteen) : subgroup_matrix_left<f16, 8, 8>
  %right = subgroup_matrix.load(%staged, %zero, %nine) : subgroup_matrix_right<f16, 8, 8>
  %total = subgroup_matrix.multiply_add(%left, %right, %none) : subgroup_matrix_result<f32, 8, 8>
  subgroup_matrix.store(%x, %zero, %eight, %total)
  loom.return
}

// A kernel without matrices keeps even its dead code.
// CHECK-LABEL: name = plain
// CHECK:       loom.builtin<subgroup_id>
loom.func<name = plain, workgroup_size = [64, 1, 1]> {
  %unused = loom.builtin<subgroup_id> : u32
  loom.return
}
