"""A kernel prints what Python would, in a repeatable order, and a failed assertion names its line and invocation."""

import re
import subprocess
import sys
import threading
from dataclasses import replace
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

import loomc
from loomc import Array, f32, i32
from loomc.cli.main import main
from loomc.jit.variants import load_artifact
from loomc.runtime import Pool, Session, SessionError
from loomc.support.plans import Launch, Plan
from tests.conftest import need
from tests.frontends.python.test_kernels import cell

NAME, WIDTH = "a {name}", 9


class Point(NamedTuple):
    x: f32
    n: i32


def formats(i, x, n):
    print(i, x[i], n[i], x[i] > 0)
    print(f"{NAME!r} {{{i:03d}}} {x[i]:+{WIDTH}.3f}|{x[i]!s:>14}|{x[i]:.2e} {x[i]} {n[i]:#x} {n[i]:,} {i=}")
    print(i / 8, f"{i / 10}", -i, 2.5, None, "é", sep=" | ", end=";\n")
    print()
    print((i, i > 1), (i,), [i, 2 * i], [[i], [1]], Point(i / 2, i))
    for k in range(i):
        print(k, end=" ")


@loomc.jit(workgroup=2)
def show(x: Array[f32], n: Array[i32]):
    formats(loomc.global_id().x, x, n)


@loomc.jit(workgroup=32)
def count(x: Array[f32], label: i32):
    i = loomc.global_id().x
    print(label, i)
    x[i] += 1


@loomc.jit(workgroup=32)
def root(x: Array[f32]):
    i = loomc.global_id().x
    assert x[i] >= 0, f"x[{i}] is {x[i]:.1f}"
    x[i] = x[i] ** 0.5


def failure(index, value):
    line = root.__wrapped__.__code__.co_firstlineno + 3
    text = f"assertion 'x[i] >= 0' failed: x[{index}] is {value}, in invocation ({index}, 0, 0) of kernel 'root'"
    return re.escape(f"test_print_and_assert.py:{line}: {text}")


def counted(label, threads):
    return "".join(f"{label} {i}\n" for i in range(threads))


def test_the_text_is_pythons(device, capsys):
    x, n = np.float32([0.1, -1e20, np.nan, -0.0, np.inf]), np.int32([0, -7, 2**31 - 1, 1000, 5])
    for i in range(5):
        formats(i, x, n)
    expected = capsys.readouterr().out
    show(x, n, threads=5, device=device)
    device.synchronize()
    assert capsys.readouterr().out == expected


def test_every_type_of_number(device, capsys):
    need(device._backend, "f64", "int64")

    def body(a, b, c, d, e, f, g, h, k):
        print(a[0], b[0], c[0], d[0], e[0], f[0], g[0], h[0], k[0], f"{c[0]:.20f}")

    @loomc.jit
    def kernel(a: Array, b: Array, c: Array, d: Array, e: Array, f: Array, g: Array, h: Array, k: Array):
        body(a, b, c, d, e, f, g, h, k)

    numbers = [np.int64(-(2**62) - 1), np.uint64(2**64 - 1), np.float64(1 / 3), np.float16(0.1), np.int8(-128)]
    numbers += [np.uint16(65535), np.uint32(2**32 - 1), np.True_, ml_dtypes.bfloat16(0.1)]
    arrays = [np.full(2, each) for each in numbers]
    body(*arrays)
    expected = capsys.readouterr().out
    kernel(*arrays, threads=1, device=device)
    device.synchronize()
    assert capsys.readouterr().out == expected


def test_output_comes_at_the_wait_by_launch_and_then_by_invocation(device, capsys):
    x = device.zeros(300)
    graph = device.record(lambda: count(x, 7, threads=40))
    for label in (3, 2):
        count(x, label, threads=300)
        graph.replay()
    assert capsys.readouterr().out == ""
    count(np.zeros(2, np.float32), 1, threads=2, device=device)
    assert capsys.readouterr().out == counted(3, 300) + counted(7, 40) + counted(2, 300) + counted(7, 40) + counted(
        1, 2
    )
    assert x.numpy().tolist() == [4] * 40 + [2] * 260
    assert capsys.readouterr().out == ""


