"""Layers that stay in host memory or on the disk, and cross to the device for each pass."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

import loomc
from loomc import DeviceArray
from loomc.lib.llm._tensors import Tensor
from loomc.lib.llm._weights import chunks, in_order, raw_layout, read_words, readers
from loomc.runtime import OutOfMemory

Work = Callable[[], object]


class Feed:
    """A layer that is read from its file each time, for lack of pinned memory."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._tensors = tensors
        self.layout = raw_layout(tensors)
        #: What crosses the link.
        self.nbytes = self.layout.nbytes

    def fetch(self, room: DeviceArray, during: Work) -> None:
        during()
        self._read_into(room)

    def open(self, room: DeviceArray, spare: DeviceArray | None) -> DeviceArray:
        """The words of the layout, from what `fetch` brought."""
        return room

    def _read_into(self, words: DeviceArray) -> None:
        def move(tensor: Tensor, place: int, start: int, stop: int) -> None:
            words.put(read_words(tensor, start, stop), (place + start) // 4)

        placed = zip(self._tensors, self.layout.matrices, strict=True)
        moves = (partial(move, tensor, matrix.start, *span) for tensor, matrix in placed for span in chunks(tensor))
        deque(in_order(moves, readers(self._tensors)), 0)


class PinnedFeed(Feed):
    def __init__(self, device: loomc.Device, tensors: Sequence[Tensor]) -> None:
        super().__init__(tensors)
        self._pinned = device.empty(self.nbytes // 4, np.uint32, on_host=True)
        self._read_into(self._pinned)

    def fetch(self, room: DeviceArray, during: Work) -> None:
        room.put(self._pinned, during=during)


class EncodedFeed(Feed):
    """A layer that crosses to the device compressed, as OctoZip's blocks."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        super().__init__(tensors)
        stored = [each.stored for each in tensors if each.stored]
        self._encoded = stored[0][0].upload([name for _, name in stored], on_host=True)
        self.nbytes = self._encoded.stored_bytes

    def fetch(self, room: DeviceArray, during: Work) -> None:
        self._encoded.fetch(room, during)

    def open(self, room: DeviceArray, spare: DeviceArray | None) -> DeviceArray:
        assert spare is not None
        self._encoded.decode_fetched(room, spare)
        return spare


def is_encoded(tensors: Sequence[Tensor]) -> bool:
    return all(each.stored for each in tensors)


def feed_of(device: loomc.Device, tensors: Sequence[Tensor], may_pin: bool, encoded: bool) -> Feed:
    with suppress(OutOfMemory):
        if may_pin and encoded:
            return EncodedFeed(tensors)
        if may_pin and device.empty(0, on_host=True).on_host:
            return PinnedFeed(device, tensors)
    return Feed(tensors)


class LayerStreamer:
    """Streams layers through one or two device buffers. With two, the next layer arrives while one is in use."""

    def __init__(self, device: loomc.Device, feeds: Sequence[Feed], rooms: int) -> None:
        self._feeds = feeds
        self._rooms = [device.empty(max(each.nbytes for each in feeds) // 4, np.uint32) for _ in range(rooms)]
        decoded = [each.layout.nbytes for each in feeds if isinstance(each, EncodedFeed)]
        self._spare = device.empty(max(decoded) // 4, np.uint32) if decoded else None
        #: The layer that the first room is known to hold.
        self._arrived: int | None = None

    def run(self, index: int, use: Callable[[DeviceArray], object]) -> None:
        """Call `use` with the words of a layer."""
        feed, room, following = self._feeds[index], self._rooms[0], (index + 1) % len(self._feeds)
        arrived, self._arrived = self._arrived, None
        if arrived != index:
            feed.fetch(room, lambda: None)

        def work() -> None:
            use(feed.open(room, self._spare))

        if len(self._rooms) == 1:
            work()
        else:
            self._feeds[following].fetch(self._rooms[1], work)
            self._rooms.reverse()
            self._arrived = following
