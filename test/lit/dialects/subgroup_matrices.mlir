// RUN: loomc-opt %s | loomc-opt | filecheck %s

%x = loom.global<name = x, group = 0, binding = 0> : ptr<storage, array<f32>>

// CHECK: subgroup_matrix.load<column_major>({{.*}}) : subgroup_matrix_left<f32, 4, 8>
// CHECK: subgroup_matrix.map<{{.*}}mul
loom.func<name = square, workgroup_size = [32, 1, 1]>(%x) {
  %zero = loom.constant<0> : u32
  %eight = loom.constant<8> : u32
  %two = loom.constant<2.0> : f32
  %none = loom.constant<[]> : subgroup_matrix_result<f32, 8, 8>
  %left = subgroup_matrix.load<column_major>(%x, %zero, %eight) : subgroup_matrix_left<f32, 4, 8>
  %right = subgroup_matrix.splat<severity = off>(%two) : subgroup_matrix_right<f32, 8, 4>
  %total = subgroup_matrix.multiply_add(%left, %right, %none) : subgroup_matrix_result<f32, 8, 8>
  %twice = subgroup_matrix.map<operation = mul>(%total, %two) : subgroup_matrix_result<f32, 8, 8>
  subgroup_matrix.store(%x, %zero, %eight, %twice)
  loom.return
}
