"""Array operations and views under a tape, against differences of the same code in NumPy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import loomc
from loomc import Array, f32, f64
from tests.gradients.support import by_differences, uniform


def expressions(xp, a, b):
    c = xp.logaddexp(a, a.T.T) * b - abs(a) ** 3
    return (xp.where(c > 0, c, xp.hypot(c, b)).max(axis=0) / a.std()).sum()


def writes(xp, a, b):
    u, earlier = a.copy(), a[0] * b
    u[1:, 1:-1] += u[:-1, ::-1][:, 2:] * b[::2][:2]
    u[np.array([0, 0, 2]), np.array([1, 1, 3])] = earlier[:3]
    u[u < -0.5] = 0.25
    return xp.concat([u.T[1], u[u > 0.3], earlier[np.array([3, 3, 0])]]).prod()


def library(xp, a, b):
    return xp.cumulative_sum(a @ b) * xp.sort(b)[1:]


@pytest.mark.parametrize("function", [expressions, writes, pytest.param(library, marks=pytest.mark.heavy)])
def test_they_match_numpy(function, reference):
    given = uniform(3, 4, dtype=np.float64), uniform(4, dtype=np.float64)
    held = [*map(reference.array, given)]
    with loomc.Tape() as tape:
        result = function(loomc.array_api, *held)
    tape.backward(result, seed := np.arange(1.0, result.size + 1).reshape(result.shape))
    expected = by_differences(lambda *args: function(np, *args), given, seed)
    for ours, theirs in zip(held, expected, strict=True):
        assert theirs.any()
        np.testing.assert_allclose(tape.grad(ours).numpy(), theirs, rtol=1e-5, atol=1e-10)


def test_kernels_take_views_and_views_have_gradients(reference):
    @loomc.jit
    def squares(x: Array[f64], y: Array[f64]):
        y[loomc.global_id().x] = x[loomc.global_id().x] ** 2

    source = "kernel fn doubled(mut x: [f64])\nx[global_id().x] *= 2\nend"
    u = reference.array(np.arange(6.0).reshape(2, 3))
    with loomc.Tape() as tape:
        squares(u[0, ::-1], u[1], threads=3)
        loomc.compile(source, "flow")["doubled"](u[:, 0], threads=2)
    tape.backward([u[1, :2], u[:, 0]], [[1, 10], [100, 1000]])
    assert tape.grad(u).numpy().tolist() == [[200, 20, 1001 * 2 * 4], [0, 0, 0]]
    assert tape.grad(u[0, ::-2]).numpy().tolist() == [8008, 200]


def test_an_expression_belongs_where_it_was_written(reference):
    x = reference.array([3], f32)
    before = x * x
    with loomc.Tape() as tape:
        inside = x * before
        with tape.paused():
            frozen = inside + x
        result = inside * frozen
    x += 1
    tape.backward(result, inputs=[inside], keep=True)
    assert float(tape.grad(inside)) == 30
    tape.backward(result)
    assert [float(tape.grad(each)) for each in (x, before, frozen)] == [9 * 30, 3 * 30, 27]


def test_an_expression_belongs_to_the_thread_that_wrote_it(reference):
    x = reference.array([3], f32)
    with loomc.Tape() as tape, ThreadPoolExecutor(1) as other:
        ours = x * x
        other.submit(reference.synchronize).result()
        theirs = other.submit(lambda: x * x).result()
        result = ours * theirs
    tape.backward(result)
    assert float(tape.grad(x)) == 2 * 3 * 9


def test_an_intermediate_result_has_a_gradient_if_it_is_named(reference):
    x = reference.array([3], f32)
    with loomc.Tape() as tape:
        square = (x * x).copy()
        fused = square * x
        changed = fused.copy()
        changed *= x
        assert f"{square} {fused:.0f}" == "[9.] 27"
    with pytest.raises(ValueError, match="used it and then changed it"):
        tape.backward(changed, inputs=[changed])
    with pytest.raises(ValueError, match="it was fused into a later operation"):
        tape.backward(changed, inputs=[fused])
    tape.backward(changed, 2, inputs=[x, square])
    assert [float(tape.grad(each)) for each in (x, square)] == [2 * 4 * 27, 2 * 9]


def test_operations_take_a_scalar_and_outputs_may_be_broadcast(reference):
    x = reference.array([3], f32)
    with loomc.Tape() as tape:
        rate = tape.scalar(2)
        result = loomc.array_api.broadcast_to(rate * x, (2,))
    tape.backward(result, [1, 10])
    assert (result.dtype, result.tolist(), tape.grad(rate), float(tape.grad(x))) == (np.float32, [6, 6], 33, 22)


def test_a_remainder_of_zero_and_a_complex_view_pass_their_gradients_on(reference):
    x, z = reference.array([-4, 0], f32), reference.array([1, 2j], np.complex64)
    with loomc.Tape() as tape:
        results = [x % 2, z[::-1].copy()]
    tape.backward(results, [[1, 10], [3, 4j]])
    assert [tape.grad(each).tolist() for each in (x, z)] == [[1, 10], [4j, 3]]


def test_random_numbers_are_drawn_again_and_nothing_is_printed_again(device, capsys):
    @loomc.jit
    def noisy(x: Array[f32], y: Array[f32]):
        i = loomc.global_id().x
        assert x[i] > 0
        print("once")
        y[i] = x[i] * loomc.random_normal(1, i) + x[i] * loomc.random_uniform(2, i)

    x, y = device.array([1], f32), device.empty(1)
    with loomc.Tape() as tape:
        noisy(x, y, threads=1)
    tape.backward(y)
    np.testing.assert_allclose(tape.grad(x).numpy(), y.numpy(), rtol=1e-6)
    assert capsys.readouterr().out == "once\n"