def test_x_is_the_fastest_axis_and_a_barrier_does_not_interleave(device, capsys):
    @loomc.jit(workgroup=(2, 2))
    def grid():
        at = loomc.global_id()
        print(at, end="")
        loomc.barrier()
        print(f"{loomc.vec2f(at.xy):.1f}")

    grid(threads=(4, 4, 2), device=device)
    device.synchronize()
    assert capsys.readouterr().out == "".join(f"{[x, y, z]}[{x}.0, {y}.0]\n" for z, y, x in np.ndindex(2, 4, 4))


def test_output_that_does_not_fit_says_so(device, capsys):
    @loomc.jit
    def flood():
        i = loomc.global_id().x
        print(i)

    flood(threads=400_000, device=device)
    device.synchronize()
    *lines, last = capsys.readouterr().out.splitlines()
    numbers = list(map(int, lines))
    assert "did not fit" in last and len(numbers) > 100_000 and numbers == sorted(set(numbers))
    flood(threads=1, device=device)
    device.synchronize()
    assert capsys.readouterr().out == "0\n"


def test_nothing_is_lost_while_another_thread_waits(vulkan, capsys):
    x = vulkan.zeros(2)
    launcher = threading.Thread(target=lambda: [count(x, label, threads=2) for label in range(200)])
    launcher.start()
    while launcher.is_alive():
        vulkan.synchronize()
    vulkan.synchronize()
    assert capsys.readouterr().out == "".join(counted(label, 2) for label in range(200))


def test_a_loop_that_outlasts_the_drivers_limit_prints_once(vulkan, capsys):
    @loomc.jit(workgroup=2)
    def long(n: i32):
        for k in range(n):
            if k % 50_000 == 0:
                print(loomc.global_id().x, k)

    for _ in range(2):
        long(100_001, threads=2, device=vulkan)
    vulkan.synchronize()
    assert capsys.readouterr().out == "".join(f"{i} {k}\n" for i in (0, 1) for k in (0, 50_000, 100_000)) * 2


def test_an_assertion_names_the_first_launch_that_fails_it(device):
    data = np.full((2, 100), 4, np.float32)
    data[0, 70], data[1, 3] = -2.5, -1
    for _ in range(2):
        for row in data:
            root(device.array(row), threads=100)
        with pytest.raises(AssertionError, match=failure(70, -2.5)):
            device.synchronize()
        device.synchronize()
    with pytest.raises(AssertionError, match=failure(3, -1.0)):
        root(data[1].copy(), threads=100, device=device)
    root(good := np.float32([4, 9]), threads=2, device=device)
    assert good.tolist() == pytest.approx([2, 3])


def test_an_invocation_prints_until_it_fails(device, capsys):
    @loomc.jit
    def steps(x: Array[i32]):
        i = loomc.global_id().x
        print("before", i)
        assert x[i]
        print("after", i)

    with pytest.raises(AssertionError, match=r"assertion 'x\[i\]' failed, in invocation \(1, 0, 0\)"):
        steps(device.array(np.int32([1, 0, 1])), threads=3)
        device.synchronize()
    assert capsys.readouterr().out == "before 0\nafter 0\nbefore 1\nbefore 2\nafter 2\n"
    # The zero that stands for the missing element fails no assertion.
    with pytest.raises(IndexError):
        steps(np.int32([1]), threads=2, device=device)
        device.synchronize()
    assert capsys.readouterr().out == "before 0\nafter 0\nbefore 1\n"


def test_a_coarsened_variant_names_the_sources_invocation(native):
    data = np.ones(4096, np.float32)
    data[2345] = -3
    x, backend, variant = native.array(data), native._backend, root.compile()["root"]._variant
    plan = Plan(adjacent=(4, 1, 1), strided=(2, 1, 1))
    options = replace(variant.options(backend), noalias=True, launch=Launch(groups=(128, 1, 1)), plan=plan)
    artifact = variant.builds.get(options).kernels["root"]
    assert artifact.reflection["entry_points"][0]["launch"]["grid"] == [16, 1, 1]
    backend.dispatch(load_artifact(backend, artifact), [x._buffer], b"", (16, 1, 1))
    with pytest.raises(AssertionError, match=failure(2345, -3.0)):
        native.synchronize()


