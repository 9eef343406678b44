"""Builds the ops by which a slice of a tensor-parallel program gets its part, or the whole."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ....codelets.combiners import Combiner, identity
from ....dialects import ipu
from ....dialects.blobs import Blob, Sliced
from ....dialects.ipu import GraphBuilder, Tensor
from ....dialects.splits import Split
from ....target.dtypes import INT32, INT64, DType, kind
from .products import from_front


@dataclass(frozen=True)
class Slices:
    """The slices of one of so many replicas."""

    count: int
    replicas: int

    def blob(self, whole: Blob, split: Split) -> Blob:
        """Returns the constant that is each slice's part of `whole`."""
        chains = (split.views_of(whole.shape, n, self.count) for n in range(self.count))
        return Sliced.of_each([whole.view(*chain) for chain in chains])

    def _constant(
        self, graph: GraphBuilder, value: Callable[[int], ArrayLike], dtype: DType
    ) -> Tensor:
        each = [Blob.of(np.array(value(number), dtype)) for number in range(self.count)]
        return graph.constant(Sliced.of_each(each))

    def _collective(self, op_class: type[ipu.IpuOp], x: Tensor, **settings: str) -> Tensor:
        group = {"group": "slices", "group_size": self.count, "replicas": self.replicas}
        return x.builder.op(op_class, x, **group, **settings)

    def combined(self, term: Tensor, combiner: Combiner) -> Tensor:
        """Returns the reduction of all slices' terms."""
        for_bools = {"add": "max", "mul": "min"} if kind(term.dtype) == "b" else {}
        operator = for_bools.get(combiner, combiner)
        return self._collective(ipu.ReplicatedAllReduceOp, term, operator=operator)

    def part(self, whole: Tensor, split: Split) -> Tensor:
        graph, width = whole.builder, split.width(self.count)
        start = self._constant(graph, lambda n: [split.held(n, self.count).start], INT32)
        blocks = whole.reshape(*split.in_blocks(whole.shape, split.block))
        part = graph.op(ipu.DynamicSliceOp, blocks, start, axes=[split.axis + 1], sizes=[width])
        return part.reshape(*split.part_shape(whole.shape, self.count))

    def whole(self, part: Tensor, split: Split) -> Tensor:
        width, axis = split.width(self.count), split.axis + 1
        parts = self._collective(ipu.ReplicatedAllGatherOp, part)
        parts = parts.reshape(self.count, *split.in_blocks(part.shape, width))
        if split.units % self.count:
            owned = (len(split.owned(n, self.count)) for n in range(self.count))
            ends = [parts[n].along(axis, slice(-k, None)) for n, k in enumerate(owned) if k]
            parts = part.builder.concat(ends, axis)[None]
        return parts.moveaxis(0, axis).reshape(*split.whole_shape(part.shape, self.count))

    def owned(self, part: Tensor, split: Split, combiner: Combiner) -> Tensor:
        """Returns `part`, with what leaves a reduction as it is where an earlier slice holds it."""
        if split.units % self.count == 0 or combiner in ("min", "max"):
            return part
        width = split.width(self.count)
        entries = np.arange(part.shape[split.axis]).reshape(-1, *[1] * (part.rank - split.axis - 1))

        def is_owned(number: int) -> ArrayLike:
            return entries % width >= width - len(split.owned(number, self.count))

        mask = self._constant(part.builder, is_owned, np.dtype(bool))
        return mask.where(part, part.builder.constant(identity(combiner, part.dtype), part.dtype))

    def indices(self, whole: Tensor, split: Split, are_checked: bool) -> Tensor:
        """Returns indices into a slice's part, which are out of range for entries that it lacks.

        If they `are_checked`, one that is out of range of the whole stops the run.
        """
        whole = from_front(whole, split.block) if are_checked else whole.astype(INT64)
        start = self._constant(
            whole.builder, lambda n: split.held(n, self.count).start, whole.dtype
        )
        return whole - start

    def gathered(self, op: ipu.GatherOp, split: Split) -> Tensor:
        """Returns the entries that `op` takes from a slice's part, and zeros for others' entries.

        The gather stays a plain one, which needs only some rows of a remote or quantised table.
        """
        graph, width, paired = GraphBuilder.before(op), split.width(self.count), op.batch_axes.data
        own = self.indices(graph.tensor(op.indices), split, not op.zero_out_of_range.data)
        first = self._constant(graph, lambda n: width - len(split.owned(n, self.count)), own.dtype)
        is_owned, table = (own >= first) & (own < width), graph.tensor(op.data)
        rows = graph.gather(table, is_owned.where(own, 0), split.axis, batch_axes=paired)
        before, after = [1] * (split.axis - paired), [1] * (table.rank - split.axis - 1)
        mask = is_owned.reshape(*own.shape[:paired], *before, *own.shape[paired:], *after)
        return mask.where(rows, graph.constant(0, rows.dtype))
