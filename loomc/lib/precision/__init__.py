"""Arrays of 16 bits a number down to 1, and their products. `docs/guides/precision.md` describes them."""

from loomc.lib.precision._adaptive import AdaptiveMatrix
from loomc.lib.precision._packing import PackedArray, pack, quantize, unpack
from loomc.lib.precision._products import dot, matvec
from loomc.lib.precision._profile import Profile, profile

__all__ = ["AdaptiveMatrix", "PackedArray", "Profile", "dot", "matvec", "pack", "profile", "quantize", "unpack"]
