"""The interface of every device. This file adds kernels, recordings and timing to the transfers of the base class."""

from __future__ import annotations

import operator
import struct
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from threading import get_ident
from time import perf_counter
from typing import Any, NamedTuple

from loomc.runtime.errors import DeviceError
from loomc.runtime.failures import Status
from loomc.runtime.output import Output
from loomc.runtime.transfers import Buffer as Buffer
from loomc.runtime.transfers import Command, HostData, TransferDevice, round_up
from loomc.runtime.waiting import Fence
from loomc.runtime.watchers import notify, watchers
from loomc.support import forks

Triple = tuple[int, int, int]

#: The counts of workgroups, as an indirect dispatch reads them.
GRID = struct.Struct("<3I")


class Cover(tuple[int, int, int]):
    """Workgroup counts that were rounded up to cover `threads`. The kernel may skip the surplus invocations."""

    threads: Triple


class Binding(NamedTuple):
    """A buffer that a kernel takes, and where it is bound."""

    name: str
    group: int
    binding: int
    uniform: bool
    written: bool


class Signature(NamedTuple):
    """What a device must know of a kernel beside its code."""

    entry: str
    workgroup_size: Triple
    workgroup_bytes: int
    bindings: tuple[Binding, ...]
    #: The size of the push constants.
    immediate_bytes: int
    features: frozenset[str]
    #: Whether results depend on float operations staying unfused and in order.
    exact: bool = False

    @classmethod
    def reflected(cls, entry: Mapping[str, Any], features: Sequence[str]) -> Signature:
        """The signature of one entry point of a module's reflection."""
        x, y, z = map(operator.index, entry["workgroup_size"])
        if any(each["space"] == "handle" for each in entry["bindings"]):
            raise DeviceError(f"kernel '{entry['name']}' has textures or samplers, so loomc needs its source to run it")
        bindings = tuple(
            Binding(each["name"], each["group"], each["binding"], each["space"] == "uniform", each["written"])
            for each in entry["bindings"]
        )
        pushed = round_up(entry["immediates"]["layout"]["size"], 4) if entry["immediates"] else 0
        shared = entry["workgroup_bytes"]
        return cls(entry["name"], (x, y, z), shared, bindings, pushed, frozenset(features), entry["exact"])


class Limits(NamedTuple):
    """The most that a device allows."""

    max_groups: Triple
    max_workgroup_size: Triple
    max_invocations: int
    workgroup_bytes: int
    #: The largest buffer that can be bound as storage, and as a uniform.
    storage_bytes: int
    uniform_bytes: int
    immediate_bytes: int
    storage_bindings: int
    uniform_bindings: int
    groups_bound: int
    #: These two are 0 where the device does not tell.
    subgroup_size: int
    memory_bytes: int
    #: The total number of loop iterations after which the driver ends a subgroup's loops, or 0 if it never does.
    loop_iterations: int = 0
    #: The cooperative matrices that Vulkan lists: the types of the operands and the sum, and m, n and k.
    matrices: tuple[str, ...] = ()


class Chip(NamedTuple):
    """The GPU and the driver that compile a kernel. It is blank where they are not known."""

    #: These two are PCI numbers, but a CUDA device gives its compute capability as `device`: 90 for 9.0.
    vendor: int = 0
    device: int = 0
    driver: str = ""


class Pipeline:
    """A kernel that is ready to dispatch."""

    def __init__(self, device: Device, signature: Signature) -> None:
        self.device = device
        self.signature = signature

    def statistics(self) -> dict[str, int]:
        """The "registers" and "local_bytes" that one invocation uses, if the driver reports them."""
        return {}

    def distrust(self) -> None:
        """Order it as if it wrote every storage buffer, since its signature may not show all that it does."""

    def command(self, name: str, buffers: tuple[Any, ...], *rest: Any) -> Command:
        """The command that carries out a "dispatch" or a "dispatch_indirect" with these checked arguments."""
        return name, (self, buffers, *rest)


#: Takes the immediates and the workgroup counts, and dispatches. If it returns False, it has done nothing.
Shortcut = Callable[[bytes, int, int, int], bool]


class Recording:
    """Commands to replay. It keeps their buffers and pipelines alive."""

    def __init__(self, device: Device, commands: Iterable[Command]) -> None:
        self.device = device
        self.commands = commands


class _HostRecording(Recording):
    """A recording that contains host tasks, so that each replay must issue its commands again."""


class _CallRecording(Recording):
    """One that contains calls, and no host tasks. The thread that replays it issues its commands again."""


