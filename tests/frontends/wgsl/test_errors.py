"""What loomc says about bad WGSL. In each program «» marks the place of the error, and ⟦⟧ that of a note."""

import re
import warnings

import pytest

import loomc

PRELUDE = """enable subgroups;
@group(0) @binding(0) var<storage, read_write> out: array<u32>;
@group(0) @binding(1) var<storage> given: array<u32>;
@group(0) @binding(2) var<uniform> size: u32;
var<workgroup> tile: array<u32, 64>; var<workgroup> total: atomic<u32>; var<private> own: u32;
struct Particle { position: vec3f, mass: f32 }
"""
MAIN = "@compute @workgroup_size(1) fn main()"


def kernel(body, declarations=""):
    inputs = "@builtin(local_invocation_index) i: u32, @builtin(workgroup_id) group: vec3u"
    return f"{PRELUDE}{declarations}\n@compute @workgroup_size(64) fn main({inputs}) {{\n{body}\n}}"


def unmarked(text):
    return re.sub("[«»⟦⟧]", "", text)


def shown(program, marks, severity, message):
    """A message as it should be rendered at a marked place."""
    start, end = (len(unmarked(program[: program.index(mark)])) for mark in marks)
    before = unmarked(program)[:start].split("\n")
    line, column = unmarked(program).split("\n")[len(before) - 1], len(before[-1])
    return f"<wgsl>:{len(before)}:{column + 1}: {severity}: {message}\n{line}\n{' ' * column}{'^' * (end - start or 1)}"


def rendered(program, text, severity="error"):
    """`text` is the message and its notes, with " | " between them. A note that starts with ⟦ has a place."""
    message, *notes = text.split(" | ")
    notes = [shown(program, "⟦⟧", "note", note[1:]) if note[0] == "⟦" else f"note: {note}" for note in notes]
    return "\n".join([shown(program, "«»", severity, message), *notes])


def error_of(program, **options):
    with pytest.raises(loomc.CompileError) as caught:
        loomc.compile(unmarked(program), **options)
    return str(caught.value)


