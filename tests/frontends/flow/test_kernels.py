"""`kernel fn` and pipelines, against NumPy."""

import textwrap

import numpy as np
import pytest

import loomc

RNG = np.random.default_rng(7)


def flow(text, **options):
    return loomc.compile(textwrap.dedent(text), lang="flow", **options)


def one(device, body, dtype="u32", inputs=(0, 1, 2, 3), size=1, before="", **options):
    """What one invocation leaves in `out`. `n` holds the u32 inputs."""
    source = f"{textwrap.dedent(before)}\nkernel(1) fn k(n: [u32], mut out: [{dtype}])\n{textwrap.dedent(body)}\nend"
    out = np.zeros(size, f"{dtype[0]}{int(dtype[1:]) // 8}")
    flow(source, **options)["k"](np.array(inputs, np.uint32), out, groups=1, device=device)
    return out.tolist() if size > 1 else out[0]


def test_interface_follows_the_parameters():
    module = flow("kernel(16, 4) fn k(a: f32, x: [f32], b: f64, mut y: [u32], on: bool)\nend")
    (entry,) = module.reflection["entry_points"]
    assert (entry["name"], entry["workgroup_size"]) == ("k", [16, 4, 1])
    assert [(each["name"], each["group"], each["binding"], each["access"]) for each in entry["bindings"]] == [
        ("x", 0, 0, "read"),
        ("y", 0, 1, "read_write"),
    ]
    members = entry["immediates"]["layout"]["members"]
    assert [(each["name"], each["offset"]) for each in members] == [("a", 0), ("b", 8), ("on", 16)]
    assert flow("kernel fn k()\nend")["k"].workgroup_size == (256, 1, 1)


def test_kernel_is_a_keyword_only_before_fn(device):
    before = "let kernel = 3\nlet shared = 4\nlet stream = 5\nlet range = 6"
    assert one(device, "out[0] = kernel * shared * stream + range", before=before) == 66


@pytest.mark.parametrize("opt", [0, 2])
def test_tiled_matmul(device, opt):
    module = flow(
        """
        let TILE = 4
        kernel(TILE, TILE) fn matmul(a: [f32], b: [f32], mut c: [f32], n: u32)
          shared ta: [[f32; TILE]; TILE]
          shared tb: [[f32; TILE]; TILE]
          let g = global_id()
          let l = local_id()
          let mut total = 0.0
          for start in range(0, n, TILE)
            ta[l.y][l.x] = a[g.y * n + start + l.x]
            tb[l.y][l.x] = b[(start + l.y) * n + g.x]
            barrier()
            for k in range(TILE)
              total += ta[l.y][k] * tb[k][l.x]
            end
            barrier()
          end
          c[g.y * n + g.x] = total
        end
        """,
        defines={"TILE": 8},
        opt=opt,
    )
    a, b = RNG.standard_normal((2, 24, 24), np.float32)
    c = np.empty_like(a)
    assert module["matmul"].workgroup_size == (8, 8, 1)
    module["matmul"](a, b, c, 24, threads=(24, 24), device=device)
    np.testing.assert_allclose(c, a.astype(float) @ b, atol=1e-4)


def test_literals_and_constants_keep_f64_precision(device):
    before = """
        let THIRD = 1.0 / 3.0
        let TERMS = [0.1, 0.7]
        fn pi()
          return 3.141592653589793
        end
        fn times(x, k)
          return x * k
        end
    """
    body = """
        let x = f64(n[1])
        let mut total = 0.1
        total = total + x
        out[0] = x * THIRD
        out[1] = times(x, 0.1)
        out[2] = x * pi()
        out[3] = total
        out[4] = x * TERMS[n[1]]
    """
    assert one(device, body, "f64", size=5, before=before) == [1 / 3, 0.1, np.pi, 1.1, 0.7]


@pytest.mark.parametrize(("defines", "dtype"), [({}, np.float32), ({"Real": "f64"}, np.float64)])
def test_a_constant_may_name_a_type(device, defines, dtype):
    out = np.zeros(1, dtype)
    module = flow("let Real = f32\nkernel(1) fn k(mut y: [Real], n: u32)\n y[0] = Real(n) / 3\nend", defines=defines)
    module["k"](out, 1, groups=1, device=device)
    assert out[0] == pytest.approx(1 / 3, rel=4 * float(np.finfo(dtype).eps))


