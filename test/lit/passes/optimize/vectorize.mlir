// RUN: loomc-opt -p vectorize %s | filecheck %s

%p = loom.global<name = p, group = 0, binding = 2> : ptr<uniform, struct<P, 48, 16, {n: u32 at 0, stride: u32 at 4, table: array<vec4<u32>, 2> at 16}>, read>
%fixed = loom.global<name = fixed, group = 0, binding = 3> : ptr<storage, array<u32, 32>, read>
%sink = loom.global<name = sink, group = 0, binding = 4> : ptr<storage, array<u32, 32>>
%records = loom.global<name = records, group = 0, binding = 5> : ptr<storage, array<struct<R, 16, 8, {id: u32 at 0, weight: i32 at 4, place: vec2<u32> at 8}>, 4>, read>
%whole = loom.global<name = whole, group = 0, binding = 6, length = 8> : ptr<storage, array<u32>, read>
%ragged = loom.global<name = ragged, group = 0, binding = 7, length = 9> : ptr<storage, array<u32>, read>

// CHECK-LABEL: name = four_words
// CHECK:       loom.load({{.*}}) : vec4<u32>
// CHECK-NOT:   loom.load
// CHECK:       loom.construct
// CHECK-NEXT:  loom.store
// CHECK-NOT:   loom.store
// CHECK:       loom.return
loom.func<name = four_words, workgroup_size = [1, 1, 1]>(%p, %fixed, %sink) {
  %0 = loom.constant<7> : u32
  %1 = loom.constant<5> : u32
  %2 = loom.constant<3> : u32
  %3 = loom.constant<2> : u32
  %4 = loom.constant<1> : u32
  %5 = loom.constant<4> : u32
  %6 = loom.constant<0> : u32
  %7 = loom.access(%p, %6) : ptr<uniform, u32, read>
  %8 = loom.load(%7) : u32
  %9 = loom.and(%8, %0) : u32
  %i = loom.mul(%9, %5) : u32
  %10 = loom.access(%fixed, %i) : ptr<storage, u32, read>
  %x = loom.load(%10) : u32
  %11 = loom.access(%sink, %i) : ptr<storage, u32>
  %12 = loom.add(%i, %4) : u32
  %13 = loom.access(%fixed, %12) : ptr<storage, u32, read>
  %14 = loom.load(%13) : u32
  %15 = loom.add(%14, %x) : u32
  loom.store(%11, %15)
  %16 = loom.access(%sink, %12) : ptr<storage, u32>
  %17 = loom.add(%i, %3) : u32
  %18 = loom.access(%fixed, %17) : ptr<storage, u32, read>
  %19 = loom.load(%18) : u32
  %20 = loom.add(%19, %4) : u32
  loom.store(%16, %20)
  %21 = loom.access(%sink, %17) : ptr<storage, u32>
  %22 = loom.add(%i, %2) : u32
  %23 = loom.access(%fixed, %22) : ptr<storage, u32, read>
  %24 = loom.load(%23) : u32
  loom.store(%21, %24)
  %25 = loom.access(%sink, %22) : ptr<storage, u32>
  loom.store(%25, %1)
  loom.return
}

// CHECK-LABEL: name = members_of_several_types
// CHECK:       loom.load({{.*}}) : vec4<u32>
// CHECK-NOT:   loom.load
// CHECK:       loom.return
loom.func<name = members_of_several_types, workgroup_size = [1, 1, 1]>(%p, %sink, %records) {
  %26 = loom.constant<7> : u32
  %27 = loom.constant<5> : u32
  %28 = loom.constant<2> : u32
  %29 = loom.constant<3> : u32
  %30 = loom.constant<1> : u32
  %31 = loom.constant<0> : u32
  %32 = loom.access(%p, %31) : ptr<uniform, u32, read>
  %33 = loom.load(%32) : u32
  %34 = loom.and(%33, %29) : u32
  %35 = loom.access(%records, %34) : ptr<storage, struct<R, 16, 8, {id: u32 at 0, weight: i32 at 4, place: vec2<u32> at 8}>, read>
  %36 = loom.access(%sink, %31) : ptr<storage, u32>
  %37 = loom.access(%35, %31) : ptr<storage, u32, read>
  %38 = loom.load(%37) : u32
  %39 = loom.access(%35, %30) : ptr<storage, i32, read>
  %40 = loom.load(%39) : i32
  %41 = loom.convert(%40) : u32
  %42 = loom.mul(%41, %29) : u32
  %43 = loom.add(%38, %42) : u32
  %44 = loom.access(%35, %28) : ptr<storage, vec2<u32>, read>
  %45 = loom.load(%44) : vec2<u32>
  %46 = loom.extract<0>(%45) : u32
  %47 = loom.extract<1>(%45) : u32
  %48 = loom.mul(%46, %27) : u32
  %49 = loom.mul(%47, %26) : u32
  %50 = loom.add(%48, %49) : u32
  %51 = loom.add(%43, %50) : u32
  loom.store(%36, %51)
  loom.return
}

