// RUN: loomc-opt -p expand-ops %s | filecheck %s

// It leaves loomc's own dialects to their passes. tests/plugin has it lower the ops of plug-ins.
// CHECK: bitwise.leading_zeros
loom.func<name = f, returns = :u32> (%x: u32) {
  %r = bitwise.leading_zeros(%x) : u32
  loom.return(%r)
}
