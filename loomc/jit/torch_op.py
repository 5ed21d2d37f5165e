"""`loomc.torch_op`: a kernel as a PyTorch operator, with its gradient."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np

from loomc.frontends.python.surface import Const
from loomc.jit import devices, dlpack_tensors
from loomc.jit.arrays import Device
from loomc.jit.function import Function
from loomc.jit.kernel import Kernel
from loomc.jit.layouts import SCALARS, as_dtype, kind_of
from loomc.jit.tape import Tape
from loomc.runtime.grids import Grid
from loomc.support.diagnostics import suggest

_SCHEMA_TYPES = {"f": "float", "i": "SymInt", "u": "SymInt", "b": "bool"}
_numbers = itertools.count()


def torch_op(
    kernel: Kernel | Function,
    /,
    outputs: Mapping[str, Callable[..., Any]],
    *,
    groups: Callable[..., Grid] | None = None,
    threads: Callable[..., Grid] | None = None,
    name: str | None = None,
    device: Device | str | None = None,
    **fixed: Any,
) -> Callable[..., Any]:
    """Return a PyTorch operator that takes the kernel's other arguments in order, and returns its `outputs`.

    Each of `outputs`, and `groups` or `threads`, is a function of the operator's arguments. One for an output returns a
    tensor of its shape and dtype, and the output itself starts as zeros. `fixed` has the values of the parameters that
    the operator does not take, such as those that are Const. Tensors on the CPU are copied to `device`.
    """
    if not isinstance(kernel, (Kernel, Function)):
        raise TypeError(f"torch_op takes a module's kernel or a @loomc.jit function, not {type(kernel).__name__}")
    grids = {key: each for key, each in (("groups", groups), ("threads", threads)) if each is not None}
    if len(grids) != 1 or not outputs or not all(map(callable, (*grids.values(), *outputs.values()))):
        raise TypeError("torch_op needs a function for each of its outputs, and one for either groups= or threads=")
    types = _schema_types(kernel)
    for each in (*outputs, *fixed):
        if each not in types:
            hint = suggest(each, types) or f"it takes {', '.join(types)}"
            raise TypeError(f"{kernel._name} has no parameter '{each}'; {hint}")
        if each in outputs and types[each] != "Tensor":
            raise TypeError(f"'{each}' of {kernel._name} is no array, so it cannot be an output")
    taken = {each: held for each, held in types.items() if each not in outputs and each not in fixed}
    for each in [each for each, held in taken.items() if not held]:
        if not isinstance(kernel, Function) or kernel._signature.parameters[each].default is kernel._signature.empty:
            raise TypeError(f"an operator takes tensors and numbers, so give torch_op a value for '{each}'")
        del taken[each]
    if "Tensor" not in taken.values():
        raise TypeError("an operator needs a tensor among its arguments, to say where its outputs lie")
    name = name or f"loomc::{re.sub(r'[^A-Za-z0-9_]', '_', kernel._name)}_{next(_numbers)}"
    return _Operator(kernel, taken, dict(outputs), grids, fixed, device).register(name)


def _schema_types(kernel: Kernel | Function) -> dict[str, str]:
    """PyTorch's name for the type of each parameter, or "" if it has none."""
    if isinstance(kernel, Kernel):
        kinds = [each["layout"]["type"] for each in kernel._scalars]
        found = ["Tensor"] * kernel._count
        found += [_SCHEMA_TYPES[kind_of(SCALARS[each])] if each in SCALARS else "" for each in kinds]
        return dict(zip(kernel.parameters, found, strict=False))
    layout, types = kernel._layout, {}
    for at, (param, annotation) in enumerate(zip(layout.params, layout.annotations, strict=True)):
        types[param.arg] = "Tensor" * (at in layout.arrays)
        if at not in layout.arrays and annotation is not Const:
            with suppress(TypeError):
                types[param.arg] = _SCHEMA_TYPES.get(kind_of(as_dtype(annotation)), "")
    return types


