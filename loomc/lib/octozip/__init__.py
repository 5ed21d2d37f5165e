"""Compression whose encoding and decoding are kernels."""

from loomc.formats.files import FormatError
from loomc.lib.octozip._archive import Archive, Entry, open
from loomc.lib.octozip._arrays import compress, encode, save
from loomc.lib.octozip._autosave import Autosave
from loomc.lib.octozip._cache import cached, invalidate, is_stale
from loomc.lib.octozip._checkpoints import checkpoint, resume
from loomc.lib.octozip._files import unzip_file, zip_file
from loomc.lib.octozip._quantizer import Calibration
from loomc.lib.octozip._streams import Encoded, Stream
from loomc.lib.octozip._weights import dequantize, save_quantized

__all__ = [
    "Archive",
    "Autosave",
    "Calibration",
    "Encoded",
    "Entry",
    "FormatError",
    "Stream",
    "cached",
    "checkpoint",
    "compress",
    "dequantize",
    "encode",
    "invalidate",
    "is_stale",
    "open",
    "resume",
    "save",
    "save_quantized",
    "unzip_file",
    "zip_file",
]
