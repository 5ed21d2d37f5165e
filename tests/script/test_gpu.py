"""Device arrays, launches and streams, against NumPy."""

import re

import numpy as np
import pytest

from loomc import DeviceArray
from loomc.driver.compiler import Compilation
from loomc.script.kernels import Kernels

RNG = np.random.default_rng(3)
A, B = RNG.uniform(-4, 4, (2, 1200)).astype(np.float32)
PLACES = RNG.integers(0, 1200, 1200)

SAXPY = """
kernel fn saxpy(x: [f32], mut y: [f32], a: f32)
  let i = global_id().x
  if i < len(y)
    y[i] = a * x[i] + y[i]
  end
end
"""
EMITTER = """
fn build(path, factor)
  ir_new()
  let b = ir_block("entry")
  ir_store_output(b, ir_fadd(b, ir_fmul(b, ir_load_input(b), factor), ir_push_const(b, 0)))
  ir_term_return(b)
  ir_emit_spirv(path)
end
"""


def recurrence(x, gain, keep):
    out = x.astype(np.float64)
    for k in range(1, len(x)):
        out[k] = gain * x[k] + keep * out[k - 1]
    return out


def scattered():
    out = np.zeros(1200)
    for place, value in zip(PLACES, A, strict=True):
        out[place] = value
    return out


RESULTS = {
    "gpu_fill(1.5, 3)": [1.5] * 3,
    "gpu_range(0, 1, 0.1)": np.arange(10) / 10,
    "gpu_range(5, 0, -2)": [5, 3, 1],
    "gpu_range(5, 0)": [],
    "gpu_div(gpu_sub(a, b), gpu_add(gpu_abs(b), 1))": (A - B) / (abs(B) + 1),
    "gpu_where(gpu_floor(a), b, gpu_clamp(a, 0.25, 0.5))": np.where(np.floor(A), B, A.clip(0.25, 0.5)),
    "gpu_round([0.5, -2.5, 0.49999997, 8388609])": [1, -3, 0, 8388609],
    "gpu_pow(a, 3)": A**3,
    "gpu_pow([0, 4, -4], -0.5)": [np.inf, 0.5, np.nan],
    "gpu_reverse(a)": A[::-1],
    "gpu_concat(slice(a, 3, 9), [1, 2])": [*A[3:9], 1, 2],
    "gpu_gather(a, places)": A[PLACES],
    "gpu_scatter(a, places, 1200)": scattered(),
    "gpu_ema(a, 0.01)": recurrence(A, 0.01, 0.99),
    "gpu_matmul(a, b, 40, 40, 30)": (A.reshape(40, 30) @ B.reshape(30, 40)).ravel(),
    "[gpu_sum(a), gpu_max(a), mean(a), min(a), gpu_dot(a, b)]": [A.sum(), A.max(), A.mean(), A.min(), A @ B],
    "[gpu_variance(a), gpu_stddev(a), gpu_sum([])]": [A.var(ddof=1), A.std(ddof=1), 0],
    "gpu_product(gpu_add(gpu_scale(a, 0.001), 1))": [np.prod(A * 0.001 + 1.0)],
    "gpu_topk(a, 5)": np.sort(A)[::-1][:5],
    "gpu_topk_indices(a, 5)": np.argsort(-A)[:5],
    "a |> decay(0.5) |> negate": -recurrence(A, 1, 0.5),
    "a |> subtract(min(b)) |> pow(1 + 1) |> max(2) |> mean": [np.maximum((A - B.min()) ** 2, 2).mean()],
}
#: Those whose kernels are not loomc.lib.ops's, which has its own tests on every device.
OWN = {call: each for call, each in RESULTS.items() if re.match("gpu_(round|pow|reverse|gather|scatter|ema)", call)}


