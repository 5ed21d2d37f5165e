"""Each pass keeps the results of the IR in its lit file, and the whole pipeline does its job."""

import os
import re
import struct
import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
from xdsl.passes import PassPipeline

import loomc
from loomc import passes
from loomc.backends.reference import execute
from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.driver.compiler import Compilation, pass_context
from loomc.driver.options import Options
from loomc.ir import types
from loomc.ir.core import Block, top_level
from loomc.ir.verifier import verify
from loomc.plugin import parse_module, print_module
from loomc.support.diagnostics import Report, Source
from tests.conftest import ROOT

KERNELS = ROOT / "benchmarks" / "kernels"
CASES = sorted((ROOT / "tests" / "cases" / "run").glob("*.wgsl"))
LANES = 64


def lit_file(name):
    return ROOT / "test" / "lit" / "passes" / passes.GROUPS[name] / f"{name.replace('-', '_')}.mlir"


def lit_runs():
    """The pass and the pipeline of each RUN line that reads its own file."""
    # A lattice op has no result until its lowering says which lattice it is on: test_lattice_builtins.py runs that.
    # Nor does the reference device run the heap: python/test_lists.py holds that pass to Python.
    # The linked functions may differ from the reference's in the last place, and have tests of their own.
    # Textures run only once they are lowered: jit/test_textures.py holds that pass to NumPy.
    # So do tiles, which tests/tiles holds to NumPy.
    elsewhere = {"lower-lattice", "lower-heap", "link-f32", "link-f64", "lower-df64", "lower-textures", "lower-tiles"}
    # So do subgroup matrices: frontends/wgsl/test_subgroup_matrices.py holds them to NumPy.
    elsewhere.add("lower-subgroup-matrices")
    # A folded grid needs a push constant: frontends/test_kernel_builtins.py launches one.
    elsewhere.add("fold-grid")
    # Packing changes what a buffer means: runtime/looms/test_precision.py holds that pass to NumPy.
    elsewhere.add("pack-buffers")
    # An adjoint has other results than its kernel: tests/gradients holds it to finite differences.
    elsewhere.add("differentiate")
    for name in sorted({*passes.NAMES} - elsewhere):
        text = lit_file(name).read_text() if lit_file(name).exists() else ""
        for spec in re.findall(r"RUN: loomc-opt -p '?([^ ']+)'? %s", text):
            yield pytest.param(name, spec, id=spec)


def transformed(name, spec=""):
    module = parse_module(lit_file(name).read_text(), name)
    known = {each: lambda each=each: passes.find(each) for each in passes.NAMES}
    for each in PassPipeline.parse_spec(known, spec).passes:
        each.apply(pass_context(Report()), module)
        verify(module)
    return module


