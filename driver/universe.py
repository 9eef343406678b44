"""The plug-in through which `xdsl-opt` and other xDSL tools find our dialects and passes."""

from collections.abc import Callable
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.universe import Universe

from .pipeline import registry


def _standalone(load: Callable[[], type[ModulePass]]) -> type[ModulePass]:
    """A pass that also does what our own tools do around each pass, as other tools will not."""
    # Every xDSL tool loads this module, whether or not it meets our IR.
    from ..dialects.overwrites import drop_illegal_overwrites
    from .files.side_file import large_blobs

    pass_class = load()

    def apply(self: ModulePass, ctx: Context, op: ModuleOp) -> None:
        stored = {id(blob): blob for blob in large_blobs(op) if not blob.is_embedded}
        pass_class.apply(self, ctx, op)
        drop_illegal_overwrites(op)
        for blob in large_blobs(op):
            blob.is_embedded = id(blob) not in stored

    return type(pass_class.__name__, (pass_class,), {"apply": apply, "__doc__": pass_class.__doc__})


UNIVERSE = Universe(
    all_dialects=registry.dialects(),
    all_passes={name: partial(_standalone, load) for name, load in registry.passes().items()},
)
