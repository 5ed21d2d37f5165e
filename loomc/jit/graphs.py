"""Recorded launches, and the waits in which a launch gets its best variant rather than the one at hand."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from threading import get_ident
from typing import TYPE_CHECKING, Any, NamedTuple

from loomc.jit import pending
from loomc.jit.lru import LruCache
from loomc.runtime.device import Device, Recording
from loomc.runtime.transfers import Command

if TYPE_CHECKING:
    from loomc.jit.harness import Dispatch
    from loomc.jit.sites import Site, Variant

#: A graph keeps so many recordings, for uniforms that go back and forth between a few values.
_MOST_RECORDINGS = 4
#: For each thread that is timing its launches, the seconds of each wait that it has had for a variant.
timing: dict[int, list[float]] = {}
#: For each thread that is recording on a device, its graph so far.
_recording: dict[tuple[int, Device], Graph] = {}


class _Adaptive(NamedTuple):
    position: int
    site: Site
    launch: Dispatch


@contextmanager
def _entry(table: dict[Any, Any], key: object, value: object) -> Iterator[None]:
    """Put a value in a table for a while, unless an outer block has already."""
    is_outermost = table.setdefault(key, value) is value
    try:
        yield
    finally:
        if is_outermost:
            del table[key]


def _evaluating(device: Device, work: Callable[[], object], is_recorded: bool) -> object:
    """Call `work`, and then evaluate the arrays that it has returned or kept."""
    result = work()
    pending.force_all(device, is_recorded)
    return result


def time(device: Device, work: Callable[[], object]) -> float:
    """The seconds that some work takes on a device, less its waits for variants."""
    pending.force_all(device)
    with _entry(timing, get_ident(), []):
        waits = timing[get_ident()]
        earlier = len(waits)
        return max(device.time(partial(_evaluating, device, work, False)) - sum(waits[earlier:]), 0)


def choose(site: Site, launch: Dispatch, is_real: bool = True) -> Variant | None:
    """As `Site.choose`. It waits if this thread is timing its launches, and is put off if it is recording them."""
    device, waits = launch.pipeline.device, timing.get(get_ident())
    if device.is_recording:
        return None if is_real else site.variant_of(launch)
    if waits is not None and site.needs_wait(launch, is_real):
        waits.append(device.duration(lambda: site.choose(launch, True, is_real)))
    return site.choose(launch, False, is_real)


def recorded(site: Site, launch: Dispatch) -> None:
    """Let the graph that this thread is recording, if any, specialise the launch that it has just been given."""
    if (found := _recording.get((get_ident(), launch.pipeline.device))) and site.is_large(launch):
        found._adaptive.append(_Adaptive(len(found._commands) - 1, site, launch))


def order_replays(device: Device, key: object, ordering: Callable[[], AbstractContextManager[None]]) -> None:
    """Have the graph that this thread is recording, if any, replay within a context. It keeps one for each key."""
    if found := _recording.get((get_ident(), device)):
        found._orderings.setdefault(key, ordering)


class Graph:
    """Recorded launches. They keep their scalars, and use whatever their arrays hold when they are replayed."""

    def __init__(self, device: Device, work: Callable[[], object]) -> None:
        self._device, self._commands, self._adaptive = device, list[Command](), list[_Adaptive]()
        #: What orders a replay with the streams of the libraries whose arrays it uses.
        self._orderings: dict[object, Callable[[], AbstractContextManager[None]]] = {}
        with _entry(_recording, (get_ident(), device), self):
            device.capture(partial(_evaluating, device, work, True), self._commands)
        # All the launches are seen first, so that a value which changes among them is not taken for a constant.
        for _, site, launch in self._adaptive:
            site.note(launch)
        for _, site, launch in self._adaptive:
            site.choose(launch, True, False)
        #: One launch for each site and set of uniform buffers with integers.
        self._readers = list(
            {_uniforms_of(each): each for each in self._adaptive if each.site.parameters.uniforms}.values()
        )
        self._uniforms = list({buffer: None for each in self._readers for buffer in _uniforms_of(each)[1:]})
        self._shadows = [each.shadow for each in self._uniforms]
        self._recordings: LruCache[tuple[Recording, dict[Site, list[Dispatch]]]] = LruCache(_MOST_RECORDINGS)
        self._assemble(self._state())

    def replay(self) -> None:
        """Start all the launches in one submission, without waiting for them."""
        if pending.arrays:
            pending.force_all(self._device)
        if self._uniforms and (self._looking or [each.shadow for each in self._uniforms] != self._shadows):
            self._review()
        if not self._orderings:
            self._device.replay(self._recording)
            return
        with ExitStack() as ordered:
            for key, ordering in self._orderings.items():
                if self._device.is_recording:
                    order_replays(self._device, key, ordering)
                else:
                    ordered.enter_context(ordering())
            self._device.replay(self._recording)

    def _review(self) -> None:
        """Follow what the uniform buffers hold now. A value that no variant counts on costs nothing for each launch."""
        self._shadows = [each.shadow for each in self._uniforms]
        if (state := self._state()) != self._known:
            self._assemble(state)
        for site, launches in self._looking.items():
            site.countdown -= len(launches)
            if site.countdown <= 0 or timing:
                for launch in launches if get_ident() in timing else launches[:1]:
                    choose(site, launch, False)
        if self._looking and (state := self._state()) != self._known:
            self._assemble(state)

    def _state(self) -> list[list[bool]]:
        """All that can change which variants the launches get."""
        return [site.matches(launch.buffers) for _, site, launch in self._readers]

    def _assemble(self, state: list[list[bool]]) -> None:
        key = tuple(map(tuple, state))
        if (found := self._recordings.get(key)) is None:
            commands, looking = list(self._commands), dict["Site", list["Dispatch"]]()
            for position, site, launch in self._adaptive:
                if (variant := site.variant_of(launch)) and variant.candidate:
                    commands[position] = variant.candidate.standing_for(launch).command()
                elif site.may_gain(launch):
                    looking.setdefault(site, []).append(launch)
            found = self._recordings.put(key, (self._device.assemble(commands), looking))
        # `_looking` has the launches that have lost their variant, and may get another.
        (self._recording, self._looking), self._known = found, state


def _uniforms_of(adaptive: _Adaptive) -> tuple[Any, ...]:
    """Its site, and then those buffers."""
    _, site, launch = adaptive
    return site, *[launch.buffers[at] for at, _, _ in site.parameters.uniforms]
