"""Writes the fabric's SystemVerilog into the current folder, where PyCDE also leaves its manifest and its logs."""

import sys

from esiaccel.bsp import get_bsp
from pycde import System
from pycde.circt import ir

from loomc.cosim.rtl.fabric import Fabric

system = System(get_bsp("cosim")(Fabric(sys.argv[1] == "host_memory")), name="fabric", output_directory=".")
# Or else each line would end in a Python traceback, with the paths of this machine.
system.mod.operation.attributes["circt.loweringOptions"] = ir.StringAttr.get("locationInfoStyle=none")
system.compile()
system.package()
