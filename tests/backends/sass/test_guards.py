"""The verifier and the interpreter find wrong code, and what the back end cannot compile is an error."""

import re

import numpy as np
import pytest

import loomc
from loomc.backends.machine import verifier
from loomc.backends.machine.verifier import VerifySchedulePass
from loomc.backends.sass import BACKEND, assemble, cubin, disassemble, encoder
from loomc.backends.sass.architectures import SM90
from loomc.backends.sass.interpreter import Fault, Program
from loomc.cli.main import main
from loomc.dialects import machine, sass
from loomc.driver.compiler import Compilation
from loomc.driver.options import Options
from loomc.support.diagnostics import CompileError, Source, UnsuitedError

KINDS = {kind.name.partition(".")[2]: kind for kind in (*machine.OPS, *sass.OPS)}
HEAD = """enable subgroups; diagnostic(off, subgroup_uniformity);
@group(0) @binding(0) var<storage, read_write> x: array<u32>;
@compute @workgroup_size(32) fn main(@builtin(local_invocation_index) i: u32) {
"""
LOOP = HEAD + "var s = 0u; for (var k = 0u; k < x[i]; k++) { s += x[k] * s + 1; } x[i] = subgroupAdd(s); }"


def verify(*lines):
    code = [KINDS[name](props=(text,)) for name, _, text in (line.partition(" ") for line in lines)]
    VerifySchedulePass().run(machine.FuncOp.of(code, symbol="k", isa="sm_90"))


LOAD, ADD = "lds .32 R0 = R2, 0x0 ; stall={} writes=1", "iadd3 R3 = R0, R0, 0x0 ; stall=1"
TEST, STORE = "isetp .LT.U32.AND P0 = R4, R5, 0x1 ; stall={}", "sts .32 R2, 0x0, R0 ; stall=2 reads=0"


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        (["mov R0 = 0x1 ; stall=3", ADD], "comes 3 cycles after R0 is written, and needs 4"),
        ([TEST.format(12), "exit @P0 ; stall=5"], "needs 13"),
        ([LOAD.format(2), ADD], "does not wait for the result"),
        ([LOAD.format(2), ADD + " waits=1"], "does not wait for the result"),
        ([LOAD.format(2), "mov R0 = 0x1 ; stall=1"], "does not wait for the result"),
        ([LOAD.format(1), ADD + " waits=2"], "waits for a scoreboard before that is set"),
        ([STORE, "mov R0 = 0x1 ; stall=1"], "overwrites a source"),
        ([STORE, STORE.replace("reads=0", "reads=1"), "mov R0 = 0x1 ; stall=1 waits=2"], "overwrites a source"),
        (["label $0", "mov R2 = 0x1 ; stall=5", STORE, "jump @P0 $0 ; stall=5"], "overwrites a source"),
        (["label $0", ADD, "mov R7 = 0x1 ; stall=1", LOAD.format(2), "jump @P0 $0 ; stall=5"], "does not wait"),
        (["label $0", "exit @P0 ; stall=5", TEST.format(1), "jump $0 ; stall=5"], "comes 6 cycles after P0"),
        ([LOAD.format(2), "jump @P0 $0 ; stall=5", "nop ; stall=1 waits=2", "label $0", ADD], "does not wait"),
        (["mov r0 = 0x1 ; stall=1"], "is not allocated"),
    ],
)
def test_the_verifier_finds_each_hazard(lines, problem):
    with pytest.raises(CompileError, match=problem):
        verify(*lines)


def test_the_verifier_accepts_what_waits_just_long_enough():
    verify("mov R0 = 0x1 ; stall=4", ADD, TEST.format(13), "exit @P0 ; stall=5")
    verify(LOAD.format(2), ADD + " waits=2", STORE, "mov R0 = 0x1 ; stall=1 waits=1")


def edited(edit, source=LOOP, **options):
    """A cubin, after a change to its instructions."""
    (kernel,) = cubin.read(loomc.compile(source, **options).emit("sass")).kernels
    code = edit(encoder.decode(90, kernel.code))
    return cubin.write(cubin.Cubin(SM90, [kernel._replace(code=encoder.encode(90, code))]))