def test_trials_print_nothing(native, capsys):
    @loomc.autotune(W=[32, 64])
    @loomc.jit(workgroup="W")
    def first(x: Array[f32], W: loomc.Const):
        if loomc.global_id().x == 0:
            print("once", x[0])
        x[loomc.global_id().x] += 1

    x = native.zeros(1 << 20)
    first(x, threads=len(x))
    first._tunable._function.tune(x, 64, threads=len(x))
    first._tunable._function(x, 64, threads=len(x))
    native.synchronize()
    assert capsys.readouterr().out == "once 0.0\nonce 1.0\n"


def test_looms(vulkan, capsys):
    @loomc.jit
    def step(globals: Array[f32]):
        print(globals[0])
        assert globals[0] < 2, globals[0]
        globals[0] += 1

    with Pool(vulkan) as pool:
        loom = pool.boot(globals_size=8)
        loom.dispatch(step, threads=1)
        program = loom.build()
        program.run()
        program.run()
        assert capsys.readouterr().out == "0.0\n1.0\n"
        with pytest.raises(AssertionError, match=r"failed: 2\.0, in invocation \(0, 0, 0\)"):
            program.run()
        assert capsys.readouterr().out == "2.0\n"


@pytest.mark.parametrize("backend", ["vulkan", "reference"])
def test_sessions(backend, vulkan, capsys):
    with Session(backend) as session:
        session.load(count.compile())
        session.invoke("count", np.zeros(2, np.float32), 4, threads=2)
        assert capsys.readouterr().out == counted(4, 2)
        session.load(root.compile())
        with pytest.raises(SessionError, match=failure(1, -1.0)) as seen:
            session.invoke("root", np.float32([1, -1]), threads=2)
        assert isinstance(seen.value, AssertionError)


def test_unchecked_drops_assertions_and_an_export_drops_both(reference, capsys):
    def noisy(x: Array[f32]):
        print(x[0])
        assert x[0] > 0
        x[0] = 1

    def quiet(x: Array[f32]):
        x[0] = 1

    quiet.__name__ = "noisy"
    loomc.jit(unchecked=True)(noisy)(np.float32([-1]), threads=1, device=reference)
    assert capsys.readouterr().out == "-1.0\n"
    exported, plain = (loomc.jit(each).compile() for each in (noisy, quiet))
    assert len(exported.spirv) == len(plain.spirv)
    assert exported.reflection["entry_points"][0]["bindings"] == plain.reflection["entry_points"][0]["bindings"]


def test_output_that_no_wait_has_printed_comes_at_exit(tmp_path):
    script = (
        "import loomc\n@loomc.jit\ndef k(n: int):\n    assert n < 0\n    print(n)\nk(3, threads=1)\nprint('host')\n"
    )
    (tmp_path / "k.py").write_text(script.replace("threads=1", "threads=1, device='reference'"))
    # With -O, Python has no assertions, and so neither has a kernel.
    assert subprocess.check_output([sys.executable, "-O", tmp_path / "k.py"], text=True) == "host\n3\n"


FLOW = """
struct P(x, n: i32)
fn say(v, n)
  if n > 0
    let last = v * 2
  else
    let last = v
  end
  print("{{ {v} {v:.2} {n} {n:.1} {last + 1} {n > 0} {not an expression} }}")
  print("plain", v, [v, 0.5], P(v, n))
end
kernel fn show(x: [f32])
  say(x[global_id().x], i32(global_id().x))
end
let x = [0.1, 3, 1e10, -2.5e-7]
"""


