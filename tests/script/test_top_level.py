"""A builtin has one value at the top level of a .flow program, whichever way it is computed."""

import numpy as np
import pytest

import loomc

ROUNDED = {0.5: 1, 1.5: 2, 2.5: 3, -0.5: -1, -2.5: -3, 0.49999997: 0, -0.25: -0.0, 8388609.0: 8388609}


def shown(values):
    return f"[{', '.join(f'{each:.0f}' for each in values)}]"


def test_round_takes_a_tie_away_from_zero(run, device):
    lines = run(
        f"""
        fn rounded(x)
          return round(x)
        end
        fn whole: round
        let xs = {list(ROUNDED)}
        print(map_each(xs, rounded))
        print(gpu_round(xs))
        print(xs |> round)
        print(xs |> whole)
        print(xs |> rounded)
        print(xs |> map(fn(x) round(x) end))
        """,
        device.kind,
    )
    assert lines == [shown(ROUNDED.values())] * 6


def test_a_kernel_fn_keeps_its_own_round_beside_a_pipeline(device):
    module = loomc.compile(
        """
        fn rounded(x)
          return round(x)
        end
        let R = round(2.5)
        fn top: rounded
        kernel fn own(x: [f32], mut y: [f32])
          y[0] = rounded(x[0])
          y[1] = R
        end
        """,
        lang="flow",
    )
    x, top, own = np.float32([2.5, 4.5]), np.zeros(2, np.float32), np.zeros(2, np.float32)
    module["top"](x, top, groups=1, device=device)
    module["own"](x, own, groups=1, device=device)
    assert (top.tolist(), own.tolist()) == ([3, 5], [2, 3])


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("round(-2.5)", "-3"),
        ("floor(7) / 2", "3"),
        ("1 / pow(2, 2)", "0.25"),
        ("(pow(2, 3) / 2 + 1) / 2", "2.5"),
        ("sign(-3) / 2", "-0.5"),
        ("ceil(-0.5)", "-0"),
        ("lerp(2.0, 4.0, 0.25)", "2.5"),
    ],
)
def test_a_kernel_sees_the_value_that_the_program_prints(run, expression, expected):
    lines = run(f"""
        let N = {expression}
        kernel fn put(mut out: [f32])
          out[0] = N
        end
        let mut out = [9.0]
        gpu_launch(put, 1, out)
        print(N, out[0])
    """)
    assert lines == [f"{expected} {expected}"]


def test_powers_and_logarithms_are_accurate_on_every_path(run, device):
    lines = run(
        """
        let xs = [-1.37, 1.41, -0.0]
        print(map_each(xs, fn(x) pow(x, 63) end))
        print(xs |> pow(63))
        print(gpu_pow(xs, 63))
        print([1000, 0.01, 2] |> log10)
        """,
        device.kind,
    )
    found = [np.float32(line.strip("[]").split(", ")) for line in lines]
    for each in found[:3]:
        np.testing.assert_array_max_ulp(each, np.float32(np.float32([-1.37, 1.41, -0.0]).astype(float) ** 63), 4)
    assert found[3].tolist() == np.float32([3, -2, np.log10(2)]).tolist()
