"""Shows xDSL's own tools, such as `xdsl-opt`, the dialects of loomc and of its plug-ins."""

from __future__ import annotations

from functools import partial

from xdsl.universe import Universe

from loomc.dialects import registry
from loomc.driver import plugins

plugins.load()
_DIALECTS = {each.name: each for each in registry.dialects()}
UNIVERSE = Universe(all_dialects={name: partial(_DIALECTS.__getitem__, name) for name in _DIALECTS})
