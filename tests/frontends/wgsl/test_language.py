"""WGSL's declarations, memory layout and defined results, on every device."""

import numpy as np
import pytest

import loomc
from loomc.cli.main import main
from tests.conftest import need

OUT = "@group(0) @binding(0) var<storage, read_write> out: array<u32>;\n"
MAIN = "@compute @workgroup_size(1) fn main()"
PADDING = 0xABABABAB


def run(source, device, count, *args, groups=1, **options):
    out = np.zeros(count, np.uint32)
    loomc.compile(source + OUT, strict=True, **options)["main"](out, *args, groups=groups, device=device)
    return out.tolist()


#: The size of a struct S and the offsets of some of its f32s, by the specification's section on memory layout.
LAYOUTS = {
    "a vec3 leaves room for a scalar": (
        "struct S { a: f32, b: vec3f, c: f32, d: vec2f }",
        48,
        {"a": 0, "b.x": 16, "b.z": 24, "c": 28, "d.y": 36},
    ),
    "align and size": (
        "struct S { @size(12) a: f32, b: vec2f, @align(64) c: f32, @align(8) @size(20) d: f32, e: f32 }",
        128,
        {"a": 0, "b.y": 20, "c": 64, "d": 72, "e": 92},
    ),
    "matrices": (
        "struct S { a: f32, m: mat3x2f, n: mat2x3f, z: f32 }",
        80,
        {"m[0][1]": 12, "m[2][0]": 24, "n[0][2]": 40, "n[1][0]": 48, "z": 64},
    ),
    "arrays": (
        "struct S { a: array<f32, 3>, b: array<vec3f, 2>, c: array<array<vec2f, 3>, 2> }",
        96,
        {"a[2]": 8, "b[1].z": 40, "c[0][1].x": 56, "c[1][2].y": 92},
    ),
    "nested structs": (
        """struct A { u: f32, v: f32, w: vec2f, x: f32 }
        struct S { a: vec2f, b: vec3f, c: f32, d: f32, e: A, f: vec3f, g: array<A, 3>, h: f32 }""",
        160,
        {"c": 28, "d": 32, "e.u": 40, "e.x": 56, "f.x": 64, "g[0].u": 80, "g[2].w.y": 140, "h": 152},
    ),
    "an inner struct's alignment": (
        "struct A { @align(2 * K) x: f32 } const K = 16; struct S { a: f32, b: array<A, 2>, c: f32 }",
        128,
        {"b[0].x": 32, "b[1].x": 64, "c": 96},
    ),
}


