"""The tensors that a program keeps by name from run to run, on the tiles or in remote memory."""

from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects import vertex
from ..dialects.blobs import Blob
from ..dialects.ports import ports_with
from ..dialects.types import Spec
from ..dialects.views import Chain, Reshape, apply_chain, invert_chain
from ..target.dtypes import Array


class Stored(NamedTuple):
    """A parameter, or a piece of the optimizer's state, as one slice of one replica holds it."""

    spec: Spec
    views: Chain
    value: Blob
    """What it starts as. If it `is_sharded`, each replica starts with its shard of this."""
    is_sharded: bool

    def to_tile_order(self, value: Array, copy: bool | None = None) -> Array:
        """Returns a value as a run holds it: after the views, and row-major.

        Unless `copy` is set, a value that already lies so in memory is not copied.
        """
        return np.array(apply_chain(value, self.views), order="C", copy=copy)

    def from_tile_order(self, held: Array) -> Array:
        """Returns the inverse of `to_tile_order`, as a view where that is possible."""
        return apply_chain(held, invert_chain(self.spec.shape, self.views) or ())


def stored_tensors(module: ModuleOp) -> dict[str, Stored]:
    """Returns the parameters of a program, and the optimizer's state in its remote buffers."""
    found, of_optimizer = dict[str, Stored](), ports_with(module, "optimizer_state")
    for op in module.walk():
        if isinstance(op, vertex.ParameterOp):
            found[op.tensor.data] = Stored(op.spec, op.views.data, op.value.data, bool(op.shards))
        elif isinstance(op, vertex.RemoteBufferOp) and op.buffer.data in of_optimizer and op.value:
            value = op.value.data.view(Reshape(op.value.data.shape[1:]))
            found[op.buffer.data] = Stored(op.item, (), value, bool(op.shards))
    return found