def warnings_of(program, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", loomc.KernelWarning)
        assert loomc.compile(unmarked(program), opt=0, **options).spirv
    return [str(each.message) for each in caught if each.category is loomc.KernelWarning]


def table(text):
    """Pairs of lines: a program, and what is said about it."""
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    return [pytest.param(*pair, id=pair[0]) for pair in zip(lines[::2], lines[1::2], strict=True)]


STATEMENTS = table("""
    let x = 1«»
        expected ';'
    let x = «;»
        expected an expression, found ';'
    let «loop» = 1;
        'loop' is a keyword, so it cannot be a name
    float «x» = 1.0;
        unexpected 'x' | a declaration starts with let, var or const
    let x = 1 «$» 2;
        unexpected character '$'
    let x = 1 «\N{MINUS SIGN}» 2;
        unexpected character U+2212 MINUS SIGN
    «/*» never closed
        this comment is never closed
    let x = «012»;
        '012' is not a number
    let x = «4294967296u»;
        4294967296 does not fit in u32
    let x: u32 = «-1»;
        -1 does not fit in u32
    let x = «1e39f»;
        1e39 does not fit in f32

    let count = 1; let x = «cuont»;
        unknown name 'cuont' | did you mean 'count'?
    { let inner = 1; } let x = «inner»;
        unknown name 'inner'
    «workgroupbarrier»();
        unknown function 'workgroupbarrier' | did you mean 'workgroupBarrier'?
    let x = «inversesqrt»(2.0);
        unknown function 'inversesqrt' | did you mean 'inverseSqrt'?
    var p: «Partical»;
        unknown type 'Partical' | did you mean 'Particle'?
    let x = Particle().«postion»;
        Particle has no member 'postion' | did you mean 'position'?
    let x = vec2f().«z»;
        vec2<f32> has no member 'z'
    let ⟦x⟧ = 1; let «x» = 2;
        'x' is already declared | ⟦it is declared here
    let ⟦min⟧ = 1; let x = «min»(1, 2);
        'min' is not a function | ⟦it is declared here
    let x = «f32»;
        'f32' is a type, not a value
    let x = «dpdx»(1.0);
        'dpdx' is not supported: it needs derivatives, which only fragment shaders have

    let sum = 1f; let x = «sum + i»;
        cannot add f32 and u32 | convert one side, for example f32(i)
    let x = «i * 0.5»;
        cannot multiply u32 by abstract-float | convert one side, for example f32(i)
    let x = «i << 1i»;
        cannot shift u32 by i32 | convert one side, for example u32(1i)
    let x = «i & 1f»;
        cannot apply & to u32 and f32 | convert one side, for example u32(1f)
    let x = «(i > 0) + 1u»;
        cannot add bool and u32 | convert one side, for example u32((i > 0))
    let x = «vec2f() - vec3f()»;
        cannot subtract vec3<f32> from vec2<f32>
    let x = «mat2x3f() * vec3f()»;
        cannot multiply mat2x3<f32> by vec3<f32>
    let x = «-i»;
        cannot apply - to u32 | subtract it from 0 instead
    let x: f32 = «i»;
        the value of 'x' must be f32, not u32 | convert it with f32(...)
    «out[0] = 1f»;
        the assigned value must be u32, not f32 | convert it with u32(...)
    if «i» {}
        a condition must be bool, not u32 | convert it with bool(...)
    let x = «vec3f(1, 2)»;
        vec3<f32> needs 3 elements, not 2
    let x = «Particle(vec3f(), i)»;
        member 'mass' must be f32, not u32 | convert it with f32(...)
    let x = «sin(i)»;
        sin cannot take u32 | it takes float scalars or vectors
    let x = «max(i, 1f)»;
        the arguments of max need one type, not u32 and f32
    let x = «clamp(i, 1)»;
        clamp takes 3 arguments, not 2
    let x = «bitcast<f64>(i)»;
        cannot bitcast u32 to f64 | both must be numbers or vectors of the same size
    let x = «arrayLength(size)»;
        argument 1 of arrayLength must be a pointer, not u32 | take its address with &
    let x = «arrayLength(out)»;
        argument 1 of arrayLength must be a pointer, not array<u32> | take its address with &
    «atomicAdd(total, 1)»;
        argument 1 of atomicAdd must be a pointer, not atomic<u32> | take its address with &
    let x = «total» + 1;
        cannot read atomic<u32> as a value | use atomicLoad(&...)
    let x = «workgroupBarrier()»;
        'workgroupBarrier' returns no value

    let ⟦x⟧ = 1; «x» = 2;
        cannot assign to 'x', which is immutable | ⟦it is declared here; only a var can change
    «given[0] = 1»;
        cannot assign to read-only storage memory | declare it var<storage, read_write>
    «total = 1»;
        cannot assign to atomic<u32> | use atomicStore(&..., value)
    let p = &own; «p» = 1;
        cannot assign to the pointer 'p' | write *p = ...
    var x = 1f; «x++»;
        ++ needs an integer, not f32
    var v = vec2f(); let p = «&v.x»;
        a vector's lanes have no address
    let p = «&i»;
        only a variable, or a part of one, has an address
    let x = «tile[64]»;
        index 64 is out of bounds for array<u32, 64>
    let x = «tile[1f]»;
        an index must be an integer, not f32
    var a: array<u32, «i»>;
        an array's length must be a constant expression

    let x = «1 / 0»;
        integer division by zero
    let x = «sqrt(-1.0)»;
        this constant expression is not a finite abstract-float
    let x = «9223372036854775807 + 1»;
        this constant expression overflows 64 bits
    let x = «1u << 32»;
        the shift count must be less than 32

    «break»;
        nothing to break out of
    switch i { default: { «continue»; } }
        'continue' must be in the body of a loop
    loop { continuing { «return»; } }
        cannot return from a continuing block
    «return» 1;
        this function returns no value
    switch «i» { case 1: {} }
        a switch needs exactly one default
    switch i { case ⟦1⟧: {} case «1», default: {} }
        there is already a case 1 | ⟦here
    loop { if i > 0 { ⟦continue⟧; } let x = i + 1; continuing { break if «x > 0»; } }
        the continuing block uses a value that may not exist yet | ⟦this 'continue' skips its declaration
""")

MODULES = table("""
    enable «f61»;
        the extension 'f61' is not supported
    enable «subgroup»;
        the extension 'subgroup' is not supported | did you mean 'subgroups'?
    const ⟦a⟧ = 1; fn «a»() {}
        'a' is already declared | ⟦it is declared here
    const a = b; const b = «a»;
        'a' is defined in terms of itself: a -> b -> a
    fn f() { g(); } fn g() { «f»(); }
        recursion is not allowed: f -> g -> f
    fn «f»(x: bool) -> u32 { if x { return 1; } }
        'f' can reach its end without returning a value
    fn ⟦f⟧(x: u32) {} fn g() { «f(1, 2)»; }
        'f' takes 1 argument, not 2 | ⟦it is declared here
    fn f(x: u32) {} fn g() { f(«1.5»); }
        argument 'x' of 'f' must be u32, not abstract-float | convert it with u32(...)
    fn f(x: «array<u32>») {}
        a parameter cannot be array<u32> | pass a pointer to it
    fn f() { «main»(); }
        'main' is a @compute entry point, so it cannot be used here
    let «a» = 1;
        'let' can only be used in a function | use const here
    var «a»: u32;
        'a' needs an address space | as in var<private> or var<storage>
    var<«workgroups»> a: u32;
        'workgroups' is not an address space | did you mean 'workgroup'?
    @binding(0) var<storage> «a»: u32;
        a variable in storage memory needs both @group and @binding
    @group(0) @binding(0) var<«storage»> a: bool;
        storage memory cannot hold a bool; use u32
    @group(0) @binding(0) var<«uniform»> a: array<vec4f>;
        uniform memory cannot hold a runtime-sized array; use storage
    var<workgroup> «a»: u32 = 1;
        a variable in workgroup memory cannot have an initial value
    var<private> a: «vec3»;
        'vec3' has the wrong number of template arguments | as in vec3<f32>
    var<private> a: array<u32, «0»>;
        an array's length must be at least 1, not 0
    struct S { «a»: array<u32>, b: u32 }
        only the last member can be a runtime-sized array
    struct S { @«align»(8) a: vec4f }
        @align must be a power of two, and for vec4<f32> at least 16
    struct S { @«size»(8) a: vec3f }
        @size must be at least 12 for vec3<f32>
    override n = 1; const m = «n»;
        a const's value cannot depend on the override 'n'
    override «n»: u32; @compute @workgroup_size(n) fn other() {}
        the override 'n' has no value | give it one with -D n=VALUE
    @compute @«workgroupsize»(1) fn other() {}
        unknown attribute @workgroupsize | did you mean 'workgroup_size'?
    @compute fn «other»() {}
        @compute and @workgroup_size go together
    @compute @workgroup_size(1) fn other(«x»: u32) {}
        a kernel's input 'x' needs @builtin
    @compute @workgroup_size(1) fn other(@builtin(«global_invocation») x: vec3u) {}
        'global_invocation' is not a built-in input of a compute kernel | did you mean 'global_invocation_id'?
    @compute @workgroup_size(1) fn other(@builtin(workgroup_id) x: «u32») {}
        @builtin(workgroup_id) is vec3<u32>, not u32
    var<immediate> ⟦a⟧: u32; var<immediate> «b»: u32; @compute @workgroup_size(1) fn other() { _ = a + b; }
        'other' uses both 'a' and 'b', which share immediate memory | ⟦the other is here
""")


@pytest.mark.parametrize(("body", "text"), STATEMENTS)
def test_a_bad_statement(body, text):
    assert error_of(kernel(body)) == rendered(kernel(body), text)


@pytest.mark.parametrize(("declarations", "text"), MODULES)
def test_a_bad_declaration(declarations, text):
    program = f"{declarations}\n{MAIN} {{}}"
    assert error_of(program) == rendered(program, text)


@pytest.mark.parametrize(
    ("program", "text"),
    [
        ("fn f() ⟦{⟧\n  if true { }«»", "expected '}', found the end of the file | ⟦to close this"),
        ("@«fragment» fn f() {}", "@fragment shaders are not supported: loomc compiles compute kernels"),
    ],
)
def test_a_bad_file(program, text):
    assert error_of(program) == rendered(program, text)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"entry": "mian"}, "<wgsl>: error: there is no kernel 'mian'\nnote: did you mean 'main'?"),
        ({"entry": "other"}, "<wgsl>: error: there is no kernel 'other'\nnote: its kernels are main"),
        ({"defines": {"WIDTH": 1}}, "<wgsl>: error: -D WIDTH: there is no such override\nnote: did you mean 'width'?"),
        (
            {"defines": {"width": 1.5}},
            "<wgsl>:1:10: error: 'width' is u32, so it cannot be set to 1.5\noverride width = 1u;\n         ^^^^^",
        ),
    ],
)
def test_a_bad_option(options, text):
    assert error_of(f"override width = 1u;\n{MAIN} {{}}", **options) == text


