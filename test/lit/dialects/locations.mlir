// RUN: loomc-opt --locations %s | filecheck %s
// RUN: loomc-opt --locations --generic %s > %t.mlir
// RUN: filecheck %s --check-prefix GENERIC --input-file %t.mlir
// RUN: loomc-opt --locations %t.mlir | filecheck %s

// An op keeps the location that it is given, and otherwise has its own place in this file.
// CHECK:   loom.add(%x, %x) : u32 loc("blur.wgsl":12:17)
// CHECK:   loom.return(%sum) loc("{{.*}}locations.mlir":12:3)
// GENERIC: %sum = "loom.add"(%x, %x) : (!loom.type<u32>, !loom.type<u32>) -> !loom.type<u32> loc("blur.wgsl":12:17)
loom.func<name = twice, returns = :u32> (%x: u32) {
  %sum = loom.add(%x, %x) : u32 loc("blur.wgsl":12:17)
  loom.return(%sum)
}