def random_bytes(held, count, rng, tame):
    """Mostly small numbers, so that indices hit and miss. `tame` floats add and multiply without rounding."""
    size = types.round_up(held.size, held.align) * count
    if held.scalar and held.scalar.kind == "f":
        odd = [] if tame else [-0.0, np.inf, -np.inf, np.nan, 0.1, 6e4, -6e4]
        pool = np.array([*np.arange(-8, 8, 0.5), *odd], f"f{held.scalar.size}")
    elif held.kind == "b":
        pool = np.array([0, 1], np.uint32)
    else:
        pool = np.array([*range(10), *range(4), 31, 32, 2**31, 2**32 - 1, *rng.integers(2**32, size=4)], np.uint32)
    return rng.choice(pool, size // pool.itemsize).view(np.uint8)


def add_driver(function):
    """A kernel in which each invocation calls a function, with arguments and a result in buffers."""
    top, params = function.block, [param.type for param in function.body.params]
    kernel = loom.FuncOp(
        props=loom.FuncOp.props_of(symbol=f"drive {function.symbol}", workgroup_size=(LANES, 1, 1)), blocks=[Block()]
    )
    top.insert(kernel)
    b = Builder(kernel)
    lane, slots = b.builtin("local_invocation_index"), []
    for index, held in enumerate([*params, *function.returns]):
        props = loom.GlobalOp.props_of(symbol=f"slot {index}", group=1, binding=index)
        buffer = loom.GlobalOp((), [types.pointer("storage", types.array(held, LANES))], props)
        top.insert(buffer, kernel)
        slots.append(b.access(buffer.result, lane))
    call = b.add(loom.CallOp, [b.load(slot) for slot in slots[: len(params)]], function.returns, callee=function.symbol)
    for result in call.outputs:
        b.store(slots[-1], result)
    b.add(loom.ReturnOp)
    return kernel


def entries(module):
    """What can run by itself. Where there are kernels, functions serve them and may be inlined away."""
    functions = loom.functions(module)
    if any(kernel.args for kernel in loom.kernels(module)):
        return {kernel.symbol: kernel for kernel in loom.kernels(module)}
    return {
        each.symbol: each if each.is_kernel else add_driver(each)
        for each in functions
        if not any(isinstance(param.type, types.Pointer) for param in each.body.params)
    }


def buffers_in(kernel):
    used = {arg for op in kernel.block.walk() if op.block is not kernel.block for arg in op.args}
    mine = {arg for op in kernel.body.walk() for arg in op.args}
    buffers = [op for op in kernel.block.contents() if isinstance(op, loom.GlobalOp) and op.slot]
    buffers = [op for op in buffers if not op.args]
    return {op.symbol: op.result for op in buffers if op.group == 0 or op.result in used & mine}


def run(kernel, inputs):
    memory, report = {name: raw.copy() for name, raw in inputs.items()}, Report()
    own = {each: dict(each.op.supplied) for each in kernel.args if each.op.supplied}
    bound = {value: memory[name] for name, value in buffers_in(kernel).items() if not value.op.supplied}
    header = np.uint32([0, 0, 0, 0, 0, 1, 1, 1])
    for value, data in own.items():
        raw = bytes.fromhex(data["contents"]) if "contents" in data else header.tobytes() + bytes(data["stride"])
        bound[value] = np.frombuffer(raw, np.uint8).copy()
        header = bound[value].view(np.uint32) if "stride" in data else header
    grid = kernel.grid or (1, 1, 1)
    execute(kernel, bound, grid, report)
    while header[0]:
        header[:2] = 0, 1
        execute(kernel, bound, grid, report)
    return memory, [each.message for each in report.warnings]


def random_inputs(kernel, rng, tame=False, length=8):
    inputs = {}
    for name, value in buffers_in(kernel).items():
        held = loom.pointer_type(value).pointee
        element, count = (held.element, loom.length_of(value) or length) if isinstance(held, types.Array) else (held, 1)
        raw = random_bytes(element, count, rng, tame)
        # A uniform is bound in whole rows of 16 bytes.
        inputs[name] = np.pad(raw, (0, -raw.size % 16)) if loom.pointer_type(value).space == "uniform" else raw
    return inputs


@pytest.mark.parametrize("name", sorted({*passes.NAMES} - {"expand-ops"}))
def test_every_pass_has_a_lit_file_that_it_changes(name):
    spec = re.search(rf"RUN: loomc-opt -p '?({name}\b[^ ']*)'? .* filecheck", lit_file(name).read_text())[1]
    assert print_module(transformed(name, spec)) != print_module(transformed(name))


@pytest.mark.parametrize(("name", "spec"), list(lit_runs()))
def test_results_agree_before_and_after(name, spec):
    before, after = entries(transformed(name)), entries(transformed(name, spec))
    tame, rng, wrote = name == "fuse-fma" or "fast" in spec, np.random.default_rng(1), False
    assert before.keys() == after.keys()
    for symbol, kernel in before.items():
        for length in (8, 8, 8, 8, 2, 22, 46):
            inputs = random_inputs(kernel, rng, tame, length)
            (expected, _), (found, _) = run(kernel, inputs), run(after[symbol], inputs)
            for buffer, raw in expected.items():
                np.testing.assert_array_equal(found[buffer], raw, f"{buffer} in {symbol}")
                wrote |= not np.array_equal(raw, inputs[buffer])
    assert wrote


@pytest.mark.parametrize("name", passes.NAMES)
def test_new_ops_have_locations(name):
    ops = top_level(transformed(name, name)).walk()
    assert [op.name for op in ops if op.span is None and not isinstance(op, loom.ConstantOp)] == []


def test_no_access_strays_once_bounds_are_checked():
    def strays(spec):
        rng, kernels = np.random.default_rng(2), entries(transformed("check-bounds", spec))
        return {symbol for symbol, kernel in kernels.items() if run(kernel, random_inputs(kernel, rng))[1]}

    assert strays("") >= {"load_gives_zero", "store_tests_every_index", "atomic", "tested_one_too_far"}
    assert strays("check-bounds") == set()


def test_sgemm_matches_numpy(device):
    a, b = np.random.default_rng(3).standard_normal((2, 256, 256), np.float32)
    c = np.full_like(a, np.nan)
    loomc.load(KERNELS / "sgemm.wgsl", defines={"N": 256})["main"](a, b, c, groups=(2, 2), device=device)
    np.testing.assert_allclose(c, a.astype(np.float64) @ b, atol=1e-3)


def test_plaquette_matches_numpy(device):
    if "f64" not in device.features:
        pytest.skip("the device has no f64")
    rng, volume = np.random.default_rng(4), 128
    links = rng.uniform(-1, 1, (volume, 4, 3, 6)).view(np.complex128)
    neighbors = rng.integers(volume, size=(volume, 4, 2), dtype=np.uint32)
    expected, sums = np.zeros((2, volume))
    for mu, nu in combinations(range(4), 2):
        there, back = (links[:, p] @ links[neighbors[:, p, 0], q] for p, q in ((mu, nu), (nu, mu)))
        expected += np.trace(there @ back.conj().mT, axis1=1, axis2=2).real
    loomc.load(KERNELS / "plaquette.wgsl")["main"](links.view(float), neighbors, sums, threads=volume, device=device)
    np.testing.assert_allclose(sums, expected, atol=1e-11)


def storage_classes(code):
    words, at, found = struct.unpack(f"<{len(code) // 4}I", code), 5, set()
    while at < len(words):
        if words[at] & 0xFFFF == 59:  # OpVariable
            found.add(words[at + 3])
        at += words[at] >> 16
    return found


@pytest.mark.parametrize("name", ["sgemm", "plaquette"])
def test_no_function_variable_is_left(name):
    function, path = 7, KERNELS / f"{name}.wgsl"
    assert function in storage_classes(loomc.load(path, opt=0).spirv)
    assert function not in storage_classes(loomc.load(path).spirv)


def test_output_does_not_depend_on_the_hash_seed():
    script = "import sys, loomc\nfor path in sys.argv[1:]: print(loomc.load(path, cache=False).spirv.hex())"
    paths = [KERNELS / "sgemm.wgsl", *(path for path in CASES if "transcendentals" not in path.name)]

    def output(seed):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, "-c", script, *paths], cwd=ROOT, env=environment).split()

    first = output("1")
    assert len(first) == len(paths)
    assert first == output("2")


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_every_stage_round_trips_through_text(path):
    compilation = Compilation(Source(path.name, path.read_text()), "wgsl", Options())
    stages = [compilation.lowered, compilation.optimized, compilation.legalized]
    for stage in stages[:1] if "transcendentals" in path.name else stages:
        text = print_module(stage())
        assert print_module(parse_module(text)) == text
