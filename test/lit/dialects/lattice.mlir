// RUN: loomc-opt %s | loomc-opt | filecheck %s

// CHECK:      %up = lattice.neighbor<forward>(%site, %mu) : u32
// CHECK-NEXT: %down = lattice.neighbor<backward>(%up, %mu) : u32
// CHECK-NEXT: %at = lattice.coordinate(%down, %mu) : u32
// CHECK-NEXT: %odd = lattice.parity(%site) : u32
// CHECK-NEXT: %sites = lattice.volume : u32
// CHECK-NEXT: %rows = lattice.volume<table = coordinates> : u32
loom.func<name = every_op> (%site: u32, %mu: u32) {
  %up = lattice.neighbor<forward>(%site, %mu) : u32
  %down = lattice.neighbor<backward>(%up, %mu) : u32
  %at = lattice.coordinate(%down, %mu) : u32
  %odd = lattice.parity(%site) : u32
  %sites = lattice.volume : u32
  %rows = lattice.volume<table = coordinates> : u32
  loom.return
}