def test_plain_counters_take_the_type_that_they_meet(device):
    before = "fn after(k)\n return k + 1\nend\nfn offset(base, k)\n return base + k\nend"
    body = """
        let mut i = 0
        while i < len(n)
          out[0] += n[i] * i
          i = i + 1
        end
        for k in range(0, 3)
          out[1] += n[3] + after(k)
          out[2] += offset(n[2], k)
          out[3] |= 1 << k * 15 + n[1]
        end
        out[4] = n[3] & ~1
        out[5] = n[1] + (if n[0] == 0 then 7 else 9)
    """
    assert one(device, body, size=6, before=before) == [14, 15, 9, 2 + 2**16 + 2**31, 2, 8]


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ("n[3]", range(3)),
        ("n[1], 9, n[3]", range(1, 9, 3)),
        ("n[3] + 4, 0, -2", range(7, 0, -2)),
        ("n[3], 0, -1", range(3, 0, -1)),
        ("n[3] - 1, -1, -1", range(2, -1, -1)),
        ("8, 1, -i32(n[3])", range(8, 1, -3)),
        ("0.0, 4.0", range(4)),
        ("1.0, n[3]", range(1, 3)),
        ("n[3], n[1]", range(0)),
    ],
)
def test_ranges_count_as_python_does(device, bounds, expected):
    body = f"for i in range({bounds})\n out[0] = out[0] * 10 + u32(i) + 1\nend"
    assert one(device, body) == int("0" + "".join(str(i + 1) for i in expected))


def test_a_function_has_one_scope(device):
    body = """
        if n[1] == 1
          let t = 5
        else
          let t = 6
        end
        out[0] = t + n[0]
        let x = n[1]
        for i in range(3)
          let x = x * 2
        end
        out[1] = x
        out[2] = u32(i)
        let y = 1.5
        let y = u32(y * 2)
        out[3] = y
    """
    assert one(device, body, size=4) == [5, 8, 2, 3]


def test_arrays_pass_and_bind_by_reference(device):
    before = """
        fn fill(array, value)
          for i in range(len(array))
            array[i] = value + u32(i)
          end
        end
        fn total(array)
          let mut sum = 0
          for x in array
            if x == 2
              continue
            end
            sum += x
          end
          return sum
        end
    """
    body = """
        let mut a: [u32; 4]
        fill(a, 10)
        let b = a
        let mut c = clone(a)
        b[n[1]] = 100
        c[0] = 0
        fill(out, 0)
        out[0] = total(a)
        out[1] = total(c)
        out[2] = total(n)
    """
    assert one(device, body, size=4, before=before) == [135, 36, 4, 3]


def test_vectors_matrices_and_structs(device):
    module = flow(
        """
        struct Body(position: vec3<f32>, mass)
        kernel fn k(bodies: [Body], mut out: [vec4f], shift: vec3f)
          let i = global_id().x
          if i >= len(out)
            return
          end
          let body = bodies[i]
          let turn = mat2x2(0, 1, -1, 0)
          let mut p = clamp(body.position + shift, -1, 1)
          p.xy = turn * p.xy
          out[i] = vec4(cross(p, shift), length(p) * body.mass)
        end
        """
    )
    bodies = np.zeros(10, [("position", "f4", 3), ("mass", "f4")])
    bodies["position"], bodies["mass"] = RNG.standard_normal((10, 3)), RNG.random(10)
    out, shift = np.empty((10, 4), np.float32), [0.5, 0.25, -1]
    module["k"](bodies, out, shift, threads=10, device=device)
    p = np.clip(bodies["position"] + shift, -1, 1)
    p = np.stack([-p[:, 1], p[:, 0], p[:, 2]], 1)
    expected = np.c_[np.cross(p, shift), np.linalg.norm(p, axis=1) * bodies["mass"]]
    np.testing.assert_allclose(out, expected, atol=1e-5)


def test_bit_operations(device):
    body = """
        let x = n[0]
        out[0] = popcount(x)
        out[1] = rotate_left(x, 8)
        out[2] = morton_encode(vec2(n[1], n[2]))
        out[3] = float_to_bits(f32(n[1]))
        out[4] = x >> 4 & 0xF ^ 1 | 256
        out[5] = u32(bitcast(x, i32) < 0)
        out[6] = count_leading_zeros(n[1])
    """
    x = 0x9ABCDEF1
    expected = [x.bit_count(), 0xBCDEF19A, 0b100111, 0x40400000, x >> 4 & 0xF ^ 1 | 256, 1, 30]
    assert one(device, body, inputs=(x, 3, 5), size=7) == expected