@pytest.mark.parametrize(("kind", "results"), [("vulkan", OWN), ("reference", RESULTS)])
def test_results(run, request, monkeypatch, kind, results):
    # The tests of loomc.lib.ops verify the IR of its many kernels.
    monkeypatch.setattr(Compilation, "paranoid", kind == "vulkan")
    for name, data in (("a", A), ("b", B), ("places", PLACES)):
        np.save(name, data)
    lines = [f'let {name} = tap("{name}.npy")' for name in ("a", "b", "places")]
    lines += [f'emit({call}, "{index}.npy")' for index, call in enumerate(results)]
    run("\n".join(lines), request.getfixturevalue(kind))
    for index, (call, expected) in enumerate(results.items()):
        np.testing.assert_allclose(np.load(f"{index}.npy"), expected, rtol=2e-5, atol=2e-5, err_msg=call)


def test_arrays_stay_on_the_device_until_an_element_is_needed(run, monkeypatch):
    fetched, fetch = [], DeviceArray.numpy
    monkeypatch.setattr(DeviceArray, "numpy", lambda self: fetched.append(self.size) or fetch(self))
    program = "let x = gpu_range(0, 100)\nlet y = clone(x) |> scale(2)\nsaxpy(x, y, 1)\nprint(len(y), sum(y))\n"
    assert run(SAXPY + program) == ["100 14850"]
    assert fetched == [1]
    assert run(SAXPY + program + "print(y[1], last(y))") == ["100 14850", "3 297"]
    assert fetched == [1, 1, 100]


def test_a_device_array_is_an_array_like_any_other(run, device):
    program = """
let x = gpu_fill(1, 2)
let same = x
print(x[0])
saxpy(x, x, 2)
x[0] = 7
push(same, 9)
let y = [0, 0, 0]
saxpy(x, y, 1)
saxpy(y, x, 1)
print(same, y, type_of(x), map_each(x, fn(v) v + 1 end))
"""
    assert run(SAXPY + program, device) == ["1", "[14, 6, 18] [7, 3, 9] array [15, 7, 19]"]


def test_a_launch_converts_arrays_and_scalars_by_value(run, vulkan):
    program = """
        struct Body(at: vec3f, hits: u32)
        let STEP = 3
        kernel(2, 2) fn count(mut counts: [u32], mut bodies: [Body], base: u32, shift: vec3f)
          let i = global_id().y * 2 + global_id().x
          counts[i] += base + i * STEP
          if i < len(bodies)
            bodies[i].at += shift
            bodies[i].hits += 1
          end
        end
        struct Plain(at, hits)
        let counts = gpu_fill(1, 4)
        let bodies = [Plain([1, 2, 3], 4.0)]
        gpu_launch(count, [2, 2], counts, bodies, 4000000000, vec3(0.5, 0, 0))
        print(counts, gpu_sum(counts), bodies[0].at.x, bodies[0].hits)
    """
    counts = [4_000_000_001 + 3 * i for i in range(4)]
    assert run(program, vulkan) == [f"{counts} {sum(counts)} 1.5 5"]


def test_a_table_that_a_launch_writes_is_no_constant(run):
    reader = "let T = [1.0, 2.0]\nkernel fn read(mut out: [f32])\nlet mut own = T\nown[0] = 5\nout[0] = own[1]\nend\n"
    assert run(SAXPY + reader + "let out = [0]\nsaxpy(T, out, 1)\nread(out)\nprint(out)") == ["[2]"]
    for write in ("saxpy([1, 1], T, 1)", "gpu_launch(saxpy, 2, [1, 1], T, 1)"):
        assert "the program changes 'T'" in run.error(SAXPY + reader + write + "\nread([0])")


def test_emitted_kernels_run_from_files_and_from_bytes(run, device):
    program = """
let x = [1, 2, 3]
for factor in [2, 3]
  build("k.spv", factor)
  print(gpu_run("k.spv", x, 0.5))
end
build("", 4)
print(gpu_run(ir_get_buf(), x, 0))
"""
    assert run(EMITTER + program, device) == ["[2.5, 4.5, 6.5]", "[3.5, 6.5, 9.5]", "[4, 8, 12]"]


def test_a_binary_from_an_earlier_run(run, vulkan):
    run(EMITTER + 'build("k.spv", 2)')
    assert run('print(gpu_run("k.spv", gpu_range(0, 3), 1))', vulkan) == ["[1, 3, 5]"]
    assert "takes 1 push constant, not 0" in run.error('gpu_run("k.spv", [1])', vulkan)
    assert "the output is binding 2" in run.error('gpu_run("k.spv", [1], [1], 1)', vulkan)