class _OneTimeRecording(Recording):
    """One that is not worth encoding. The thread that replays it issues its commands."""


class Description(NamedTuple):
    """A device that `open_device(kind, number)` would open."""

    kind: str
    number: int
    name: str
    is_gpu: bool
    driver: str


class Device(TransferDevice):
    """One in-order queue of work: every operation sees the effects of all earlier ones.

    Any thread may call any method. A subclass sets the five attributes and implements the abstract methods, which
    get checked arguments, flat byte views, and never an empty transfer or an empty grid.
    """

    is_gpu: bool
    features: frozenset[str]
    limits: Limits
    chip = Chip()
    #: The compiler's back end whose code it loads.
    backend = "spirv"
    #: Whether the device has timestamps, which `_stamps` returns.
    _has_clock = False
    #: Whether its memory is the host's, as that of an integrated GPU or a CPU is.
    shares_memory = False
    #: Whether it may run dispatches that share no written buffer at the same time. It then has `_replay_together`.
    overlaps = False
    #: Whether the user lets its kernels compute on pairs of f32, should it lack f64.
    allows_df64 = False
    #: Whether any of its pipelines is a `Wrapper`, which rewrites its commands.
    _has_wrappers = False

    def __init__(self) -> None:
        super().__init__()
        self._status: Status | None = None
        self._spare_statuses: list[Status] = []
        self._output: Output | None = None
        self._making_output = forks.lock()

    def status(self) -> Status:
        """The word in which kernels report a failed check, unless a launch has a word of its own."""
        if self._status is None:
            status = Status(self)
            status.watch()
            self._status = status
        return self._status

    def output(self) -> Output:
        """The log of what its kernels print."""
        with self._making_output:
            self._output = self._output or Output(self)
            return self._output

    def print_output(self) -> None:
        if self._output:
            self._output.print()

    def _holds_fragments_as_mma(self) -> bool:
        """Whether invocations hold the elements of cooperative matrices as they do those of NVIDIA's `mma`."""
        return False

    def load(self, code: bytes, signature: Signature) -> Pipeline:
        """Check a kernel against the device's features and limits, and compile it to a pipeline."""
        self.check(signature)
        return self._load(code, signature)

    def load_compiled(self, code: bytes, signature: Signature, program: Callable[[], Any]) -> Pipeline:
        """Load what its `backend` has made. A device that takes that back end's program instead calls `program`."""
        return self.load(code, signature)

    def check(self, signature: Signature) -> None:
        """Raise DeviceError, naming the feature or the limit, if this device cannot run such a kernel."""
        self._check_open()
        kernel, limits, bindings = f"kernel '{signature.entry}'", self.limits, signature.bindings
        if len({(each.group, each.binding) for each in bindings}) < len(bindings):
            raise ValueError(f"{kernel} lists a binding twice")
        if missing := signature.features - self.features:
            raise DeviceError(f"{kernel} needs {', '.join(sorted(missing))}, which {self.name} lacks")
        x, y, z = signature.workgroup_size
        uniforms = sum(each.uniform for each in bindings)
        for name, needed, limit in (
            ("max_workgroup_size[0]", x, limits.max_workgroup_size[0]),
            ("max_workgroup_size[1]", y, limits.max_workgroup_size[1]),
            ("max_workgroup_size[2]", z, limits.max_workgroup_size[2]),
            ("max_invocations", x * y * z, limits.max_invocations),
            ("workgroup_bytes", signature.workgroup_bytes, limits.workgroup_bytes),
            ("immediate_bytes", signature.immediate_bytes, limits.immediate_bytes),
            ("storage_bindings", len(bindings) - uniforms, limits.storage_bindings),
            ("uniform_bindings", uniforms, limits.uniform_bindings),
            ("groups_bound", max((each.group + 1 for each in bindings), default=0), limits.groups_bound),
        ):
            if needed > limit:
                raise DeviceError(f"{kernel} needs {name} of {needed}, but {self.name} allows {limit}")

    def dispatch(self, pipeline: Pipeline, buffers: Sequence[Buffer], immediates: bytes, groups: Triple) -> None:
        """Start a grid of workgroups without waiting for it. `buffers` follow the order of the signature."""
        self.check_buffers(pipeline, buffers)
        check_immediates(pipeline, immediates)
        if grid := self.check_grid(groups):
            self._issue(*pipeline.command("dispatch", tuple(buffers), bytes(immediates), grid))

    def dispatch_indirect(
        self, pipeline: Pipeline, buffers: Sequence[Buffer], immediates: bytes, grid: Buffer, offset: int
    ) -> None:
        """Dispatch the three u32 counts that `grid` holds at `offset` once earlier work is done.

        The host never sees them, so whoever writes them must keep to `limits.max_groups`.
        """
        self.check_buffers(pipeline, buffers)
        check_immediates(pipeline, immediates)
        offset = self._check_range(grid, offset, GRID.size)
        if offset % 4:
            raise ValueError(f"the counts of an indirect dispatch must start at a multiple of 4 bytes, not {offset}")
        self._issue(*pipeline.command("dispatch_indirect", tuple(buffers), bytes(immediates), grid, offset))

    def check_buffers(self, pipeline: Pipeline, buffers: Sequence[Buffer]) -> None:
        """Raise unless the buffers fit the pipeline's bindings and the device's limits."""
        self._check_owner(pipeline.device, "pipeline")
        signature, limits = pipeline.signature, self.limits
        if len(buffers) != len(signature.bindings):
            raise ValueError(f"kernel '{signature.entry}' takes {len(signature.bindings)} buffers, not {len(buffers)}")
        if watchers:
            written = [each for each, own in zip(buffers, signature.bindings, strict=True) if own.written]
            notify("dispatch", signature.entry, written)
        for binding, buffer in zip(signature.bindings, buffers, strict=True):
            if buffer.device is not self:
                raise ValueError(f"the buffer for '{binding.name}' belongs to another device")
            if binding.written:
                if buffer.read_only:
                    raise ValueError(f"'{binding.name}' is written by the kernel, but it is read-only")
                buffer.shadow = None
            limit = limits.uniform_bytes if binding.uniform else limits.storage_bytes
            if buffer.nbytes > limit:
                name = "uniform_bytes" if binding.uniform else "storage_bytes"
                raise DeviceError(f"'{binding.name}' needs {name} of {buffer.nbytes}, but {self.name} allows {limit}")

    def check_grid(self, groups: Sequence[int]) -> Triple | None:
        """The three counts if they can be dispatched, or None if the grid is empty."""
        x, y, z = map(operator.index, groups)
        most = self.limits.max_groups
        if x < 0 or y < 0 or z < 0:
            raise ValueError(f"cannot dispatch {(x, y, z)} workgroups")
        if not (x and y and z):
            return None
        if x > most[0] or y > most[1] or z > most[2]:
            raise DeviceError(f"the grid needs max_groups of {(x, y, z)}, but {self.name} allows {most}")
        return groups if type(groups) is Cover else (x, y, z)

    def shortcut(self, pipeline: Pipeline, buffers: Sequence[Buffer]) -> Shortcut | None:
        """A quicker `dispatch` for any buffers that have the same keys as these, or None if the device has none.

        The shortcut keeps no buffer alive, so the caller must. It returns False for anything wrong or unusual. The
        caller should then use `dispatch`, and ask for a new shortcut.
        """
        name, args = pipeline.command("dispatch", tuple(buffers))
        if name != "dispatch":
            return None
        self.check_buffers(pipeline, buffers)
        return self._shortcut(*args)

    def stamps(self, work: Callable[[], object]) -> tuple[int, int] | None:
        """Wait for what `work` issues, and give its start and end in nanoseconds, if the device has a clock."""
        stamps = self._stamps_in_order(work)
        self.raise_failures()
        return stamps

    def time(self, work: Callable[[], object]) -> float:
        """The seconds from the start to the end of what `work` issues, by the device's clock if it has one."""
        seconds = self.duration(work)
        self.raise_failures()
        return seconds

    def duration(self, work: Callable[[], object]) -> float:
        """The same as `time`, but it raises no failed check."""
        self._check_immediate("time work")
        if not self._has_clock:
            self.drain()
        start = perf_counter()
        stamps = self._stamps_in_order(work)
        return (stamps[1] - stamps[0]) * 1e-9 if stamps else perf_counter() - start

    def _stamps_in_order(self, work: Callable[[], object]) -> tuple[int, int] | None:
        self._check_immediate("time work")

        def issue() -> None:
            work()
            self._host_queue.wait()

        self._host_queue.wait()
        return self._stamps(issue)

    def record(self, work: Callable[[], object]) -> Recording:
        """Keep, and do not run, the dispatches, copies, clears and replays that `work` issues on this thread."""
        commands: list[Command] = []
        self.capture(work, commands)
        return self._make_recording(commands)

    def capture(self, work: Callable[[], object], commands: list[Command]) -> None:
        """Add to a list the commands that `record` would keep, for `assemble`."""
        self._check_immediate("start another recording")
        notify("capture")
        thread = get_ident()
        timer = self._recorders.get(thread)
        try:
            self._recorders[thread] = commands
            work()
        finally:
            self._recorders.pop(thread, None)
            if timer:
                self._recorders[thread] = timer

    def assemble(self, commands: Iterable[Command], once: bool = False) -> Recording:
        """A quicker `record`, for commands that are already checked. They may be iterated more than once.

        With `once`, the recording is quick to make, and no quicker to replay than its commands are to issue.
        """
        self._check_open()
        if not self._has_wrappers:
            return _OneTimeRecording(self, commands) if once else self._record(commands)
        unwrapped = [
            args[0].command(name, *args[1:]) if isinstance(args[0], Pipeline) else (name, args)
            for name, args in commands
        ]
        return self._make_recording(unwrapped, once)

    def replay(self, recording: Recording) -> None:
        """Start the recorded commands, on the buffers' present contents, without waiting for them."""
        self._check_owner(recording.device, "recording")
        if watchers:
            notify("replay", self)
        outer = self._recorders.get(get_ident())
        if outer is not None:
            outer.extend(recording.commands)
        elif isinstance(recording, _HostRecording):
            self._host_queue.add(partial(Device._replay, self, recording))
        elif type(recording) in (_CallRecording, _OneTimeRecording):
            Device._replay(self, recording)
        else:
            self._issue("replay", (recording,))

    def replay_together(self, recordings: Sequence[Recording], priority: int = 0) -> None:
        """Give the results of replaying these in turn. Those that share no written buffer may overlap.

        On the same condition, they may overlap or overtake those of earlier calls, and a higher `priority` goes first.
        """
        has_calls = any(isinstance(each, (_HostRecording, _CallRecording)) for each in recordings)
        if self.overlaps and recordings and not has_calls and get_ident() not in self._recorders:
            for each in recordings:
                self._check_owner(each.device, "recording")
            notify("replay", self)
            self._issue("replay_together", (list(recordings), priority))
        else:
            for each in recordings:
                self.replay(each)

    def fence_at(self, priority: int) -> Fence:
        """Like `fence`, but it need not follow what `replay_together` was given with a lower priority."""
        return self.fence()

    @abstractmethod
    def _load(self, code: bytes, signature: Signature) -> Pipeline: ...

    @abstractmethod
    def _dispatch(self, pipeline: Any, buffers: Sequence[Any], immediates: bytes, groups: Triple) -> None: ...

    def _dispatch_indirect(
        self, pipeline: Any, buffers: Sequence[Any], immediates: bytes, grid: Any, offset: int
    ) -> None:
        counts = bytearray(GRID.size)
        self._read(grid, memoryview(counts), offset)
        if groups := self.check_grid(GRID.unpack(counts)):
            self._dispatch(pipeline, buffers, immediates, groups)

    def _shortcut(self, pipeline: Any, buffers: Sequence[Any]) -> Shortcut | None:
        return None

    def _stamps(self, work: Callable[[], object]) -> tuple[int, int] | None:
        work()
        self._synchronize()
        return None

    def _record(self, commands: Iterable[Command]) -> Recording:
        return Recording(self, commands)

    def _replay(self, recording: Any) -> None:
        for name, args in recording.commands:
            self._issue(name, args)

    def _host_task(self, task: Callable[[], object], kernel: str) -> None:
        task()

    _call = _host_task

    def _make_recording(self, commands: list[Command], once: bool = False) -> Recording:
        names = {name for name, _ in commands}
        if "host_task" in names:
            return _HostRecording(self, commands)
        if "call" in names:
            return _CallRecording(self, commands)
        return _OneTimeRecording(self, commands) if once else self._record(commands)


def upload(device: Device, data: HostData, uniform: bool) -> Buffer:
    """A new buffer with some host data. A uniform may be read in whole 16-byte rows, so it gets room for them."""
    nbytes = memoryview(data).nbytes
    buffer = device.allocate(round_up(nbytes, 16) if uniform else nbytes)
    device.write(buffer, data)
    return buffer


def check_immediates(pipeline: Pipeline, immediates: bytes) -> None:
    if len(immediates) != (size := pipeline.signature.immediate_bytes):
        raise ValueError(f"kernel '{pipeline.signature.entry}' takes {size} immediate bytes, not {len(immediates)}")
