// RUN: loomc %s --emit mlir | loomc-opt -p sass-select | filecheck %s

@group(0) @binding(0) var<storage, read_write> x: array<u32, 64>;

// Each condition is put together just before its use, so the two do not need predicates at the same time.
// CHECK:     sass.isetp<".LT.U32.OR [[FIRST:p\d+]] =
// CHECK-NOT: sass.isetp
// CHECK:     sass.sel<"{{.*}}[[FIRST]]">
// CHECK:     sass.isetp<".{{\w+}}.U32.AND
@compute @workgroup_size(64)
fn main(@builtin(local_invocation_index) i: u32) {
  let a = x[i];
  let first = (a < 3) | (i < a);
  let second = (a < 99) & (a * i < 5);
  x[i] = select(a, 7, first);
  x[i ^ 1] = select(i, 9, second);
}
