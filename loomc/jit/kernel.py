"""A kernel that is called like a function."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from itertools import repeat
from typing import Any
from weakref import WeakSet

import numpy as np

from loomc.driver.artifacts import Artifact
from loomc.jit import devices, dlpack_tensors, graphs, layouts, pending, textures, view_arguments
from loomc.jit.adaptive import Route, Sites
from loomc.jit.arrays import ALIGNMENT, Device, DeviceArray
from loomc.jit.binder import Dispatchable, LoomCall
from loomc.jit.graphs import timing
from loomc.jit.harness import Dispatch
from loomc.jit.layouts import Mismatch
from loomc.jit.parameters import BufferParameter, HostCopy
from loomc.jit.scalars import plain
from loomc.jit.specialization import Candidate
from loomc.jit.variants import KernelVariant
from loomc.runtime import DeviceError
from loomc.runtime.device import Buffer, Cover, Pipeline, Shortcut, Signature, Triple
from loomc.runtime.device import Device as Backend
from loomc.runtime.devices.loop_probe import load_probed
from loomc.runtime.grids import Grid, folded, workgroups
from loomc.runtime.looms.binder import Need
from loomc.runtime.watchers import is_watched, notify, unwatched, watchers
from loomc.runtime.wrappers import ImplicitArgs
from loomc.support.diagnostics import plural, suggest
from loomc.support.textures import DESCRIPTORS

_CODES = {"f16": "e", "f32": "f", "f64": "d", "i32": "i", "u32": "I", "i64": "q", "u64": "Q"}
_CODES |= {"i8": "b", "u8": "B", "i16": "h", "u16": "H"}

_MOST_SHORTCUTS = 1024
_with_shortcuts: WeakSet[Kernel] = WeakSet()


def forget_shortcuts() -> None:
    """A launch by a shortcut tells no watcher, so there are none while there is a watcher."""
    while _with_shortcuts:
        kernel = _with_shortcuts.pop()
        kernel._shortcuts, kernel._remembered = {}, 0


class Kernel(Dispatchable):
    """A compiled kernel, which is launched by calling it. A `Module` holds its kernels by name.

    Its arguments are its buffers, textures and samplers in binding order, and then its scalars, by position or by name.
    """

    def __init__(self, name: str, artifact: Artifact, variant: KernelVariant | None) -> None:
        """`variant` is None for a .spv file that runs unchanged, and so cannot be compiled again."""
        reflection = textures.as_hosted(artifact.reflection["entry_points"][0])
        immediates = reflection["immediates"]
        self._name = name
        self._code = artifact.code
        self._variant = variant
        self._signature = Signature.reflected(reflection, artifact.reflection["features"])
        self._buffers = list(map(textures.parameter_for, reflection["bindings"], self._signature.bindings))
        has_handles = any(each.handle for each in self._buffers)
        self._textures = textures.TextureBinder(name, reflection["bindings"]) if has_handles else None
        members: list[dict[str, Any]] = []
        if immediates:
            members = immediates["layout"].get("members") or [{"offset": 0, **immediates}]
        self._scalars = members
        self._whole = immediates["name"] if immediates and "members" in immediates["layout"] else None
        self._names = [each.name for each in self._buffers if each.name != DESCRIPTORS]
        self._names += [each["name"] for each in members]
        self._pack = _packer(members, self._signature.immediate_bytes)
        self._count, self._width = len(self._buffers), self._signature.workgroup_size[0]
        self._grid = partial(workgroups, name, self._signature.workgroup_size)
        #: So many arguments, all by position, need no `_arrange`. Textures always do.
        self._arity = -1 if self._textures else len(self._names)
        self._pipelines: dict[tuple[Backend, bool, bool], Pipeline] = {}
        #: Those for narrow looms, by the device, the precision and the positions of the packed buffers.
        self._packed: dict[tuple[Backend, str, tuple[int, ...]], Pipeline] = {}
        #: The twin of each of those that has had a row of workgroups too long for its device.
        self._twins: dict[Pipeline, Pipeline] = {}
        #: A tree of the launches that have passed the checks, by each array's key and then by `device`. A leaf has
        #: the general shortcut; the launches that may take it unseen, as an iterator, which is the quickest counter;
        #: their site; and a shortcut for each of its candidates.
        self._shortcuts: dict[object, Any] = {}
        self._remembered = 0
        #: The route for each of `_types_of`'s keys that has passed the checks.
        self._by_types: dict[object, Route] = {}
        self._sites = Sites(reflection, variant)
        self._written = [at for at, each in enumerate(self._buffers) if each.binding.written]
        #: The same kernel with some parameters strided, or None for those that cannot be.
        self._with_strides: dict[tuple[view_arguments.Strided, ...], Kernel | None] = {}
        self._tuned: dict[tuple[tuple[str, ...], str | None], Kernel] = {}

    @property
    def name(self) -> str:
        """The kernel's name in its module."""
        return self._name

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of its buffers, textures and samplers in binding order, and then those of its scalars."""
        return tuple(self._names)

    @property
    def workgroup_size(self) -> Triple:
        """The number of invocations in a workgroup, along x, y and z."""
        return self._signature.workgroup_size

    def dtype(self, parameter: str, length: int | None = None) -> np.dtype[Any]:
        """The NumPy type, padding included, of a buffer's element, or of the whole buffer if it is no array.

        `length` is for a struct that ends in a runtime-sized array, and counts that array's elements. For a
        storage texture, it is the type of a texel.
        """
        found = next((each for each in self._buffers if each.name == parameter), None)
        if found is None:
            raise KeyError(f"{self._name} has no buffer '{parameter}'")
        if found.handle:
            if (texel := textures.texel_dtype(found.handle)) is None or length is not None:
                problem = f"is {found.handle.get('name', 'a sampler')}, which has no one dtype and takes no length"
                raise ValueError(f"'{parameter}' of {self._name} {problem}")
            return texel
        layout = found.layout
        shown = f"'{parameter}' of {self._name} is {layouts.describe(layout)}"
        if layouts.is_open(layout):
            if length is None or operator.index(length) < 0:
                raise ValueError(f"{shown}, which ends in an array of any length: use dtype('{parameter}', length)")
            layout = layouts.closed(layout, operator.index(length))
        elif length is not None:
            raise ValueError(f"{shown}, and only a struct that ends in an array of any length takes a length")
        if layout["type"] == "array":
            return layouts.dtype_of(layout["element"], layout["stride"])
        return layouts.dtype_of(layout)

    def __repr__(self) -> str:
        return f"<kernel {self._name}({', '.join(self._names)})>"

    def __call__(
        self,
        /,
        *args: Any,
        groups: Grid | None = None,
        threads: Grid | None = None,
        device: Device | str | None = None,
        **named: Any,
    ) -> None:
        """Launch `groups` workgroups, or `threads` invocations, rounded up if the kernel needs whole workgroups.

        It returns at once if every buffer is a device array. Host values are copied in, and back if
        the kernel writes them.
        """
        if named or len(args) != self._arity:
            args = self._arrange(args, named)
        self._launch(args, groups, threads, device)

    def tune(
        self,
        /,
        *args: Any,
        groups: Grid | None = None,
        threads: Grid | None = None,
        device: Device | str | None = None,
        **named: Any,
    ) -> None:
        """Wait for the best variant for such a call, without launching it. Variants are timed on copies of its data."""
        self._tune(self._arrange(args, named), groups, threads, device)

    def _tune(
        self, args: Sequence[Any], groups: Grid | None, threads: Grid | None, device: Device | str | None
    ) -> None:
        with dlpack_tensors.borrowed(self._name, self._names, args[: self._count]) as views:
            chosen = devices.chosen_by(views, device)
            if chosen._backend.is_recording:
                raise DeviceError(f"cannot tune {self._name} while recording, which tunes its launches when it ends")
            if self._has_views(views):
                kernel, adapted, _ = self._adapt((*views, *args[self._count :]), chosen)
                return kernel._tune(adapted, groups, threads, chosen)
            route, buffers, _ = self._prepare(views, chosen, [])
            (pipeline, site), grid = self._fitted(route, self._grid(groups, threads))
            launch = Dispatch(pipeline, buffers, self._pack_any(args[self._count :]), grid)
            chosen._backend.capture(lambda: chosen._backend.dispatch(*launch), [])
            if site:
                site.choose(launch, waits=True)
                # These may have launches left that would not look for a variant, or a site that has been forgotten.
                self._shortcuts, self._by_types, self._remembered = {}, {}, 0

    def explain(self, device: Device | str | None = None) -> str:
        """Say which variants the kernel has on a device, and what the optimiser did or declined, by source line."""
        backend = devices.device(device)._backend
        return self._sites.explain(backend, list(self._relatives(backend)))

    def _relatives(self, device: Backend) -> Iterator[str]:
        """What has become of the kernels that launches run in its place."""
        others = [("On strided views:", each) for each in list(self._with_strides.values()) if each]
        for (passes, assembler), each in list(self._tuned.items()):
            choices = [*(f"without {name}" for name in passes), *[f"assembled by {assembler}"] * bool(assembler)]
            others.append((f"As tuned, {', '.join(choices)}:", each))
        for title, kernel in others:
            if lines := [*kernel._sites.variants(device), *kernel._relatives(device)]:
                yield from (title, *(f"  {each}" for each in lines))

    def _launch(
        self, args: Sequence[Any], groups: Grid | None, threads: Grid | None, device: Device | str | None
    ) -> None:
        count = self._count
        exact: Any
        if groups is None and type(threads) is int and threads >= 0:
            x, exact = -(-threads // self._width), threads
            y = z = 1
        else:
            x, y, z = grid = self._grid(groups, threads)
            exact = grid.threads if type(grid) is Cover else None
        try:
            immediates = self._pack(*args[count:])
        except (struct.error, OverflowError, TypeError):
            immediates = self._pack_slowly(args[count:])

        if pending.arrays:
            self._settle(args)

        # The common case: device arrays that have passed the checks together before.
        node = self._shortcuts
        try:
            for arg in args[:count]:
                node = node[arg._key]
            shortcut, tail, unseen, site, specialized = node[device]
            if not (is_unseen := next(unseen, False)) or (timing and site):
                candidate = site.admit(immediates, args, (x, y, z, exact), is_unseen, bool(timing))
                if candidate:
                    (shortcut, tail), (x, y, z) = specialized[candidate], candidate.grid or (x, y, z)
        except (KeyError, AttributeError, TypeError):
            pass
        else:
            if shortcut(immediates + tail(x, y, z, exact) if tail else immediates, x, y, z):
                return
        if any(map(dlpack_tensors.is_tensor, args[:count])):
            with dlpack_tensors.borrowed(self._name, self._names, args[:count]) as views:
                self._launch((*views, *args[count:]), groups, threads, device)
        elif self._has_views(args):
            kernel, adapted, copies = self._adapt(args, devices.chosen_by(args, device))
            kernel._launch(adapted, groups, threads, device)
            for view, copy in copies:
                view.assign(copy)
        elif watchers and is_watched():
            self._launch_watched(args, immediates, self._grid(groups, threads), devices.chosen_by(args, device))
        else:
            self._launch_checked(args[:count], immediates, self._grid(groups, threads), device)

    def _launch_watched(self, args: Sequence[Any], immediates: bytes, grid: Triple, device: Device) -> None:
        with unwatched() as found:
            commits = [each.launch(self, args, immediates, grid, device) for each in found]
            self._launch_checked([*map(plain, args[: self._count])], immediates, grid, device)
            for commit in commits:
                commit()

    def _settle(self, args: Sequence[Any]) -> None:
        """Evaluate the arguments that are pending, and the expressions that read what the launch writes."""
        for arg in args[: self._count]:
            if isinstance(arg, DeviceArray) and arg._expression is not None:
                arg._force()
        for at in self._written:
            if isinstance(args[at], DeviceArray):
                pending.before_write(args[at]._memory)

    def _has_views(self, args: Sequence[Any]) -> bool:
        """Whether some device array cannot be bound as it is."""
        return any(map(view_arguments.is_view, self._buffers, args))

    def _adapt(self, args: Sequence[Any], device: Device) -> tuple[Kernel, list[Any], view_arguments.Copies]:
        """The kernel and the arguments for a launch on views, and the copies to assign to those afterwards."""
        try:
            view_arguments.check(self._buffers, args, device)
            room = view_arguments.room_for_scalars(device._backend, self._signature.immediate_bytes)
            found = view_arguments.in_place(self._buffers, self._names, args, room)
            if found and (kernel := self._strided(found.strided, device)):
                return kernel, found.args, []
            return self, *view_arguments.copied(self._buffers, args)
        except view_arguments.Refusal as refusal:
            raise self._error(*refusal.args) from None

    def _strided(self, strided: tuple[view_arguments.Strided, ...], device: Device) -> Kernel | None:
        if strided not in self._with_strides:
            variant = self._variant and view_arguments.with_strides(self._variant, strided, device._backend)
            kernel = variant and Kernel(self._name, variant.builds.first.kernels[variant.name], variant)
            self._with_strides[strided] = kernel
        return self._with_strides[strided]

    def _launch_checked(
        self, args: Sequence[Any], immediates: bytes, grid: Triple, wanted: Device | str | None
    ) -> None:
        device = devices.chosen_by(args, wanted)
        uploaded: list[HostCopy] = []
        written: list[HostCopy] = []
        types = _types_of(args, device)
        if route := self._by_types.get(types):
            buffers = [each._memory for each in args]
        else:
            route, buffers, written = self._prepare(args, device, uploaded)
            if types and len(self._by_types) < _MOST_SHORTCUTS:
                self._by_types[types] = route
        backend, ((pipeline, site), grid) = device._backend, self._fitted(route, grid)
        candidate, is_timed = None, False
        if site:
            site.countdown -= 1
            if site.countdown <= 0 or site.is_specialized or timing or backend._recorders:
                launch = Dispatch(pipeline, buffers, immediates, grid)
                variant = graphs.choose(site, launch)
                candidate = variant.candidate if variant else None
                is_timed = site.wants_time(launch) and not backend.is_recording
        if not uploaded and (args or wanted) and not watchers:
            self._remember(args, wanted, route, candidate)
        if candidate:
            pipeline, grid = candidate.pipeline, candidate.grid or grid
        # A kernel that writes nothing is launched for its checks, so a program with host arrays may never wait again.
        waits = bool(written or (uploaded and not any(each.binding.written for each in self._buffers)))
        isolated = pipeline.isolated() if waits and isinstance(pipeline, ImplicitArgs) and pipeline.status else None
        with isolated or nullcontext(pipeline) as own:
            if site and is_timed:
                site.seconds = backend.duration(lambda: backend.dispatch(own, buffers, immediates, grid))
            else:
                backend.dispatch(own, buffers, immediates, grid)
            if site and backend._recorders:
                graphs.recorded(site, Dispatch(pipeline, buffers, immediates, grid))
            for copy in written:
                copy.download(backend)
            # Reading an empty buffer does not wait for the launch.
            if isolated and not any(copy.raw.size for copy in written):
                backend.drain()
        if waits:
            backend.raise_failures()

    def _prepare(
        self, args: Sequence[Any], device: Device, uploaded: list[HostCopy]
    ) -> tuple[Route, list[Buffer], list[HostCopy]]:
        """Check the buffers' arguments, and upload those on the host. The last result is what must come back.

        `uploaded` has the host values that are on the device already, and gains the others.
        """
        staged: list[HostCopy | DeviceArray] = []
        written: dict[HostCopy, str] = {}
        for parameter, arg in zip(self._buffers, args, strict=True):
            try:
                if isinstance(arg, DeviceArray):
                    if arg.device is not device:
                        raise Mismatch(ValueError, f"is on {arg.device!r}, but the launch is on {device!r}")
                    parameter.accept(arg)
                    self._check_length(device._backend, parameter, arg.nbytes)
                    staged.append(self._unify(arg, parameter, staged))
                    continue
                if device._backend.is_recording:
                    problem = "is a host value, which cannot be copied while recording: make it a device array first"
                    raise Mismatch(DeviceError, problem)
                copy = parameter.stage(arg)
                self._check_length(device._backend, parameter, copy.raw.size)
                copy = next((each for each in uploaded if each.is_same_as(copy)), copy)
                if copy not in uploaded:
                    uploaded.append(copy)
                if parameter.binding.written and copy not in written:
                    if other := next((name for each, name in written.items() if each.overlaps(copy)), None):
                        raise Mismatch(ValueError, f"overlaps '{other}', and the kernel writes both")
                    written[copy] = parameter.name
                staged.append(copy)
            except Mismatch as problem:
                raise self._error(parameter.name, problem) from None
        identities = list(map(id, staged))
        changed = [each for each, parameter in zip(identities, self._buffers, strict=True) if parameter.binding.written]
        for each, parameter in zip(identities, self._buffers, strict=True):
            if parameter.binding.uniform and each in changed:
                clash = Mismatch(ValueError, "is a uniform, so the kernel cannot also write it as another argument")
                raise self._error(parameter.name, clash)
        noalias = all(identities.count(each) == 1 for each in changed)
        aligned = not any(each._buffer.address % ALIGNMENT for each in staged if isinstance(each, DeviceArray))
        pipeline, backend = self._pipeline(device._backend, noalias, aligned), device._backend
        buffers = [
            each._buffer if isinstance(each, DeviceArray) else each.upload(backend, parameter.binding.uniform)
            for parameter, each in zip(self._buffers, staged, strict=True)
        ]
        return self._sites.route(pipeline, buffers, noalias, aligned), buffers, list(written)

    def _unify(
        self, array: DeviceArray, parameter: BufferParameter, staged: Sequence[HostCopy | DeviceArray]
    ) -> DeviceArray:
        """Return the earlier argument that is the same memory, or else `array`. A partial overlap is refused."""
        mine, found = array._buffer, array
        for other, earlier in zip(staged, self._buffers, strict=False):
            if not isinstance(other, DeviceArray) or not (mine.address or other._buffer is mine):
                continue
            distance, size = mine.address - other._buffer.address, other._buffer.nbytes
            if (distance, size) == (0, mine.nbytes):
                found = other
            elif -mine.nbytes < distance < size and (parameter.binding.written or earlier.binding.written):
                raise Mismatch(ValueError, f"overlaps '{earlier.name}' in part, and the kernel writes one")
        return found

    def _as_tuned(self, disabled: tuple[str, ...], assembler: str | None, device: Device) -> Kernel:
        """The same kernel, compiled without some of the optional passes, or by another assembler."""
        if not disabled and not assembler:
            return self
        if (key := (disabled, assembler)) not in self._tuned:
            assert self._variant is not None
            variant = self._variant._replace(disable=disabled, assembler=assembler, noalias=True)
            self._tuned[key] = Kernel(self._name, variant.artifact(device._backend), variant)
        return self._tuned[key]

    def _remember(
        self, arrays: Sequence[DeviceArray], wanted: Device | str | None, route: Route, candidate: Candidate | None
    ) -> None:
        buffers = [each._memory for each in arrays]
        if general := _shortcut(route.pipeline, buffers):
            _with_shortcuts.add(self)
            self._remembered += 1
            if self._remembered > _MOST_SHORTCUTS:
                self._shortcuts, self._remembered = {}, 0
            node = self._shortcuts
            for each in arrays:
                node = node.setdefault(each._key, {})
            specialized = node[wanted][-1] if wanted in node else {}
            if candidate and (own := _shortcut(candidate.pipeline, buffers)):
                specialized[candidate] = own
            site = route.site
            unseen = repeat(True, 0 if site.is_specialized else site.countdown) if site else repeat(True)
            node[wanted] = *general, unseen, site, specialized

    def _check_length(self, device: Backend, parameter: BufferParameter, nbytes: int) -> None:
        """Devices pad some buffers, and only a kernel that loomc writes for them can allow for that."""
        if self._variant and nbytes > parameter.most_bytes:
            raise Mismatch(ValueError, f"has {nbytes} bytes, and with narrow types it can have {parameter.most_bytes}")
        if self._variant is None and device.kind == "wgpu" and (nbytes % 4 or not nbytes):
            from loomc.jit.binaries import reads_lengths

            if reads_lengths(self._code):
                problem = f"has {nbytes} bytes, and on wgpu a .spv kernel would see a longer array"
                raise Mismatch(ValueError, f"{problem}: it needs a multiple of 4 bytes, and at least 4")

    def _pipeline(self, device: Backend, noalias: bool = False, aligned: bool = True) -> Pipeline:
        """Load a variant. A `noalias` one may be faster, but is wrong if a buffer that it writes is bound twice."""
        key = device, noalias and self._variant is not None and device.kind != "reference", aligned
        if key not in self._pipelines:
            self._pipelines[key] = self._load(device, noalias, aligned)
        return self._pipelines[key]

    def _fitted(self, route: Route, grid: Triple) -> tuple[Route, Triple]:
        """The same, unless the grid is one row that is too long for the device, and must be folded."""
        pipeline, site = route
        most = pipeline.device.limits.max_groups
        if grid[0] <= most[0] or not self._variant or not (rows := folded(grid, self.workgroup_size, most)):
            return route, grid
        if pipeline not in self._twins:
            device, noalias, aligned = next(key for key, each in [*self._pipelines.items()] if each is pipeline)
            self._twins[pipeline] = self._variant._replace(noalias=noalias, aligned=aligned, folded=True).load(device)
        if site:
            site.obstacle = f"it has more than the device's {most[0]:,} workgroups in a row"
        return Route(self._twins[pipeline], None), rows

    def _load(self, device: Backend, noalias: bool, aligned: bool = True) -> Pipeline:
        if self._variant is None:
            return load_probed(device, self._code, self._signature)
        return self._variant._replace(noalias=noalias, aligned=aligned).load(device)

    def _on_loom(self, device: Backend, args: Sequence[Any], named: dict[str, Any]) -> LoomCall:
        if self._textures:
            raise TypeError(f"{self._name} has textures or samplers, and a loom has only buffers")
        if watchers:
            notify("dispatch", self._name, ())
        # A loom never binds a buffer twice.
        pipeline = self._pipeline(device, noalias=True)
        if len(args) == 1 and type(args[0]) is bytes and not named:
            return pipeline, args[0], self
        if named or len(args) != len(self._scalars):
            if len(args) > len(self._scalars):
                names = ", ".join(self._names[self._count :]) or "none"
                raise TypeError(f"on a loom, {self._name} takes only its scalars ({names}), not {len(args)} arguments")
            args = self._arrange([None] * self._count + list(args), named)[self._count :]
        return pipeline, self._pack_any(args), self

    def _for_loom(self, device: Backend, precision: str = "f32", packed: tuple[int, ...] = ()) -> Pipeline:
        if not packed or self._variant is None:
            return self._pipeline(device, noalias=True)
        if (key := (device, precision, packed)) not in self._packed:
            option = self._name, precision, tuple([self._signature.bindings[at].binding for at in packed])
            self._packed[key] = self._variant._replace(noalias=True, packed=option).load(device)
        return self._packed[key]

    @cached_property
    def _needs(self) -> list[Need]:
        needs = []
        for each in self._buffers:
            floats = not each.untyped and each.scalars == {np.dtype(np.float32)}
            element = each.layout.get("element", {})
            is_plain = each.layout["size"] is None and element.get("type") == "f32" and "atomic" not in element
            needs.append(Need(each.fixed, floats, is_plain and self._variant is not None and not each.binding.group))
        return needs

    def _error(self, name: str, problem: Mismatch) -> Exception:
        return problem.error(f"argument '{name}' of {self._name} {problem}")

    def _is_whole(self, value: Any) -> bool:
        """Whether a value in the first scalar's place is a dict of the scalars, rather than that one struct."""
        if not self._whole or not isinstance(value, Mapping):
            return False
        first = self._scalars[0]
        if "members" not in first["layout"]:
            return True
        own = [each["name"] for each in first["layout"]["members"]]
        inner = value.get(first["name"])
        return inner is not None and (first["name"] not in own or isinstance(inner, Mapping))

    def _arrange(self, args: Sequence[Any], named: dict[str, Any]) -> tuple[Any, ...]:
        """One argument for each of `_buffers` and then for each scalar."""
        names, args = self._names, list(args)
        # A struct of scalars may also come whole, as a dict.
        if len(args) == len(names) - len(self._scalars) + 1 and self._is_whole(args[-1]):
            named = {**args.pop(), **named}
        elif self._whole not in names and isinstance(named.get(self._whole or ""), Mapping):
            named = {**named.pop(self._whole or ""), **named}
        if len(args) > len(names):
            wanted = plural(len(names), "argument")
            raise TypeError(f"{self._name} takes {wanted} ({', '.join(names)}), not {len(args)}")
        for name in named:
            if name in names[: len(args)]:
                raise TypeError(f"argument '{name}' of {self._name} is given twice")
            if name not in names:
                near = suggest(name, [*names, "groups", "threads", "device"])
                hint = near or f"it takes {', '.join(names) or 'none'}"
                raise TypeError(f"{self._name} has no argument '{name}'; {hint}")
        if missing := [name for name in names[len(args) :] if name not in named]:
            raise TypeError(f"{self._name} needs a value for {', '.join(map(repr, missing))}")
        ordered = (*args, *(named[name] for name in names[len(args) :]))
        return self._textures.bind(ordered) if self._textures else ordered

    def _pack_any(self, values: Sequence[Any]) -> bytes:
        """Pack the scalars into push constants. `_launch` repeats this inline, to save a call."""
        try:
            return self._pack(*values)
        except (struct.error, OverflowError, TypeError):
            return self._pack_slowly(values)

    def _pack_slowly(self, values: Sequence[Any]) -> bytes:
        raw = bytearray(self._signature.immediate_bytes)
        for member, value in zip(self._scalars, values, strict=True):
            if len(values) == 1 and self._is_whole(value) and list(value) == [member["name"]]:
                value = value[member["name"]]
            try:
                packed = layouts.pack(member["layout"], plain(value))
            except Mismatch as problem:
                raise self._error(member["name"], problem) from None
            raw[member["offset"] : member["offset"] + packed.size] = packed.tobytes()
        return bytes(raw)