// CHECK-LABEL: name = unaligned
// CHECK-NOT:   vec2
// CHECK:       loom.return
loom.func<name = unaligned, workgroup_size = [1, 1, 1]>(%p, %fixed, %sink) {
  %52 = loom.constant<7> : u32
  %53 = loom.constant<3> : u32
  %54 = loom.constant<1> : u32
  %55 = loom.constant<0> : u32
  %56 = loom.access(%p, %55) : ptr<uniform, u32, read>
  %57 = loom.load(%56) : u32
  %i_1 = loom.and(%57, %52) : u32
  %58 = loom.access(%sink, %55) : ptr<storage, u32>
  %59 = loom.access(%fixed, %i_1) : ptr<storage, u32, read>
  %60 = loom.load(%59) : u32
  %61 = loom.add(%i_1, %54) : u32
  %62 = loom.access(%fixed, %61) : ptr<storage, u32, read>
  %63 = loom.load(%62) : u32
  %64 = loom.mul(%63, %53) : u32
  %65 = loom.add(%60, %64) : u32
  loom.store(%58, %65)
  loom.return
}

// CHECK-LABEL: name = a_store_may_come_between
// CHECK-NOT:   vec2
// CHECK:       loom.return
loom.func<name = a_store_may_come_between, workgroup_size = [1, 1, 1]>(%p, %fixed, %sink) {
  %66 = loom.constant<7> : u32
  %67 = loom.constant<1> : u32
  %68 = loom.constant<2> : u32
  %69 = loom.constant<0> : u32
  %70 = loom.access(%p, %69) : ptr<uniform, u32, read>
  %71 = loom.load(%70) : u32
  %72 = loom.access(%p, %67) : ptr<uniform, u32, read>
  %73 = loom.load(%72) : u32
  %74 = loom.and(%71, %66) : u32
  %i_2 = loom.mul(%74, %68) : u32
  %75 = loom.access(%fixed, %i_2) : ptr<storage, u32, read>
  %x_1 = loom.load(%75) : u32
  %76 = loom.and(%73, %66) : u32
  %77 = loom.access(%sink, %76) : ptr<storage, u32>
  loom.store(%77, %66)
  %78 = loom.access(%sink, %69) : ptr<storage, u32>
  %79 = loom.add(%i_2, %67) : u32
  %80 = loom.access(%fixed, %79) : ptr<storage, u32, read>
  %81 = loom.load(%80) : u32
  %82 = loom.add(%x_1, %81) : u32
  loom.store(%78, %82)
  loom.return
}

// CHECK-LABEL: name = two_ends_of_a_vector
// CHECK:       [[WIDE:%\w+]] = loom.load({{.*}}) : vec4<u32>
// CHECK-NEXT:  loom.extract<0>([[WIDE]])
// CHECK-NEXT:  loom.extract<3>([[WIDE]])
// CHECK-NOT:   loom.load
loom.func<name = two_ends_of_a_vector, workgroup_size = [2, 1, 1], noalias>(%whole, %sink) {
  %three = loom.constant<3> : u32
  %four = loom.constant<4> : u32
  %i = loom.builtin<local_invocation_index> : u32
  %start = loom.mul(%i, %four) : u32
  %end = loom.add(%start, %three) : u32
  %first = loom.access(%whole, %start) : ptr<storage, u32, read>
  %last = loom.access(%whole, %end) : ptr<storage, u32, read>
  %a = loom.load(%first) : u32
  %b = loom.load(%last) : u32
  %r = loom.sub(%a, %b) : u32
  %to = loom.access(%sink, %i) : ptr<storage, u32>
  loom.store(%to, %r)
  loom.return
}

// CHECK-LABEL: name = not_if_the_buffer_ends_within_a_vector
// CHECK:       loom.load(%first{{.*}}) : u32
// CHECK-NEXT:  loom.load(%last{{.*}}) : u32
loom.func<name = not_if_the_buffer_ends_within_a_vector, workgroup_size = [2, 1, 1], noalias>(%ragged, %sink) {
  %three = loom.constant<3> : u32
  %four = loom.constant<4> : u32
  %i = loom.builtin<local_invocation_index> : u32
  %start = loom.mul(%i, %four) : u32
  %end = loom.add(%start, %three) : u32
  %first = loom.access(%ragged, %start) : ptr<storage, u32, read>
  %last = loom.access(%ragged, %end) : ptr<storage, u32, read>
  %a = loom.load(%first) : u32
  %b = loom.load(%last) : u32
  %r = loom.sub(%a, %b) : u32
  %to = loom.access(%sink, %i) : ptr<storage, u32>
  loom.store(%to, %r)
  loom.return
}
