"""`loomc.Tape`: records launches, and runs them backwards for their gradients."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from threading import get_ident
from typing import Any, Self, overload
from weakref import WeakKeyDictionary

import numpy as np

from loomc.jit import kernel, pending
from loomc.jit.adjoints import Floats, floats_among
from loomc.jit.arrays import DeviceArray, Values
from loomc.jit.backward import Backward, gradient_dtype
from loomc.jit.journal import Journal, Launch
from loomc.jit.scalars import TapeScalar
from loomc.runtime import watchers
from loomc.runtime.device import Buffer

_INTERMEDIATE = "the tape wrote it before it read it: name it among the inputs of backward"


class Tape:
    """Records the launches, copies and array operations that this thread makes in a `with` block."""

    def __init__(self) -> None:
        self._journal: Journal | None = None
        self._is_used = False
        self._backward: Backward | None = None
        #: The buffers and scalars that the last `backward` has found the gradients of, and the others on the tape.
        self._found: set[Buffer | TapeScalar] = set()
        self._others: WeakKeyDictionary[Buffer | TapeScalar, str] = WeakKeyDictionary()

    def __enter__(self) -> Self:
        if self._is_used:
            raise RuntimeError("a tape records once: make a new one")
        if any(getattr(each(), "thread", None) == get_ident() for each in watchers.watchers.copy()):
            raise RuntimeError("another tape is already recording on this thread")
        _evaluate_pending()
        self._journal, self._is_used = Journal(), True
        watchers.watch(self._journal)
        kernel.forget_shortcuts()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        assert self._journal
        try:
            if not kind:
                _evaluate_pending()
                self._journal.thread = None
        finally:
            # A record with something missing is of no use.
            if self._journal.thread:
                self._release()

    @staticmethod
    def scalar(value: float) -> TapeScalar:
        """Return a stand-in for a float, for a kernel's scalar or uniform, or an array operation. `grad` takes it."""
        if not isinstance(value, Real):
            raise TypeError(f"a tape's scalar must be a real number, not {type(value).__name__}")
        return TapeScalar(float(value))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Record nothing in a `with` block. Whatever it computes or reads is a constant to the tape."""
        journal = self._journal
        if not journal or not journal.is_recording:
            yield
            return
        _evaluate_pending()
        journal.is_paused = True
        try:
            yield
        finally:
            try:
                _evaluate_pending()
            finally:
                journal.is_paused = False

    def backward(
        self,
        output: DeviceArray | Sequence[DeviceArray],
        seed: Values | Sequence[Values] | None = None,
        *,
        inputs: Sequence[DeviceArray | TapeScalar] | None = None,
        keep: bool = False,
    ) -> None:
        """Find the gradients of `output`, which has one element, or else of the sum of `output * seed`.

        Several outputs and their seeds come as lists. `inputs` limits the work to those arrays and scalars, which may
        be intermediate results. The tape then lets go of what it has saved, unless it is to `keep` that for more calls.
        """
        journal, self._backward = self._closed_journal(), None
        outputs = [output] if isinstance(output, DeviceArray) else _listed("the outputs", output)
        seeds: Any = [None] * len(outputs) if seed is None else [seed] if isinstance(output, DeviceArray) else seed
        if not isinstance(seeds, (list, tuple)) or len(seeds) != len(outputs):
            raise ValueError(f"{len(outputs)} outputs need a list of as many seeds")
        chosen = None if inputs is None else _listed("inputs", inputs)
        scalars = {x[3]: None for each in journal.entries if isinstance(each, Launch) for x in each.scalars}
        buffers, computed = {*journal.is_input, *journal.formats}, set[Buffer]()
        for what, each in (*(("an output", x) for x in outputs), *(("an input", x) for x in chosen or ())):
            if isinstance(each, TapeScalar) and what == "an input":
                if each not in scalars:
                    raise ValueError(f"{each} is an input, but no launch on the tape has taken it")
                continue
            floats = _floats_of(each, what)
            if each._buffer not in buffers:
                verb = "use" if what == "an input" else "compute"
                raise ValueError(f"{each!r} is {what}, but it is not on the tape: {verb} it within the with block")
            if what == "an input" and not journal.is_input.get(each._buffer, True):
                if obstacle := journal.obstacle(each._buffer):
                    raise ValueError(f"{each!r} cannot be an input, since {obstacle}")
                computed.add(each._buffer)
            journal.formats.setdefault(each._buffer, set()).add(floats)
        wanted: set[Buffer | TapeScalar]
        if chosen is None:
            wanted = {*scalars, *(each for each in buffers if journal.is_input.get(each, True))}
        else:
            wanted = {each if isinstance(each, TapeScalar) else each._buffer for each in chosen}
        given = [_seed_for(each, own) for each, own in zip(outputs, seeds, strict=True)]
        with watchers.unwatched():
            for device in journal.graphs:
                if not device.is_recording:
                    # An adjoint makes no checks, so it must not run after a launch that has failed one.
                    device.synchronize()
            for each in outputs:
                if _has_changed(journal, each):
                    problem = f"{each!r} is an output, but it has been written since the tape ended"
                    raise ValueError(f"{problem}: make the change within the with block, or after backward")
            backward = Backward(journal, wanted, [each._buffer for each in outputs])
            for each, values in zip(outputs, given, strict=True):
                is_whole = not (each._view or values._view)
                gradient = values._buffer if is_whole else backward.zeros_for(each._buffer)
                if not is_whole:
                    _place(values, _over(each, gradient))
                backward.seed(each._buffer, gradient, is_whole)
            backward.run({each for each in wanted if isinstance(each, Buffer)}, computed)
        reason = _INTERMEDIATE if chosen is None else "it was not among the inputs of backward"
        self._backward, self._found = backward, wanted
        known: set[Buffer | TapeScalar] = {*scalars, *buffers}
        self._others = WeakKeyDictionary(dict.fromkeys(known - wanted, reason))
        if not keep:
            self._release()

    @overload
    def grad(self, x: DeviceArray) -> DeviceArray: ...
    @overload
    def grad(self, x: TapeScalar) -> float: ...
    def grad(self, x: DeviceArray | TapeScalar) -> DeviceArray | float:
        """Return the gradient by what an array held when the tape first used it, or by a scalar."""
        if not self._backward:
            raise RuntimeError("a tape has gradients only after its backward")
        if not isinstance(x, TapeScalar):
            _floats_of(x, "the argument of grad")
        if (key := x if isinstance(x, TapeScalar) else x._buffer) not in self._found:
            reason = self._others.get(key, "it is not on the tape")
            raise ValueError(f"{x!r} has no gradient, since {reason}")
        if isinstance(x, DeviceArray):
            return _over(x, self._backward.gradient_as(x._buffer, _floats_of(x, "")))
        total = 0.0
        for buffer, offset, dtype in self._backward.shares.get(x, ()):
            buffer.device.read(buffer, share := np.empty(1, dtype), offset)
            total += float(share[0])
        return total

    def _closed_journal(self) -> Journal:
        journal = self._journal
        if not journal:
            done = "has let go of its record: pass keep=True to backward" if self._backward else "has recorded nothing"
            raise RuntimeError(f"this tape {done}")
        if any(getattr(each(), "thread", None) == get_ident() for each in watchers.watchers.copy()) or journal.thread:
            raise RuntimeError("backward cannot run under a tape, so call it after the with block")
        if not all(map(journal.is_in_step, journal.graphs)):
            raise RuntimeError("a tape and its backward must be recorded in the same graph, or neither of them")
        return journal

    def _release(self) -> None:
        watchers.unwatch(self._journal)
        self._journal = None


def _evaluate_pending() -> None:
    """An expression belongs to the tape if it was written there, whenever it would be evaluated."""
    for device in {device for _, device in pending.arrays.copy().values()}:
        pending.force_all(device)


def _has_changed(journal: Journal, output: DeviceArray) -> bool:
    buffer = output._buffer
    if buffer in journal.changed or buffer not in journal.left:
        return buffer in journal.changed
    # Bits are compared, since a NaN differs from itself.
    bits = np.dtype(np.uint16 if buffer.nbytes % 4 else np.uint32)
    now, then = (DeviceArray._whole(output.device, each, bits) for each in (buffer, journal.left[buffer].contents))
    return bool((now != then).any())


def _listed(what: str, given: Any) -> list[Any]:
    if not isinstance(given, (list, tuple)):
        raise TypeError(f"{what} of backward must be device arrays in a list, not {type(given).__name__}")
    return [*given]


def _floats_of(array: Any, what: str) -> Floats:
    if not isinstance(array, DeviceArray):
        advice = "Tape.scalar(value)" if isinstance(array, Real) else "device.array(values)"
        raise TypeError(f"{what} must be on the tape, and {type(array).__name__} cannot be: use {advice}")
    if not (found := floats_among(_scalars_in(array.dtype))):
        raise TypeError(f"{what} is an array of {array.dtype}, and only floats have a gradient")
    return found


def _scalars_in(dtype: np.dtype[Any]) -> Iterator[np.dtype[Any]]:
    if fields := dtype.base.fields:
        yield from (each for field in fields.values() for each in _scalars_in(field[0]))
    else:
        yield np.dtype(f"f{dtype.base.itemsize // 2}") if dtype.base.kind == "c" else dtype.base


def _over(array: DeviceArray, gradient: Buffer) -> DeviceArray:
    """The elements of a buffer's gradient that belong to an array."""
    return DeviceArray._whole(array.device, gradient, gradient_dtype(array.dtype))._viewed(array._placement)


