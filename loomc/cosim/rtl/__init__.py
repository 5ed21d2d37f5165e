"""The fabric, in PyCDE. Only a process of its own imports this, as `python -m loomc.cosim.rtl`."""
