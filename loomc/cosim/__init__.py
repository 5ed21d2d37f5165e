"""Simulated hardware for a session to drive: a configurable fabric, and Verilator's simulation of it or of your RTL."""

from loomc.cosim.build import write_rtl
from loomc.cosim.simulator import Simulator

__all__ = ["Simulator", "write_rtl"]
