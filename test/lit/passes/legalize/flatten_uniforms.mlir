// RUN: loomc-opt -p flatten-uniforms %s | filecheck %s

// CHECK: name = columns{{.*}} : ptr<uniform, array<vec4<u32>, 2>, read>
// CHECK: name = halves{{.*}} : ptr<uniform, array<vec4<u32>, 1>, read>
// CHECK: name = nested{{.*}} : ptr<uniform, array<vec4<u32>, 1>, read>
%columns = loom.global<name = columns, group = 0, binding = 0> : ptr<uniform, mat3x2<f32>, read>
%halves = loom.global<name = halves, group = 0, binding = 1> : ptr<uniform, array<f16, 8>, read>
%nested = loom.global<name = nested, group = 0, binding = 2>
  : ptr<uniform, struct<S, 16, 8, {a: u32 at 0, b: struct<T, 8, 8, {c: u64 at 0}> at 8}>, read>

// Vulkan takes these as they are.
// CHECK: name = rows{{.*}} : ptr<uniform, array<vec4<f32>, 2>, read>
// CHECK: name = stored{{.*}} : ptr<storage, mat3x2<f32>, read>
%rows = loom.global<name = rows, group = 0, binding = 3> : ptr<uniform, array<vec4<f32>, 2>, read>
%stored = loom.global<name = stored, group = 0, binding = 4> : ptr<storage, mat3x2<f32>, read>

// CHECK-LABEL: name = column,
// CHECK:       loom.mul
// CHECK-COUNT-2: loom.bitcast({{.*}}) : f32
// CHECK-NEXT:  loom.construct
loom.func<name = column, returns = :vec2<f32>> (%x: u32) {
  %three = loom.constant<3> : u32
  %i = loom.rem(%x, %three) : u32
  %p = loom.access(%columns, %i) : ptr<uniform, vec2<f32>, read>
  %r = loom.load(%p) : vec2<f32>
  loom.return(%r)
}

// CHECK-LABEL: name = half,
// CHECK:       loom.bitcast({{.*}}) : vec2<f16>
// CHECK:       loom.select
loom.func<name = half, returns = :f16> (%x: u32) {
  %seven = loom.constant<7> : u32
  %i = loom.and(%x, %seven) : u32
  %p = loom.access(%halves, %i) : ptr<uniform, f16, read>
  %r = loom.load(%p) : f16
  loom.return(%r)
}

// CHECK-LABEL: name = wide,
// CHECK-COUNT-2: loom.load({{.*}}) : u32
// CHECK:       loom.bitcast({{.*}}) : u64
loom.func<name = wide, returns = :u64> {
  %zero = loom.constant<0> : u32
  %one = loom.constant<1> : u32
  %p = loom.access(%nested, %one) : ptr<uniform, struct<T, 8, 8, {c: u64 at 0}>, read>
  %q = loom.access(%p, %zero) : ptr<uniform, u64, read>
  %r = loom.load(%q) : u64
  loom.return(%r)
}
