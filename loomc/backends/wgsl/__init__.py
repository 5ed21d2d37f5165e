"""Writes legalised IR as WGSL, for the wgpu device.

wgpu translates every kernel again with naga, whose SPIR-V reader refuses or misreads much that
loomc emits. Its WGSL reader does not.
"""

from loomc.backends.wgsl.kernel import ENTRY, emit

__all__ = ["ENTRY", "emit"]
