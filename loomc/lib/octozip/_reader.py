"""Reads and checks encoded blocks."""

from __future__ import annotations

import os
import zlib
from io import BufferedIOBase, BytesIO

import numpy as np

from loomc.lib.octozip._decoder import SLACK, Batch
from loomc.lib.octozip._format import FormatError
from loomc.lib.octozip._layouts import Bytes
from loomc.support import forks

CHANGED = "the file changed while it was being read"


class Reader:
    def __init__(self, file: BufferedIOBase, path: str) -> None:
        self.file, self.path, self.lock = file, path, forks.lock()

    def read_into(self, out: Bytes, offset: int) -> None:
        try:
            count = self._fill(out.data, offset)
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.path) from None
        if count != len(out):
            raise FormatError(self.path, CHANGED)

    def _fill(self, out: memoryview, offset: int) -> int:
        with self.lock:
            if self.file.closed:
                raise ValueError(f"{self.path} is closed")
            if isinstance(self.file, BytesIO) or not hasattr(os, "preadv"):
                self.file.seek(offset)
                return self.file.readinto(out)
            # Reads that name their place can run side by side, also in a forked process, and may outlast `close`.
            descriptor = os.dup(self.file.fileno())
        try:
            done = 0
            while done < len(out) and (count := os.preadv(descriptor, [out[done:]], offset + done)):
                done += count
            return done
        finally:
            os.close(descriptor)

    def read(self, batch: Batch) -> Bytes:
        """Its blocks as they lie in the file. No kernel sees one whose checksum is wrong."""
        encoded, at = np.empty(batch.stored_bytes + SLACK, np.uint8), 0
        for array, blocks, first in batch.parts:
            self.read_into(encoded[at : at + int(blocks["size"].sum())], int(blocks["offset"][0]))
            for index, (offset, size, checksum, _, _) in enumerate(blocks.tolist(), first):
                if zlib.crc32(encoded.data[at : at + size]) != checksum:
                    place = f"block {index} of {array.name!r}, at byte {offset:,},"
                    raise FormatError(self.path, f"{place} is damaged: its checksum is wrong")
                at += size
        encoded[at:] = 0
        return encoded