def test_a_stream_may_be_longer_than_a_row_of_workgroups(run, reference, monkeypatch):
    backend = reference._backend
    monkeypatch.setattr(backend, "limits", backend.limits._replace(max_groups=(1, 3, 1)))
    assert run("print(range(-300, 300) |> map(abs))") == [str([abs(each) for each in range(-300, 300)])]


def test_a_fused_kernel_keeps_its_names_apart_from_the_program_s(run):
    many = " |> add(k)" * 40
    assert run(f"""
        fn local_index(x, count: u32)
          return x * f32(count)
        end
        let mut k = 1.0
        print([1, 2] |> local_index(3) |> int |> divide(2) |> float, [0]{many})
    """) == ["[1, 3] [40]"]


def test_stages_fuse_and_are_compiled_once(run, monkeypatch):
    compiled, compile = [], Kernels.compile
    monkeypatch.setattr(Kernels, "compile", lambda self, *args: compiled.append(args) or compile(self, *args))
    assert run("""
        fn half(x)
          return x / 2
        end
        fn shaped(k): scale(k) |> half |> clamp(0, 5)
        fn total(k): shaped(k) |> prefix_sum
        fn go(k)
          let lift = k * 10
          return [1, 2, 8] |> total(k) |> map(fn(x) x + lift end)
        end
        print(go(2), go(3), 4.0 |> shaped(1) |> sqrt |> map(fn(x) round(x) end), shaped([2], 4))
    """) == ["[21, 23, 28] [31.5, 34.5, 39.5] 1 [4]"]
    assert len(compiled) == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gpu_add([1], [1, 2])", "need one length, not 1 and 2"),
        ('gpu_sum([1, "a"])', "element 1 is a string"),
        ("gpu_min([])", "this array is empty"),
        ("gpu_fill(0, -1)", "a count must be from 0"),
        ("gpu_gather([1, 2], [0, 2, 1])", "index 2, at position 1, is out of bounds"),
        ("gpu_scatter([1], [0.0 / 0.0], 2)", "index NaN, at position 0"),
        ("gpu_matmul([1, 2], [1, 2], 1, 2, 2)", "the second matrix is 2 by 2, but it has 2 elements"),
        ("saxpy([1], 2, 3)", "argument 'y' of saxpy: expected an array, not an int"),
        ("saxpy([1], [1])", "'saxpy' takes 3 arguments, not 2"),
        ("gpu_launch(saxpy, 1.5, [1], [1], 1)", "the threads must be"),
        ("gpu_launch(flat, 1, gpu_fill(-1, 2), 1)", "element 0 is -1, which u32 cannot hold"),
        ("gpu_launch(flat, 1, [1], 0.5)", "argument 'n' of flat"),
        ("flat([1], 1)", "do not tell how many threads"),
        ('gpu_run("none.spv", [1])', "cannot find the kernel none.spv"),
        ("gpu_run([1, 2, 3], [1])", "this is not a SPIR-V binary"),
        ("let x = [1] |> scael(2)", "unknown stage 'scael'"),
        ("let x = [1] |> ema", "the stage 'ema' cannot take 0 arguments"),
        ("let x = [1] |> add([1])", "must be a number or a function"),
        ("let x = map_each([[1]], fn(t) t |> map(fn(x) t[0] end) end)", "cannot use 't'"),
    ],
)
def test_errors(run, line, message):
    text = run.error(f"{line}\n{SAXPY}kernel(2, 2) fn flat(mut x: [u32], n: u32)\nend")
    assert text.startswith("main.flow:1:")
    assert message in text.splitlines()[0]


def test_a_fault_in_a_kernel_names_its_launch(run):
    text = run.error("kernel fn k(mut x: [f32])\nx[0] = nothing\nend\nk([1])")
    assert text.splitlines()[::3] == [
        "main.flow:2:8: error: unknown name 'nothing'",
        "main.flow:4:1: note: it is needed here",
    ]


def test_a_device_error_has_a_line_and_can_be_caught(run, vulkan):
    launch = "gpu_launch(saxpy, [1, 4000000000], [1], [1], 1)"
    assert run.error(launch + SAXPY, vulkan).startswith("main.flow:1:1: error: the grid needs max_groups")
    assert run(f"print(try({launch}).ok){SAXPY}", vulkan) == ["0"]


