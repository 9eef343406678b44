"""The plug-in through which `xdsl-opt` and other xDSL tools find our dialects and passes."""

from xdsl.universe import Universe

from . import registry

UNIVERSE = Universe(all_dialects=registry.dialects(), all_passes=registry.passes())
