"""The front end for SPIR-V, from any compiler."""

from loomc.frontends.spirv.module import lower, reads_lengths, reflect

__all__ = ["lower", "reads_lengths", "reflect"]
