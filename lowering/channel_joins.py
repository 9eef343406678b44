"""Joins values along their channels by joining the constants from which they are computed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from ..dialects import ipu
from ..dialects.blobs import SMALL_ELEMENTS, Blob
from ..dialects.ipu import GraphBuilder, Tensor
from ..dialects.ipu.constants import blob_of, freed_bytes, uniform_value
from ..dialects.origins import attributes_to_match
from ..dialects.types import spec_of
from ..dialects.views import Broadcast


def are_alike(ops: Sequence[object]) -> bool:
    """Whether `ops` are the same elementwise op, in one block, but for their operands."""
    first = ops[0]
    return isinstance(first, ipu.ElementwiseOp) and all(
        isinstance(op, type(first))
        and (op.parent, op.properties, attributes_to_match(op))
        == (first.parent, first.properties, attributes_to_match(first))
        for op in ops
    )


class Channels(NamedTuple):
    """Runs of channels that are to lie side by side, in ops that go just ahead of `before`."""

    axis: int
    """The channels' axis, counted from the end."""
    counts: Sequence[int]
    before: Operation

    def can_join(self, values: Sequence[SSAValue]) -> bool:
        """Whether `joined` can take these values, one for each run, and leave nothing twice."""
        if self._is_shared(values):
            return True
        if len({self._without_channels(x) for x in values}) > 1:
            return False
        blobs = [blob for x in values if (blob := blob_of(x)) is not None]
        if len(blobs) == len(values):
            return all(
                blob.size <= SMALL_ELEMENTS
                or (freed_bytes(x) == blob.nbytes and self._extent(x) == count)
                for x, blob, count in zip(values, blobs, self.counts, strict=True)
            )
        ops = [x.owner for x in values if isinstance(x.owner, Operation) and x.has_one_use()]
        return (
            len(ops) == len(values)
            and are_alike(ops)
            and [*map(self._extent, values)] == [*self.counts]
            and all(map(self.can_join, zip(*(op.operands for op in ops), strict=True)))
        )

    def joined(self, values: Sequence[SSAValue], graph: GraphBuilder) -> Tensor:
        """A tensor that broadcasts to the values side by side."""
        if self._is_shared(values):
            first = graph.tensor(values[0])
            return first if (data := blob_of(first.value)) is None else graph.constant(data)
        blobs = [blob for x in values if (blob := blob_of(x)) is not None]
        if len(blobs) == len(values):
            runs = ((count, *[1] * (-1 - self.axis)) for count in self.counts)
            pairs = zip(blobs, runs, strict=True)
            parts = [x.view(Broadcast(np.broadcast_shapes(x.shape, run))) for x, run in pairs]
            return graph.constant(Blob.join(parts, self.axis))
        ops = [x.owner for x in values if isinstance(x.owner, ipu.ElementwiseOp)]
        operands = [self.joined(xs, graph) for xs in zip(*(op.operands for op in ops), strict=True)]
        return graph.op(type(ops[0]), *operands, **ops[0].settings())

    def _extent(self, value: SSAValue) -> int:
        shape = spec_of(value).shape
        return shape[self.axis] if len(shape) >= -self.axis else 1

    def _without_channels(self, value: SSAValue) -> object:
        shape, dtype = spec_of(value)
        return dtype, tuple(n for axis, n in enumerate(shape, -len(shape)) if axis != self.axis)

    def _is_shared(self, values: Sequence[SSAValue]) -> bool:
        """Whether the values are one, which is the same for all channels and is ready in time."""
        first, owner = values[0], values[0].owner
        if any(spec_of(x) != spec_of(first) for x in values) or self._extent(first) != 1:
            return False
        if min(self.counts) == 1:  # one channel cannot be told from a broadcast
            return False
        if uniform_value(first) is not None:
            return len({repr(uniform_value(x)) for x in values}) == 1  # repr tells -0 from 0
        if isinstance(owner, Operation) and owner.parent is self.before.parent:
            return len(set(values)) == 1 and owner.is_before_in_block(self.before)
        return len(set(values)) == 1