def test_validation_reads_the_schedule_from_the_bytes():
    def hurried(code):
        next(op for op in code if op.waits).waits = 0
        return code

    BACKEND.validate(edited(list))
    with pytest.raises(CompileError, match="the schedule of kernel 'main' is wrong"):
        BACKEND.validate(edited(hurried))


def replacing(kind):
    def edit(code):
        for op in (op for op in code if type(op) is kind):
            nothing = code[code.index(op)] = sass.Nop.of()
            nothing.stall, nothing.waits = op.stall, op.waits
        return code

    return edit


def run(raw, **limits):
    x = np.arange(32, dtype=np.uint32) % 4
    Program(raw, "main").run([x.view(np.uint8)], b"", (1, 1, 1), **limits)
    return x


def test_the_interpreter_shows_a_warp_that_has_not_converged():
    assert set(run(edited(list))) == {8 * (0 + 1 + 3 + 10)}
    assert len(set(run(edited(replacing(sass.Bsync))))) > 1
    with pytest.raises(Fault, match="a convergence barrier that it is not in"):
        run(edited(replacing(sass.Bssy)))


def test_lanes_that_enter_a_convergence_barrier_apart_stay_apart():
    """Only the first loop loses its barrier. On a GPU, that of the second does not make up for it."""
    loop = "for (var k = 0u; k < x[i]; k++) { s += x[k] * s + 1; }"
    source = HEAD + f"var s = 0u; {loop} {loop} workgroupBarrier(); x[i] = s; }}"

    def without_the_first(code):
        for kind in sass.Bssy, sass.Bsync:
            at = next(at for at, op in enumerate(code) if type(op) is kind)
            code[at : at + 1] = replacing(kind)(code[at : at + 1])
        return code

    run(edited(list, source, opt=0))
    with pytest.raises(Fault, match="has not converged at a workgroup barrier"):
        run(edited(without_the_first, source, opt=0))


def test_the_interpreter_stops_a_stray_access_and_a_long_loop():
    with pytest.raises(Fault, match="out of bounds"):
        run(loomc.compile(HEAD + "x[i + 1] = 1; }", unchecked=True).emit("sass"))
    with pytest.raises(Fault, match="does not end"):
        run(edited(list), steps=20)


def test_a_huge_value_is_refused_where_it_is():
    source = HEAD + "var a: array<u32, 5000>; a[i] = 1;\nvar b = a;\nb[x[0]] = 2; x[i] = a[x[1]] + b[x[2]]; }"
    with pytest.raises(CompileError, match=r":5:\d+: error: the sass back end has no instructions for loom.load on a"):
        loomc.compile(source, opt=0).emit("sass")


def test_deep_nests_are_refused_only_with_subgroup_operations(interpreter):
    def nest(inner):
        return HEAD + "".join(f"if x[i] > {k} {{ " for k in range(18)) + inner + " x[i] += 1; }" * 18 + "}"

    x = np.arange(32, dtype=np.uint32)
    loomc.compile(nest("for (var k = 0u; k < i; k++) { x[i] += 2; }"))["main"](x, groups=1, device=interpreter)
    assert x.tolist() == [i + min(i, 18) + 2 * i * (i >= 18) for i in range(32)]
    with pytest.raises(CompileError, match="more than 16 nested branches"):
        loomc.compile(nest("x[i] = subgroupAdd(i);")).emit("sass")