def _place(seed: DeviceArray, target: DeviceArray) -> None:
    """An element that stands at several indices of a broadcast view gets the sum of their seeds."""
    if (view := target._placement).is_broadcast:
        axes = [axis for axis, stride in enumerate(view.strides) if not stride]
        seed = seed.sum(axes, keepdims=True)
        target = target._viewed(view._replace(shape=seed.shape))
    target.assign(seed)


def _seed_for(output: DeviceArray, seed: Any) -> DeviceArray:
    dtype, device = gradient_dtype(output.dtype), output.device
    if seed is None:
        if output.size != 1 or dtype.kind != "f":
            raise ValueError(f"an output of the shape {output.shape} and of {output.dtype} needs a seed that is alike")
        # Unlike a write, this can be recorded in a graph.
        return DeviceArray(device, output.shape, dtype, device._backend.constant(np.ones(1, dtype).tobytes()))
    is_ready = isinstance(seed, DeviceArray) and seed.device is device and seed.dtype == dtype
    made = seed if is_ready else device.array(seed, dtype)
    if not made.ndim:
        made = made._viewed(made._placement.broadcast(output.shape))
    if made.shape != output.shape:
        raise ValueError(f"an output of the shape {output.shape} cannot have a seed of the shape {made.shape}")
    return made
