"""loomc, a GPU compute compiler."""

__version__ = "0.1.0"
