"""The WGSL front end."""

from loomc.frontends.wgsl.module import lower

__all__ = ["lower"]