@pytest.mark.parametrize("space", ["storage", "uniform"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_members_are_read_at_their_offsets(name, space, device):
    types, size, offsets = LAYOUTS[name]
    reads = "".join(f"out[{k}] = u32(s.{path});" for k, path in enumerate(offsets))
    source = f"{types} @group(0) @binding(1) var<{space}> s: S; {MAIN} {{ {reads} }}"
    words = np.arange(0, size, 4, dtype=np.float32)
    assert run(source, device, len(offsets), words.tobytes()) == list(offsets.values())


@pytest.mark.parametrize("name", LAYOUTS)
def test_reflection_gives_the_size(name):
    types, size, _ = LAYOUTS[name]
    (entry,) = loomc.compile(f"{types} var<immediate> s: S; {MAIN} {{ _ = s; }}").reflection["entry_points"]
    assert entry["immediates"]["layout"]["size"] == size


@pytest.mark.parametrize("name", LAYOUTS)
def test_members_are_written_at_their_offsets(name, device):
    types, size, offsets = LAYOUTS[name]
    writes = "".join(f"s.{path} = {offset};" for path, offset in offsets.items())
    source = f"{types} @group(0) @binding(0) var<storage, read_write> s: S; {MAIN} {{ {writes} }}"
    words = np.full(size // 4, -1, np.float32)
    loomc.compile(source)["main"](words.view(np.uint8), groups=1, device=device)
    assert words.tolist() == [offset if offset in offsets.values() else -1 for offset in range(0, size, 4)]


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("count", [2, 17])
def test_a_whole_copy_leaves_padding_untouched(count, opt, device):
    source = f"""
        struct Item {{ @size(8) a: u32, b: vec3u, m: mat2x3f }}
        @group(0) @binding(0) var<storage> given: array<Item, {count}>;
        @group(0) @binding(1) var<storage, read_write> copy: array<Item, {count}>;
        {MAIN} {{ copy = given; }}"""
    given = np.arange(count * 16, dtype=np.float32).view(np.uint32).reshape(count, 16)
    copy, filled = np.full_like(given, PADDING), np.isin(np.arange(16), [0, 4, 5, 6, 8, 9, 10, 12, 13, 14])
    loomc.compile(source, opt=opt)["main"](given.view(np.uint8), copy.view(np.uint8), groups=1, device=device)
    np.testing.assert_array_equal(copy, np.where(filled, given, PADDING))


@pytest.mark.parametrize("space", ["storage", "uniform"])
def test_narrow_and_wide_members(space, device):
    need(device, "f16", "f64", f"{space}16")
    source = f"""
        enable f16;
        struct S {{ a: f16, b: vec3h, c: f16, m: mat2x2h, d: f64, e: vec3<f64> }}
        @group(0) @binding(1) var<{space}> s: S;
        {MAIN} {{
            let all = array(f64(s.a), f64(s.b.z), f64(s.c), f64(s.m[1][out[0]]), s.d, s.e.z);
            for (var i = 0; i < 6; i++) {{ out[i] = u32(all[i]); }}
        }}"""
    raw = np.arange(0, 24, 2, dtype="f2").tobytes() + np.arange(24, 64, 8, dtype="f8").tobytes()
    assert run(source, device, 6, raw) == [0, 12, 14, 20, 24, 48]


def test_a_runtime_sized_array_takes_the_rest_of_its_buffer(device):
    source = f"""
        struct S {{ first: u32, items: array<vec3u> }}
        @group(0) @binding(1) var<storage> s: S;
        fn count(p: ptr<storage, array<vec3u>>) -> u32 {{ return arrayLength(p); }}
        {MAIN} {{ out[0] = count(&s.items); out[1] = s.items[4].z; }}"""
    assert run(source, device, 2, np.arange(24, dtype=np.uint32).tobytes()) == [5, 22]


def test_immediates_are_arguments(device):
    source = f"""
        struct Params {{ count: u32, shift: i32, scale: vec3f, last: array<u32, 2> }}
        var<immediate> p: Params;
        {MAIN} {{
            out[0] = p.count; out[1] = u32(p.shift + 10); out[2] = u32(p.scale.z * 2); out[3] = p.last[p.count];
        }}"""
    assert run(source, device, 4, 1, -3, [0, 0, 4.5], [5, 6]) == [1, 7, 9, 6]


OVERRIDES = """
    @id(7) override width: u32 = 2;
    override height = width * 3;
    override scale: f32;
    override on = false;
    override unused: i32;
    var<workgroup> tile: array<u32, height>;
    @compute @workgroup_size(width) fn main(@builtin(local_invocation_index) i: u32) {
        tile[height - 1 - i] = 1;
        if i == width - 1 { out[0] = i + 1; out[1] = height; out[2] = u32(scale * 2); out[3] = u32(on); }
    }"""


@pytest.mark.parametrize(
    ("defines", "expected"),
    [
        ({"scale": 1.5}, [2, 6, 3, 0]),
        ({"scale": 2, "width": 4, "on": True}, [4, 12, 4, 1]),
        ({"scale": 0, 7: 3, "height": 5}, [3, 5, 0, 0]),
    ],
)
def test_overrides(defines, expected, device):
    assert run(OVERRIDES, device, 4, defines=defines) == expected


#: Declarations, the kernel's body, and what it stores. `zero` is a 0 that the compiler cannot see.
PROGRAMS = {
    "an inner name hides an outer one until its block ends": (
        "const x = 1u;",
        "out[0] = x; let x = x + 1; { out[1] = x; var x = x * 5; x++; out[2] = x; } out[3] = x;",
        [1, 2, 11, 2],
    ),
    "builtins and types can be hidden": (
        "fn max(a: u32, b: u32) -> u32 { return a + b; } alias f32 = u32; struct vec2f { z: u32 }",
        "let min: f32 = 3; out[0] = max(min, 4); out[1] = vec2f(9).z; { let u32 = 5u; out[2] = u32; }",
        [7, 9, 5],
    ),
    "a loop's body may hide its counter": (
        "",
        "for (var i = 0u; i < 3; i++) { let k = i; let i = 10 * k; out[k] = i + 1; }",
        [1, 11, 21],
    ),
    "declarations come in any order": (
        """fn f() -> B { return B(A(N, 2)); } struct B { a: A } alias A = array<u32, M>;
        const_assert N == 6; const N = M * 3; const M = 2; var<private> p = N + 1u;""",
        "out[0] = f().a[0]; out[1] = p;",
        [6, 7],
    ),
    "abstract numbers are exact until they are used": (
        "const big = 1 << 40; const third = 1.0 / 3;",
        "out[0] = big >> 38; out[1] = u32((1e10 + 1) - 1e10); out[2] = u32(third * 3e9); out[3] = 7 / 2;",
        [4, 1, 1_000_000_000, 3],
    ),
    "integer division and shifts are total": (
        "",
        """let low = i32(zero) - 2147483647 - 1; out[0] = 7 / zero; out[1] = 7 % zero;
        out[2] = u32(low / (i32(zero) - 1)); out[3] = 1u << (33 + zero); out[4] = u32(-((i32(zero) - 7) % 4));""",
        [7, 0, 2**31, 2, 3],
    ),
    "operands and arguments run left to right": (
        "var<private> n: u32; fn next() -> u32 { n++; return n; }",
        "out[next()] = next() * 10 + next(); out[0] = n + next(); out[next() - 3] += next();",
        [7, 23, 6],
    ),
    "break leaves a switch, and continue its loop": (
        "",
        """for (var i = zero; i < 4; i++) {
            switch i { case 0: { continue; } case 1, default: { if i == 3 { break; } out[i] = 5; } case 2: {} }
            out[i] += 1;
        }""",
        [0, 6, 1, 1],
    ),
    "a continuing block sees the body's values": (
        "",
        """var i = zero;
        loop { let twice = i * 2; if i == 1 { continue; } out[i] = 1;
            continuing { out[i] += twice; i++; break if twice == 4; } }""",
        [1, 2, 5],
    ),
    "a value is a copy and a pointer is not": (
        "",
        """var a = array(1u, 2u); let copy = a; let p = &a[zero]; a[0] = 8; *p += 1;
        out[0] = copy[zero]; out[1] = a[0]; let q = &a; out[2] = q[1];""",
        [1, 9, 2],
    ),
    "pointers reach every address space": (
        """var<private> a: u32; var<workgroup> b: u32;
        fn put(p: ptr<private, u32>, w: ptr<workgroup, u32>, s: ptr<storage, u32, read_write>) {
            *p = 1; *w = 2; *s = 3; }""",
        "put(&a, &b, &out[2]); out[0] = a; out[1] = b;",
        [1, 2, 3],
    ),
    "swizzles read and write": (
        "",
        """var v = vec4u(1, 2, 3, 4).wzyx; v.xz = v.zx; v[zero + 1] = v.aab.z;
        for (var i = 0; i < 4; i++) { out[i] = v[i]; }""",
        [2, 4, 4, 1],
    ),
}


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name, opt, device):
    declarations, body, expected = PROGRAMS[name]
    source = f"{MAIN} {{ let zero = out[0]; {body} }} {declarations}"
    assert run(source, device, len(expected), opt=opt) == expected


def test_every_invocation_knows_its_place(device):
    source = """
        struct Ids { @builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u }
        @compute @workgroup_size(2, 3, 2)
        fn main(ids: Ids, @builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_id) local: vec3u,
                @builtin(local_invocation_index) lane: u32, @builtin(global_invocation_index) at: u32,
                @builtin(workgroup_index) group: u32) {
            let digits = vec3u(1, 10, 100);
            let all = array(dot(id, digits), dot(local, digits), dot(ids.group, digits), dot(ids.groups, digits),
                            lane, group);
            for (var i = 0u; i < 6; i++) { out[at * 6 + i] = all[i]; }
        }"""
    place = np.indices((4, 6, 6))[::-1].reshape(3, -1).T
    (group, local), digits = np.divmod(place, [2, 3, 2]), [1, 10, 100]
    expected = [place @ digits, local @ digits, group @ digits, [223] * 144, local @ [1, 2, 6], group @ [1, 3, 6]]
    assert run(source, device, 144 * 6, groups=(3, 2, 2)) == np.transpose(expected).ravel().tolist()


def test_an_included_library_and_the_source_see_each_other(tmp_path, device):
    library = tmp_path / "library.wgsl"
    library.write_text("fn scaled(x: u32) -> u32 { return x * SCALE; } // no final newline")
    assert run(f"const SCALE = 3u; {MAIN} {{ out[0] = scaled(5); }}", device, 1, include=library) == [15]


@pytest.mark.parametrize("faulty", ["library", "kernel"])
def test_an_error_keeps_its_own_file_and_line(faulty, tmp_path, capsys):
    texts = {"library": "\nfn one() -> u32 { return 1; }\n", "kernel": f"\n{MAIN} {{ _ = one(); }}\n"}
    for name, text in texts.items():
        (tmp_path / f"{name}.wgsl").write_text(text + ("const c = missing;" if name == faulty else ""))
    assert main(["check", str(tmp_path / "kernel.wgsl"), "--include", str(tmp_path / "library.wgsl")]) == 1
    assert capsys.readouterr().err.startswith(f"{tmp_path / faulty}.wgsl:3:11: error: unknown name 'missing'")


ARRAYS = {
    "storage": ("@group(0) @binding(2) var<storage, read_write> s: S;", ""),
    "workgroup": ("var<workgroup> s: S;", ""),
    "private": ("var<private> s: S;", ""),
    "function": ("", "var s: S;"),
}


@pytest.mark.filterwarnings("ignore:.*out-of-bounds")
@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("space", ARRAYS)
def test_out_of_bounds_a_load_gives_zero_and_a_store_does_nothing(space, opt, device):
    outside, inside = ARRAYS[space]
    source = f"""
        struct S {{ before: u32, a: array<u32, 2>, after: u32, v: vec2u, rows: array<array<u32, 2>, 2> }}
        @group(0) @binding(1) var<storage> strays: array<i32>;
        {outside}
        {MAIN} {{
            {inside}
            s = S(1, array(2, 3), 4, vec2(5, 6), array(array(7, 8), array(9, 10)));
            for (var k = 0u; k < arrayLength(&strays); k++) {{
                let i = strays[k];
                s.a[i] = 99; s.v[i] = 99; s.rows[0][i] = 99; s.rows[i][1] = 99;
                out[0] += s.a[i] + s.v[i] + s.rows[0][i] + s.rows[i][0] + array(1u, 2u)[i] + vec2(1u, 2u)[i];
            }}
            out[1] = s.before + s.a[0] + s.a[1] + s.after + s.v.x + s.v.y;
            out[2] = s.rows[0][0] + s.rows[0][1] + s.rows[1][0] + s.rows[1][1];
        }}"""
    buffers = [np.array([2, 3, -1, 2**30, -(2**31)], np.int32), np.zeros(40, np.uint8)][: 1 + (space == "storage")]
    assert run(source, device, 3, *buffers, opt=opt) == [0, 21, 34]


@pytest.mark.filterwarnings("ignore:.*out-of-bounds")
def test_invocations_past_the_end_of_a_buffer_see_zeros(device):
    source = """
        @group(0) @binding(1) var<storage> short: array<u32>;
        @group(0) @binding(2) var<uniform> rows: array<vec2u, 3>;
        @group(0) @binding(3) var<storage, read_write> counts: array<atomic<u32>>;
        @compute @workgroup_size(8) fn main(@builtin(local_invocation_index) i: u32) {
            out[i] = 1 + short[i] + rows[i].y + atomicAdd(&counts[i], 1);
        }"""
    short, rows, counts = (np.array(each, np.uint32) for each in ([10, 20], [[9, 100]] * 3, [1000]))
    assert run(source, device, 6, short, rows, counts) == [1111, 121, 101, 1, 1, 1]
    assert counts.tolist() == [1001]


#: What a kernel writes before a barrier, and which of the 64 elements that sets to 1.
FIRST_WRITES = {
    "nothing": ("", []),
    "all": ("tile[i] = 1; tile[i + 32] = 1;", range(64)),
    "half": ("tile[i * 2] = 1;", range(0, 64, 2)),
    "all but one": ("tile[i] = 1; if i < 31 { tile[i + 32] = 1; }", range(63)),
    "all, in a branch not taken": ("if group.y == 1 { tile[i] = 1; tile[i + 32] = 1; }", []),
    "all, in a loop not entered": ("for (var k = 0u; k < group.y; k++) { tile[i] = 1; tile[i + 32] = 1; }", []),
    "added to": ("tile[i] += 1; tile[i + 32] += 1;", range(64)),
}


@pytest.mark.parametrize("name", FIRST_WRITES)
def test_workgroup_memory_starts_as_zeros(name, device):
    writes, ones = FIRST_WRITES[name]
    # Each workgroup leaves its memory dirty for the next one that is given it.
    source = f"""
        var<workgroup> tile: array<u32, 64>;
        @compute @workgroup_size(32)
        fn main(@builtin(local_invocation_index) i: u32, @builtin(workgroup_id) group: vec3u) {{
            {writes}
            workgroupBarrier();
            out[group.x * 64 + i] = tile[i]; out[group.x * 64 + i + 32] = tile[i + 32];
            workgroupBarrier();
            tile[i] = 77; tile[i + 32] = 77;
            workgroupBarrier();
            if tile[(i + out[group.x * 64 + i]) % 64] != 77 {{ out[0] = 2; }}
        }}"""
    assert run(source, device, 64 * 300, groups=300) == [int(i in ones) for i in range(64)] * 300


def test_every_part_of_a_workgroup_struct_starts_as_zeros(device):
    source = """
        struct Part { n: atomic<u32>, m: mat2x3f, flags: array<bool, 5> }
        var<workgroup> parts: array<Part, 7>;
        @compute @workgroup_size(7, 1, 1)
        fn main(@builtin(local_invocation_index) i: u32, @builtin(global_invocation_id) id: vec3u) {
            let p = &parts[i];
            for (var k = 0u; k < 2; k++) {
                let column = (k + i) % 2;
                out[id.x] += atomicAdd(&p.n, 1) + u32(p.m[column].z) + u32(p.flags[4 - k]);
                p.m[column].z = 10;
                p.flags[4 - k] = true;
            }
            workgroupBarrier();
            out[id.x] += u32(parts[6 - i].m[i % 2].z) + u32(parts[6 - i].flags[4]);
        }"""
    assert run(source, device, 7 * 300, groups=300) == [12] * 7 * 300


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("space", ["workgroup", "private"])
def test_writing_a_bool_leaves_its_neighbours(device, space, opt):
    source = f"""
        struct Flags {{ first: bool, second: bool, lanes: vec3<bool>, n: u32, rest: array<bool, 3> }}
        var<{space}> flags: array<Flags, 2>;
        var<{space}> alone: vec2<bool>;
        var<private> preset = array(true, false);
        var<private> yes = true;
        {MAIN} {{
            let one = out[0] + 1;
            flags[one] = Flags(false, yes, vec3(preset[one], false, yes), 5, array(false, false, preset[one - 1]));
            let p = &flags[one];
            p.rest[one] = true;
            p.rest[one - 1] = !p.rest[one];
            p.lanes[one] = p.second;
            p.first = p.lanes.x;
            alone[one] = true;
            var own = *p;
            own.rest[one + 1] &= alone.y;
            let bits = array(own.first, own.second, own.lanes.x, own.lanes.y, own.lanes.z, own.rest[0], own.rest[1],
                             own.rest[2], alone.x, alone.y, any(flags[0].lanes));
            for (var i = 0u; i < 11 * one; i++) {{ out[i] = u32(bits[i]); }}
        }}"""
    assert run(source, device, 11, opt=opt) == [0, 1, 0, 1, 1, 0, 1, 1, 0, 1, 0]


GRAPHICS = """
    @group(0) @binding(0) var picture: texture_2d<f32>;
    @group(0) @binding(1) var smoothing: sampler;
    struct Vertex { @builtin(position) place: vec4f, @location(0) @interpolate(flat) id: u32 }
    fn shade(uv: vec2f) -> vec4f { if uv.x < 0 { discard; } return textureSample(picture, smoothing, dpdx(uv)); }
    fn twice(x: u32) -> u32 { return x * 2; }
    @vertex fn corner(@builtin(vertex_index) i: u32) -> Vertex { return Vertex(vec4f(), twice(i)); }
    @fragment fn paint(v: Vertex) -> @location(0) vec4f { return shade(v.place.xy); }
"""


def test_a_kernel_beside_graphics_stages_compiles(device):
    source = f"{GRAPHICS} {MAIN} {{ out[0] = twice(Vertex(vec4f(), 21).id); }}"
    assert list(loomc.compile(source + OUT)) == ["main"]
    assert run(source, device, 1) == [42]


def test_each_kernel_binds_only_what_it_uses(device):
    module = loomc.compile("""
        @group(0) @binding(0) var<storage, read_write> words: array<u32>;
        @group(0) @binding(0) var<storage, read_write> floats: array<f32>;
        @compute @workgroup_size(1) fn count() { words[0] += 1; }
        @compute @workgroup_size(1) fn halve() { floats[0] /= 2; }""")
    words, floats = np.array([4], np.uint32), np.array([4], np.float32)
    module["count"](words, groups=1, device=device)
    module["halve"](floats, groups=1, device=device)
    assert (words[0], floats[0]) == (5, 2)


SAVED = f"{OUT}// café\nfn größe() -> u32 {{\n    return 3;\n}}\n{MAIN} {{ /* a /* b */ */ out[0] = größe(); }}\n"


@pytest.mark.parametrize(
    "raw",
    [
        SAVED.encode("utf-8-sig"),
        SAVED.encode("utf-16"),
        SAVED.encode("utf-16-be"),
        SAVED.replace("\n", "\r\n").encode(),
        SAVED.replace("\n", "\r").encode(),
        SAVED.replace(" ", "\t").strip().encode(),
    ],
    ids=["BOM", "UTF-16", "UTF-16 without a BOM", "CRLF", "CR", "tabs"],
)
def test_how_a_file_is_saved_does_not_matter(raw, tmp_path):
    path = tmp_path / "kernel.wgsl"
    path.write_bytes(raw)
    assert loomc.load(path, cache=False).spirv == loomc.compile(SAVED).spirv