def test_ordinary_functions_mean_what_they_do_on_the_host(device):
    before = """
        fn pick(table, x)
          let mut i = 0.0
          while table[i] < x && !(i >= 2.0)
            i = i + 1.0
          end
          if i
            return i + (x > 2.0) + pow(0.0 - x, 3.0)
          end
          return 0.0
        end
        fn squares(count)
          let mut found = []
          for i in range(0.0, count)
            push(found, i * i)
          end
          return found
        end
        let TABLE = squares(3.0)
        let ON_HOST = pick(TABLE, 3.0)
    """
    assert one(device, "out[0] = pick(TABLE, f32(n[3]))\nout[1] = ON_HOST", "f32", size=2, before=before) == [-24, -24]


def test_atomics_and_subgroups(device):
    module = flow(
        """
        kernel(64) fn k(x: [i32], mut out: [i32])
          shared lowest: i32
          let value = x[global_id().x]
          let sum = subgroup_add(value)
          if subgroup_elect()
            atomic_add(out[0], sum)
          end
          atomic_min(lowest, value)
          let least = workgroup_uniform_load(lowest)
          if local_index() == 0
            out[1 + workgroup_id().x] = least
          end
        end
        """
    )
    x, out = RNG.integers(-100, 100, 128, np.int32), np.zeros(3, np.int32)
    module["k"](x, out, groups=2, device=device)
    assert out.tolist() == [x.sum(), x[:64].min(), x[64:].min()]


def test_host_code_beside_a_kernel_does_not_run(capsys):
    module = flow('kernel fn k()\nend\nprint("hello")\nlet vm = loom_boot(1, 1, 1)')
    assert list(module) == ["k"]
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("stages", "expected"),
    [
        ("scale(2) |> clamp(0, 1)", lambda x: np.clip(2 * x, 0, 1)),
        ("negate() |> exp |> add(1.0) |> pow(-1.0)", lambda x: 1 / (1 + np.exp(-x))),
        ("subtract(1) |> pow(3) |> divide(4) |> max(-2)", lambda x: np.maximum((x - 1) ** 3 / 4, -2)),
        ("abs |> sqrt |> mod(0.5) |> offset(K)", lambda x: np.sqrt(abs(x)) % 0.5 + 3),
        ("map(fn(v) if v > 0 then v * K else 0 end)", lambda x: np.maximum(x, 0) * 3),
        ("twice(K) |> lib.cube\n  |> map(cube)", lambda x: (6 * x) ** 9),
        ("map(fn(v) v > 0 end)", lambda x: x > 0),
    ],
)
def test_pipelines(device, stages, expected):
    module = flow(
        f"let K = 3\nfn cube(x)\n return x * x * x\nend\nfn twice(k): scale(2 * k)\nfn p: {stages}", entry="p"
    )
    x = RNG.standard_normal(300, np.float32)
    out = np.empty_like(x)
    module["p"](x, out, threads=300, device=device)
    np.testing.assert_allclose(out, expected(x.astype(float)), rtol=1e-4, atol=1e-5)


def test_a_stream_takes_what_depends_on_its_data_as_scalars(device):
    module = flow(
        """
        stream data = tap("samples.csv")
        let low = min(data)
        let range = max(data) - low
        let gain = 10
        stream scaled = data |> subtract(low) |> divide(range) |> scale(gain)
        emit(scaled, "scaled.csv")
        """
    )
    assert module["scaled"].parameters == ("input", "output", "low", "range")
    out = np.zeros(3, np.float32)
    module["scaled"](np.float32([2, 4, 6]), out, low=2, range=4, threads=3, device=device)
    assert out.tolist() == [0, 5, 10]


def test_a_counter_that_goes_below_zero_stays_signed_beside_a_length(device):
    body = """
    let mut k = 2
    while k >= -1
      if k < len(n)
        out[k + 1] = f32(k - 1)
      end
      k -= 1
    end
    """
    assert one(device, body, "f32", size=4) == [-2, -1, 0, 1]


def test_a_sum_of_f16s_that_starts_as_a_literal_does_not_stall(reference):
    source = "kernel(1) fn k(mut x: [f16])\n let mut total = 0.0\n for v in x\n total += v\n end\n x[0] = total\nend"
    x = np.ones(3000, np.float16)
    loomc.compile(source, lang="flow")["k"](x, groups=1, device=reference)
    assert x[0] == 3000