@pytest.mark.parametrize(
    ("size", "declaration", "target", "problem"),
    [
        ("1025", "const a = array(1u);", "hopper", "1,025 invocations along x, and sm_90 allows 1,024"),
        ("1, 1, 65", "const a = array(1u);", "hopper", "65 invocations along z, and sm_90 allows 64"),
        ("32, 33", "const a = array(1u);", "hopper", "1,056 invocations in a workgroup"),
        ("1", "var<workgroup> a: array<u32, 58116>;", "hopper", "workgroup memory, and sm_90 allows 232,448"),
        ("1", "var<workgroup> a: array<u32, 58112>;", "ampere", "workgroup memory, and sm_80 allows 166,912"),
        ("1", "var<workgroup> a: array<u32, 24580>;", "volta", "workgroup memory, and sm_70 allows 98,304"),
        ("1", "var<immediate> a: array<u32, 1021>;", "hopper", "4,100 bytes of parameters"),
        ("1", "var<immediate> a: array<u32, 20000>;", "hopper", "80,016 bytes of parameters"),
    ],
)
def test_what_no_launch_could_take_is_refused(size, declaration, target, problem):
    """The limits are those of CUDA's programming guide."""
    kernel = f"@compute @workgroup_size({size}) fn main() {{ x[0] = a[x[1]]; }}"
    source = f"@group(0) @binding(0) var<storage, read_write> x: array<u32>; {declaration}\n{kernel}"
    with pytest.raises(UnsuitedError, match=rf":2:\d+: error: kernel 'main' needs .*{problem}"):
        loomc.compile(source, target=target).emit("sass")


def test_a_kernel_may_reach_every_limit():
    source = """
        @group(0) @binding(0) var<storage, read_write> x: array<u32>;
        var<workgroup> a: array<u32, 58112>;
        var<immediate> b: array<u32, 1020>;
        @compute @workgroup_size(16, 1, 64) fn main() { x[0] = a[b[x[1]]]; }"""
    (kernel,) = cubin.read(loomc.compile(source).emit("sass")).kernels
    assert (kernel.workgroup_size, sum(kernel.parameters)) == ((16, 1, 64), 4096)


@pytest.mark.parametrize("later", ["data", "atomicLoad(&data)"])
def test_no_load_passes_an_atomic_load_of_workgroup_memory(later):
    """The later one leads to a load from a buffer, which makes it the more urgent."""
    source = f"""
        @group(0) @binding(0) var<storage, read_write> x: array<u32>;
        struct Mail {{ flag: atomic<u32>, gap: array<u32, 7>, data: {"u32" if later == "data" else "atomic<u32>"} }}
        var<workgroup> mail: Mail;
        @compute @workgroup_size(64) fn main() {{
          let flag = atomicLoad(&mail.flag);
          x[0] = x[{later.replace("data", "mail.data")}] + flag;
        }}"""
    listing = disassemble(loomc.compile(source).emit("sass"))
    assert re.findall(r"LDS R\d+, \[(\w+)\]", listing) == ["0x400", "0x420"]


def test_the_verifier_keeps_no_more_than_there_are_registers(monkeypatch):
    """If it kept every store that nothing waits for, it would take quadratic time."""
    sizes, user = [], verifier._InFlight.user

    def noting(self, units):
        sizes.append(sum(map(len, self._guarded.values())))
        return user(self, units)

    monkeypatch.setattr(verifier._InFlight, "user", noting)
    verify(*[STORE] * 100)
    assert max(sizes) == 2


def test_too_few_registers_are_an_error():
    compilation = Compilation(Source("a.wgsl", LOOP), "wgsl", Options(backend="sass"))
    compilation.legalized()
    with pytest.raises(CompileError, match="kernel 'main' cannot run in 2 registers"):
        assemble(compilation.kernels(), SM90, registers=4)


def test_the_command_writes_a_cubin_and_its_listing(tmp_path, capsys):
    source, output = tmp_path / "k.wgsl", tmp_path / "k.cubin"
    source.write_text(LOOP + "@compute @workgroup_size(1) fn other() { x[0] = 1; }")
    assert main([str(source), "-o", str(output), "--target", "ampere", "--validate"]) == 0
    architecture, kernels, _ = cubin.read(output.read_bytes())
    assert (architecture.name, [each.name for each in kernels]) == ("sm_80", ["main", "other"])
    assert main([str(source), "--emit", "sass"]) == 0
    assert re.search(r"sm_90.*main:.*SHFL.BFLY.*other:.*STG.E", capsys.readouterr().out, re.DOTALL)
    assert main([str(source), "--emit", "cubin", "--target", "rdna"]) == 1
    assert "no machine code for the target 'rdna'" in capsys.readouterr().err