def test_random_numbers_are_in_range_and_differ(run):
    run('emit(gpu_random(1000, 2, 3), "a.npy")\nemit(random_stream(1000, 2, 3), "b.npy")')
    a, b = np.load("a.npy"), np.load("b.npy")
    assert a.min() >= 2
    assert a.max() < 3
    assert (a != b).any()


def test_a_range_does_not_drift(run):
    assert run("""
        let a = gpu_range(1000, 2000, 0.1)
        print("{len(a)} {last(a):.2} {int(last(gpu_range(100000000, 100000801)))} {len(gpu_range(100, 100.3, 0.1))}")
    """) == ["10000 1999.90 100000800 3"]


def test_a_stage_divides_ints_as_the_host_does_and_a_pipeline_takes_floats(run, monkeypatch):
    compiled, compile = [], Kernels.compile
    monkeypatch.setattr(Kernels, "compile", lambda self, *args: compiled.append(args) or compile(self, *args))
    assert run("""
        fn shifted(x, n)
          return x + n / 2
        end
        fn halved(k): scale(k / 2)
        for n in [7, 9]
          print([0] |> shifted(n), [0] |> map(fn(x) shifted(x, n) end), [63] |> map(fn(x) x / n end), [1] |> halved(n))
        end
        print(1.0 |> halved(7), 1 |> halved(7))
    """) == ["[3] [3] [9] [3.5]", "[4] [4] [7] [4.5]", "3.5 3"]
    assert len(compiled) == 6


def test_a_parameter_hides_a_function_or_a_kernel_of_its_name(run):
    assert run("""
        fn f(x)
          return x + 1
        end
        kernel fn k(mut a: [f32])
          a[0] = 1
        end
        kernel fn other(mut a: [f32])
          a[0] = 2
        end
        fn apply(f, k, a)
          k(a)
          print(f(10), a, [10] |> f)
        end
        apply(fn(x) x * 5 end, other, [0])
        apply(0, 0, [0])
    """) == ["50 [2] [50]", "11 [1] [11]"]
    assert "the program changes 'T'" in run.error("""
        let T = [1.0]
        fn f(a)
        end
        fn apply(f)
          f(T)
        end
        apply(fn(a) push(a, 2.0) end)
        print([0] |> map(fn(x) len(T) end))
    """)


def test_info_says_whether_there_is_f16(run, reference, monkeypatch):
    text = 'print(map_get(gpu_info(), "shader_float16_support") == 1)'
    has = run(text)
    monkeypatch.setattr(reference._backend, "features", reference.features - {"f16"})
    assert (has, run(text)) == (run("print(1 == 1)"), run("print(0 == 1)"))


def test_a_buffer_that_is_a_struct_is_refused(run, tmp_path):
    variable = "struct Q { n: f32 } @group(0) @binding(0) var<storage, read_write> q: Q;"
    (tmp_path / "q.wgsl").write_text(variable + "@compute @workgroup_size(1) fn main() { q.n = 1; }")
    assert "'q' of main: it is the struct Q" in run.error('gpu_launch("q.wgsl", 1, [1.0])')


def test_a_program_launches_a_kernel_on_narrow_types(run):
    text = """
        kernel fn bump(mut x: [u8], mut seen: [bool], step: u8)
          x[global_id().x] += step
          seen[global_id().x] = !seen[global_id().x]
        end
        let mut x = [1, 255]
        let mut seen = [1, 0]
        bump(x, seen, u8(250) + 8)
        print("{x} {seen}")
    """
    assert run(text) == ["[3, 1] [0, 1]"]


@pytest.mark.parametrize("ending", ["", "print(x[0])"])
def test_a_kernel_s_failed_assertion_ends_the_program(run, ending):
    text = f"kernel(1) fn k(mut x: [f32])\nassert(x[0] > 1)\nx[0] = 0\nend\nlet x = gpu_fill(1, 1)\nk(x)\n{ending}"
    assert "main.flow:2: assertion 'x[0] > 1' failed" in run.error(text)
