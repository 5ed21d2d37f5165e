"""The .flow front end."""

from loomc.frontends.flow.module import lower

__all__ = ["lower"]
