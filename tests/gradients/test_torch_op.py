"""Kernels as PyTorch's operators, against its own autograd."""

import math

import pytest

import loomc
from loomc import Array, Const, f64, i32
from tests.conftest import CUDA


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="it is a large download")


@loomc.jit(workgroup=8)
def layer(x: Array[f64, 2], w: Array[f64], y: Array[f64], signs: Array[i32], gain: f64, power: Const):
    i, total = loomc.global_id().x, 0.0
    for k in range(len(w)):
        total = math.tanh(total + gain * x[i, k] * w[k] ** power)
    y[i], signs[i] = total, 1 if total > 0 else -1


def in_torch(x, w, gain):
    total = x.new_zeros(len(x))
    for k in range(len(w)):
        total = (total + gain * x[:, k] * w[k] ** 2).tanh()
    return total


def operator(torch):
    outputs = {"y": lambda x, *_: x[:, 0], "signs": lambda x, *_: x[:, 0].to(torch.int32)}
    return loomc.torch_op(layer, outputs, threads=lambda x, *_: len(x), power=2)


def inputs(torch, place):
    generator = torch.Generator().manual_seed(0)
    made = (torch.randn(shape, generator=generator, dtype=torch.float64).to(place) for shape in ((3, 11), 3))
    return [each.requires_grad_() for each in made]


@pytest.mark.parametrize("place", ["cpu", *CUDA])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_gradients_match_autograd(is_compiled, place, torch):
    op, (x, w) = operator(torch), inputs(torch, place)

    def loss(x, w):
        y, signs = op(x.T, w, 0.7)
        return (y * signs).square().sum()

    ours = (torch.compile(loss, backend="aot_eager", fullgraph=True) if is_compiled else loss)(x, w)
    theirs = in_torch(x.T, w, 0.7).square().sum()
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, [x, w]), torch.autograd.grad(theirs, [x, w]))


def test_forward_mode_is_refused(torch):
    (x, w), forward = inputs(torch, "cpu"), torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        operator(torch)(x.T.detach(), forward.make_dual(w.detach(), w.detach()), 0.7)


def test_pytorchs_own_checks_pass(torch):
    x, w = inputs(torch, "cpu")
    assert set(torch.library.opcheck(operator(torch), (x.T.detach(), w, 0.7)).values()) == {"SUCCESS"}


def test_a_second_derivative_is_refused(torch):
    x, w = inputs(torch, "cpu")
    (first,) = torch.autograd.grad(operator(torch)(x.T, w, 0.7)[0].sum(), w, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        first.sum().backward()


def test_a_kernel_writes_only_the_outputs(torch):
    op = loomc.torch_op(layer, {"y": lambda x, *_: x[:, 0]}, threads=lambda x, *_: len(x), power=2)
    x, w = inputs(torch, "cpu")
    with pytest.raises(TypeError, match="writes 'signs', so that must be among the operator's outputs"):
        op(x.T, w, torch.zeros(11, dtype=torch.int32), 0.7)


def test_mistakes_are_found_without_pytorch():
    for arguments, message in (
        ({"outputs": {"y": len}}, "either groups= or threads="),
        ({"outputs": {"sign": len}, "threads": len}, "no parameter 'sign'; did you mean 'signs'"),
        ({"outputs": {"gain": len}, "threads": len}, "'gain' of layer is no array"),
        ({"outputs": {"y": len}, "threads": len}, "give torch_op a value for 'power'"),
    ):
        with pytest.raises(TypeError, match=message):
            loomc.torch_op(layer, **arguments)