def test_carets_line_up_after_tabs_and_wide_characters():
    assert error_of("\tconst 光 = x;") == "<wgsl>:1:12: error: unknown name 'x'\n\tconst 光 = x;\n\t           ^"


HELPERS = """fn swap(a: ptr<function, u32>, b: ptr<function, u32>) { let t = *a; *a = *b; *b = t; }
fn sum(a: ptr<function, u32>, b: ptr<function, u32>) -> u32 { return *a + *b; }
fn add_own(a: ptr<private, u32>) { *a += own; }
@must_use fn one() -> u32 { return 1; }
fn second(a: u32, b: u32) -> u32 { return b; }
fn wait() { workgroupBarrier(); }
fn leave(x: u32) { if x > 3 { return; } own = x; }"""

VIOLATIONS = table("""
    let x = ⟦i > 0 && i < 9⟧ «||» i == 20;
        mixing '&&' and '||' needs parentheses | ⟦this part is evaluated first
    let x = i «&» ⟦i + 1⟧;
        mixing '+' and '&' needs parentheses | ⟦this part is evaluated first
    var x = i; «swap(&x, &x)»;
        'swap' would reach 'x' by two names, and it writes to one
    «add_own(&own)»;
        'add_own' would reach 'own' by two names, and it writes to one
    «one()»;
        the result of 'one' must be used | to discard it, write _ = ...
    let «filter» = 1;
        'filter' is a reserved word
    let «__x» = 1;
        a name cannot start with two underscores
    let x = «1h»;
        this needs 'enable f16;' at the top of the file
    let x = «(i > 1) ^ (i > 2)»;
        ^ takes integers | for bool, use !=
    let x = «i / 0»;
        integer division by zero
    let x = «i << 32»;
        the shift count must be less than 32
    let x = «clamp(i, 2, 1)»;
        clamp's lower limit is above its upper one
    let x = «extractBits(i, 30, 3)»;
        this field ends past bit 32
    let x = «subgroupBroadcast(i, size)»;
        the invocation to broadcast from must be a constant | use a shuffle
    «loop» { own++; }
        this loop never ends
""")


