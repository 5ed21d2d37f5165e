"""Compression whose encoding and decoding are kernels. `docs/guides/octozip.md` describes it."""

from loomc.lib.octozip._archive import Archive, Entry, open
from loomc.lib.octozip._arrays import compress, save
from loomc.lib.octozip._cache import cached, invalidate, is_stale
from loomc.lib.octozip._checkpoints import checkpoint, resume
from loomc.lib.octozip._files import unzip_file, zip_file
from loomc.lib.octozip._format import FormatError
from loomc.lib.octozip._quantizer import Calibration
from loomc.lib.octozip._streams import Encoded, Stream
from loomc.lib.octozip._weights import dequantize, save_quantized

__all__ = [
    "Archive",
    "Calibration",
    "Encoded",
    "Entry",
    "FormatError",
    "Stream",
    "cached",
    "checkpoint",
    "compress",
    "dequantize",
    "invalidate",
    "is_stale",
    "open",
    "resume",
    "save",
    "save_quantized",
    "unzip_file",
    "zip_file",
]