def _shortcut(pipeline: Pipeline, buffers: Sequence[Buffer]) -> tuple[Shortcut, Callable[..., bytes] | None] | None:
    """The device's shortcut, if it has one, and what gives the push constants that the runtime appends."""
    found = pipeline.device.shortcut(pipeline, buffers)
    tail = pipeline.implicit_immediates(buffers) if isinstance(pipeline, ImplicitArgs) else None
    return (found, tail) if found else None


def _types_of(args: Sequence[Any], device: Device) -> tuple[object, ...] | None:
    """All that the checks depend on, if the arguments are arrays of the device that cannot overlap.

    Launches on new scratch arrays find no shortcut, and with this they still skip the checks.
    """
    apart = {
        arg._memory: arg._type
        for arg in args
        if type(arg) is DeviceArray and arg._key and arg._device is device and not arg._memory.address
    }
    return (device, *apart.values()) if len(apart) == len(args) else None


def _packer(members: Sequence[Mapping[str, Any]], size: int) -> Callable[..., bytes]:
    """Packs plain numbers quickly, and raises for anything else."""
    codes, end = "<", 0
    for member in members:
        if member["layout"]["type"] not in _CODES:
            return struct.Struct("").pack
        codes += f"{member['offset'] - end}x{_CODES[member['layout']['type']]}"
        end = member["offset"] + member["layout"]["size"]
    return struct.Struct(f"{codes}{size - end}x").pack