@pytest.mark.parametrize(("body", "text"), VIOLATIONS)
def test_a_violation_is_a_warning_and_under_strict_an_error(body, text):
    program = kernel(body, HELPERS)
    assert warnings_of(program) == [rendered(program, text, "warning")]
    assert error_of(program, strict=True) == rendered(program, text)


def test_a_uniformity_error_shows_the_branch_and_the_source_of_the_difference():
    source = "@compute @workgroup_size(8) fn main(@builtin(local_invocation_index) i: u32) {\n"
    source += "  if i > 3 { return; }\n  workgroupBarrier();\n}"
    parts = [
        (
            r"workgroupBarrier\(\)",
            "error",
            "this barrier is in non-uniform control flow: some invocations may not reach it",
        ),
        ("i > 3", "note", "they can go different ways here"),
        ("i(?=: u32)", "note", "because this value can differ between invocations"),
    ]
    marked = [(re.sub(place, r"«\g<0>»", source), *rest) for place, *rest in parts]
    assert error_of(source, strict=True) == "\n".join(shown(each, "«»", *rest) for each, *rest in marked)


NON_UNIFORM = """
    if i == 0 { «workgroupBarrier()»; }
    switch i { case 1: { «storageBarrier()»; } default: {} }
    if out[0] == 0 { «workgroupBarrier()»; }
    if tile[0] == 0 { «workgroupBarrier()»; }
    if own == 0 { «workgroupBarrier()»; }
    if given[i] == 0 { «workgroupBarrier()»; }
    if atomicLoad(&total) == 0 { «workgroupBarrier()»; }
    if second(0, i) == 0 { «workgroupBarrier()»; }
    if subgroupAdd(i) == 0 { «workgroupBarrier()»; }
    var x = 0; if i == 0 { x = 1; } if x == 0 { «workgroupBarrier()»; }
    var a = array(0u, 0u); a[size] = i; if a[0] == 0 { «workgroupBarrier()»; }
    var x = 0u; var y = i; swap(&x, &y); if x == 0 { «workgroupBarrier()»; }
    for (var k = i; k < 9; k++) { «workgroupBarrier()»; }
    loop { «workgroupBarrier()»; if i == 0 { break; } }
    loop { «workgroupBarrier()»; continuing { break if i == 0; } }
    for (var k = 0; k < 9; k++) { if i == 0 { continue; } «workgroupBarrier()»; }
    for (var k = 0; k < 9; k++) { if i == 0 { return; } } «workgroupBarrier()»;
    var x = 0u; for (var k = 0; k < 9; k++) { if x == 1 { «workgroupBarrier()»; } x = i; }
    var k = 0u; while k < i { k++; } if k == 0 { «workgroupBarrier()»; }
    _ = i == 0 && «workgroupUniformLoad(&tile[0])» == 0;
    if i == 0 { _ = «subgroupAdd(1u)»; }
    _ = «subgroupShuffleXor(1u, i)»;
    _ = «workgroupUniformLoad(&tile[i])»;
"""