class _Operator:
    def __init__(
        self,
        kernel: Kernel | Function,
        taken: dict[str, str],
        outputs: dict[str, Callable[..., Any]],
        grids: Mapping[str, Callable[..., Grid]],
        fixed: dict[str, Any],
        device: Device | str | None,
    ) -> None:
        self._torch = import_module("torch")
        self._kernel, self._taken, self._outputs, self._grids = kernel, taken, outputs, grids
        self._fixed, self._device = fixed, device

    def register(self, name: str) -> Callable[..., Any]:
        """The gradient is an operator too, so that `torch.compile` sees into neither."""
        torch, count, tensors = self._torch, len(self._outputs), [x == "Tensor" for x in self._taken.values()]
        params = ", ".join(f"{held} a{at}" for at, held in enumerate(self._taken.values()))
        results = "Tensor" if count == 1 else f"({', '.join(['Tensor'] * count)})"
        forward = torch.library.custom_op(name, self._forward, mutates_args=(), schema=f"({params}) -> {results}")
        forward.register_fake(lambda *args: _one_or_all(self._zeros(args)))
        schema = f"(Tensor[] seeds, int[] wanted, {params}) -> Tensor[]"
        backward = torch.library.custom_op(f"{name}_backward", self._backward, mutates_args=(), schema=schema)
        backward.register_fake(lambda seeds, wanted, *args: [args[at].new_empty(args[at].shape) for at in wanted])

        def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
            ctx.save_for_backward(*itertools.compress(inputs, tensors))
            ctx.numbers = [None if is_tensor else each for each, is_tensor in zip(inputs, tensors, strict=True)]

        def differentiate(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
            saved = iter(ctx.saved_tensors)
            args = [next(saved) if is_tensor else each for each, is_tensor in zip(ctx.numbers, tensors, strict=True)]
            wanted = [at for at, is_needed in enumerate(ctx.needs_input_grad) if is_needed]
            floats = [each for each in seeds if each is not None and (each.is_floating_point() or each.is_complex())]
            found = dict(zip(wanted, backward(floats, wanted, *args), strict=True))
            return tuple([found.get(at) for at in range(len(args))])

        forward.register_autograd(differentiate, setup_context=save)
        operator: Callable[..., Any] = forward
        return operator

    def _zeros(self, args: Sequence[Any]) -> list[Any]:
        models = {name: like(*args) for name, like in self._outputs.items()}
        if odd := [name for name, each in models.items() if not isinstance(each, self._torch.Tensor)]:
            raise TypeError(f"the function for the output '{odd[0]}' must return a tensor, such as x.new_empty(n)")
        return [each.new_zeros(each.shape) for each in models.values()]

    def _launch(self, args: Sequence[Any], arrays: Sequence[Any], device: Device) -> None:
        """`arrays` has what to pass for each argument and then for each output."""
        named = dict(zip((*self._taken, *self._outputs), arrays, strict=True)) | self._fixed
        grid: dict[str, Any] = {key: function(*args) for key, function in self._grids.items()}
        kernel = self._kernel
        if isinstance(kernel, Function):
            kernel = kernel._resolve(kernel._bind(kernel._signature, (), named))[0]
        for each in kernel._buffers:
            if each.binding.written and each.name not in self._outputs:
                raise TypeError(f"{kernel.name} writes '{each.name}', so that must be among the operator's outputs")
        self._kernel(**named, **grid, device=device)

    def _device_for(self, args: Sequence[Any]) -> Device:
        places = {each.device for each in args if isinstance(each, self._torch.Tensor)}
        if len(places) > 1:
            raise ValueError(f"the tensors must be on one device, not on {' and '.join(sorted(map(str, places)))}")
        (place,) = places
        return devices.device(f"cuda:{place.index}" if place.type == "cuda" else self._device)

    def _plain(self, values: Sequence[Any]) -> list[Any]:
        is_tensor = self._torch.is_tensor
        return [x.detach().resolve_conj().resolve_neg().contiguous() if is_tensor(x) else x for x in values]

    def _forward(self, *args: Any) -> Any:
        # PyTorch would give the outputs no tangent, which stands for zeros. It has no public test for this.
        if getattr(self._torch.autograd.forward_ad, "_current_level", -1) >= 0:
            raise NotImplementedError(f"{self._kernel._name} has no forward-mode derivative: use its backward pass")
        results, names = self._zeros(args), [*self._taken, *self._outputs]
        with dlpack_tensors.borrowed(self._kernel._name, names, self._plain([*args, *results])) as arrays:
            self._launch(args, arrays, self._device_for(args))
        return _one_or_all(results)

    def _backward(self, seeds: Sequence[Any], wanted: Sequence[int], *args: Any) -> list[Any]:
        """An operator can keep no tape from its forward call, so the kernel runs again."""
        torch, device, given = self._torch, self._device_for(args), [*args, *self._zeros(args), *seeds]
        names, count = [*self._taken, *self._outputs, *["seed"] * len(seeds)], len(args) + len(self._outputs)
        with dlpack_tensors.borrowed(self._kernel._name, names, self._plain(given)) as views:
            # An input on the GPU can stay where it is, but a tape writes only the device's own arrays.
            arrays = [device.array(each) if isinstance(each, np.ndarray) else each for each in views[: len(args)]]
            arrays += map(device.array, views[len(args) :])
            floats = [each for each in arrays[len(args) : count] if kind_of(each.dtype) in "fc"]
            with Tape() as tape:
                self._launch(args, arrays[:count], device)
            tape.backward(floats, arrays[count:], inputs=[arrays[at] for at in wanted])
            gradients = [tape.grad(arrays[at]) for at in wanted]
        shared = (torch.from_dlpack(x) if args[wanted[0]].is_cuda else torch.from_numpy(x.numpy()) for x in gradients)
        return [each.to(args[at].dtype) for each, at in zip(shared, wanted, strict=True)]


def _one_or_all(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)