def test_a_flow_kernel_prints_what_a_program_would(vulkan, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("LOOMC_DEVICE", "vulkan")
    (path := tmp_path / "a.flow").write_text(FLOW + "for i in range(4)\n  say(x[i], i)\nend\n")
    assert main(["run", str(path)]) == 0
    expected = capsys.readouterr().out
    loomc.compile(FLOW, "flow")["show"](np.float32([0.1, 3, 1e10, -2.5e-7]), threads=4, device=vulkan)
    vulkan.synchronize()
    assert capsys.readouterr().out == expected


def test_an_error_in_a_placeholder_points_at_it():
    with pytest.raises(loomc.CompileError, match=r"<flow>:2:15: error: unknown name 'y'"):
        loomc.compile('kernel fn k(x: [f32])\nprint("\\tx = {y}")\nend', "flow")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("print(x)", "read its elements one at a time"),
        ("print(f'{x[0]:d}')", "cannot format f32 with 'd'"),
        ("print(f'{x[0]} {1.5:d}')", "cannot format float with 'd'"),
        ("print(f'{x[0]:{len(x)}}')", "a format specification must be known at compile time"),
        ("print(x[0], file=None)", "only the keywords sep, end and flush"),
        ("print(x[0], sep=1)", "sep must be None or a string"),
        ("print(*(1, 2))", "'*' before a sequence"),
        ("print([x[0]] * 257)", "at most 256 numbers"),
        ("print([x[0] * 1j] * 129)", "at most 256 numbers"),
        ("print(loomc.tile_arange(4))", "cannot show a whole tile"),
        ("print('x is %f' % x[0])", "a string can only be shown"),
    ],
)
def test_what_cannot_be_printed_is_a_located_error(monkeypatch, line, message):
    with pytest.raises(loomc.CompileError, match=f"(?s):4:.*{re.escape(message)}"):
        cell(f"@loomc.jit\ndef k(x: loomc.Array[loomc.f32]):\n    {line}\n", monkeypatch)["k"].compile()


def test_complex_numbers_and_tuples_with_strings(device, capsys):
    need(device._backend, "f64")

    @loomc.jit
    def kernel(z: Array[loomc.complex64], w: Array[loomc.complex128], n: i32):
        print(z[0], z[1], f"{z[0]:.2f} {w[0]} {w[0]!s:>50}", 1 - 2j)
        (lambda: print(("n", n, 2.5)))()

    args = np.complex64([0.1 - 3j, complex(0, np.inf)]), np.complex128([1 / 3 + 1e30j]), 7
    kernel.__wrapped__(*args)
    expected = capsys.readouterr().out
    kernel(*args, threads=1, device=device)
    device.synchronize()
    assert capsys.readouterr().out == expected


def test_a_false_assertion_counts_only_where_it_is_reached(reference):
    @loomc.jit
    def kernel(x: Array):
        if x.dtype == np.int32:
            assert WIDTH == 0
        if x[0] > 0:
            x[0] = -1
        else:
            assert False, ("unreachable", x[0])  # noqa: B011

    kernel(x := np.float32([1]), threads=1, device=reference)
    with pytest.raises(AssertionError, match=re.escape("assertion 'False' failed: ('unreachable', -1.0)")):
        kernel(x, threads=1, device=reference)
    with pytest.raises(loomc.CompileError, match="this assertion is false"):
        kernel.compile(x=np.int32)


def test_a_flow_kernel_asserts(device):
    kernel = "kernel(1) fn k(mut x: [f32])\nfor i in range(len(x))\nassert(x[i] >= 0, x[i] * 2)\nend\nx[0] = 5\nend\n"
    module = loomc.compile(kernel, "flow")
    module["k"](x := np.float32([1, 2]), threads=1, device=device)
    assert x.tolist() == [5, 2]
    with pytest.raises(AssertionError, match=re.escape("<flow>:3: assertion 'x[i] >= 0' failed: -3, in invocation (0")):
        module["k"](np.float32([1, -1.5]), threads=1, device=device)


def test_a_flow_program_s_own_assert_comes_first(reference):
    text = "fn assert(x)\nx[0] = 7\nend\nkernel(1) fn k(mut x: [f32])\nassert(x)\nend"
    loomc.compile(text, "flow")["k"](x := np.zeros(1, np.float32), threads=1, device=reference)
    assert x[0] == 7


def test_a_kernel_that_only_tests_host_arrays_raises_at_its_launch(device):
    @loomc.jit
    def validate(x: Array[f32]):
        assert x[loomc.global_id().x] >= 0, "negative"

    validate(np.float32([1, 2]), threads=2, device=device)
    with pytest.raises(AssertionError, match="negative"):
        validate(np.float32([1, -2]), threads=2, device=device)