@pytest.mark.parametrize("body", [line.strip() for line in NON_UNIFORM.strip().split("\n")])
def test_what_only_some_invocations_reach_is_reported(body):
    program = kernel(body, HELPERS)
    place = shown(program, "«»", "error", "").split(" ")[0]
    assert re.match(f"{place} error: .*uniform", error_of(program, strict=True))
    assert [each.split(" ")[0] for each in warnings_of(program)] == [place]


def test_a_barrier_in_a_function_is_judged_where_it_is_called():
    program = kernel("if i == 0 { wait(); }", HELPERS.replace("workgroupBarrier()", "«workgroupBarrier()»"))
    message = "this barrier is in non-uniform control flow: some invocations may not reach it"
    assert error_of(program, strict=True).startswith(rendered(program, message))


VALID = """
    if group.x == 0 { return; } workgroupBarrier();
    if size > 0 && given[group.y] > 0 { wait(); }
    if arrayLength(&out) > 4 { storageBarrier(); }
    if i == 0 { out[0] = 1; } else { own = 2; } workgroupBarrier();
    switch i { case 1: { if size > 0 { break; } own = 1; } default: {} } workgroupBarrier();
    for (var k = i; k < 9; k++) { if out[k] == 0 { break; } } workgroupBarrier();
    for (var k = 0u; k < size; k++) { if i < k { tile[i] = k; } workgroupBarrier(); }
    for (var k = 0u; k < size; k++) { if given[k] == 0 { continue; } workgroupBarrier(); }
    for (var k = 0u; k < size; k++) { for (var j = i; j < 9; j++) { if j == k { continue; } own++; } wait(); }
    for (var k = 0u; k < size; k++) { switch i { case 0: { if k > 1 { break; } own++; } default: {} } wait(); }
    leave(i); workgroupBarrier();
    if second(i, size) == 0 { workgroupBarrier(); }
    var x = i; out[x] = 1; x = size; if x == 0 { workgroupBarrier(); }
    var x = i; var y = size; swap(&x, &y); if x == 0 { workgroupBarrier(); }
    var a = array(i, i); own = a[size]; a = array(size, size); if a[size] == 0 { workgroupBarrier(); }
    if workgroupUniformLoad(&tile[0]) == 0 { workgroupBarrier(); }
    _ = i == 0 || out[i] == 0; workgroupBarrier();
    if subgroupAny(i == 0) { _ = subgroupAdd(i); }
    @diagnostic(off, subgroup_uniformity) if i == 0 { _ = subgroupAdd(i); }
    _ = subgroupShuffle(i, i) + subgroupShuffleXor(i, size);
    _ = (i > 0 && i < 9) || i == 20 || i + 1 < i << 2;
    _ = i & (i + 1) & 3;
    var x = i; var y = i; swap(&x, &y); _ = sum(&x, &x);
    _ = one(); second(1, 2); atomicAdd(&total, 1);
    _ = false && 1 / 0 == 0;
    _ = clamp(i, 2, 2) + extractBits(i, 30, 2) + (i << 31);
    let filtered = 1; let _x = 2; let texture = 3;
    loop { if i > 0 { return; } }
"""


@pytest.mark.parametrize("body", [line.strip() for line in VALID.strip().split("\n")])
def test_a_valid_look_alike_is_silent(body):
    assert warnings_of(kernel(body, HELPERS)) == []


def test_a_filter_makes_a_subgroup_error_a_warning():
    program = "diagnostic(warning, subgroup_uniformity);\n" + kernel("if i == 0 { _ = «subgroupAdd(i)»; }")
    message = "this subgroup operation is in non-uniform control flow: some invocations may not reach it"
    (warning,) = warnings_of(program, strict=True)
    assert warning.startswith(rendered(program, message, "warning"))
