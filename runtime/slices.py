"""The slices of a tensor-parallel program: the module of each, and its part of the parameters."""

from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects import vertex
from ..dialects.blobs import Sliced
from ..dialects.dense import Dense
from ..dialects.entries import entries_beside, programs_of
from ..dialects.module import replicas_of, slices_of
from ..dialects.ports import ports_with, splits_of
from ..dialects.replicas import shard_of
from ..dialects.splits import Split
from ..dialects.types import Spec
from ..dialects.views import apply_chain
from ..dialects.weight_store import replace_constants
from ..errors import InvalidInputError
from ..target.dtypes import Array
from .stored import Stored


class Slice:
    """A program with the constants of one slice, and the ops of it that the host serves."""

    def __init__(self, module: ModuleOp, number: int) -> None:
        def own(dense: Dense) -> Dense:
            if not isinstance(blob := dense.data, Sliced):
                return dense
            if len(blob.slices) != (count := slices_of(module)):
                raise InvalidInputError(f"a {blob.spec} constant is not for {count} slices")
            return Dense.symbol(blob.of_slice(number))

        if slices_of(module) > 1:
            whole = (module.parent_op() or module).clone()
            assert isinstance(whole, ModuleOp)
            replace_constants(whole, own)
            module = programs_of(whole)[entries_beside(module).index(module)]
        self.module = module
        self.collectives = [op for op in module.walk() if isinstance(op, vertex.CollectiveOp)]
        loaded = *module.get_toplevel_object().walk(), *module.ops
        declared = (x for x in loaded if isinstance(x, vertex.RemoteBufferOp))
        by_name = ports_with(module, "optimizer_state")
        self.buffers = {x.buffer.data: x for x in declared if x.buffer.data not in by_name}
        """The remote buffers, but for those that a `State` holds as parameters."""


class Parts:
    """Converts between whole parameters and the parts that slices and replicas hold.

    What a replica has of a sharded tensor is a vector: its shard from each of its slices in turn.
    """

    def __init__(self, module: ModuleOp, stored: Mapping[str, Stored]) -> None:
        self.count, self._replicas = slices_of(module), replicas_of(module)
        self.sharded = {name: x for name, x in stored.items() if x.is_sharded}
        self._whole_splits = splits_of(module)
        self._splits = self._whole_splits | {
            name: Split(0, self.count * x.spec.shape[0], self.count)
            for name, x in self.sharded.items()
        }

    def replica_spec(self, name: str, part: Spec) -> Spec:
        """Returns the type of what a replica holds, given that of a slice's part."""
        return self._joined_spec(self._splits.get(name), part)

    def unsharded_spec(self, name: str) -> Spec:
        return self._joined_spec(self._whole_splits.get(name), self.sharded[name].value.spec)

    def _joined_spec(self, split: Split | None, part: Spec) -> Spec:
        return part._replace(shape=split.whole_shape(part.shape, self.count)) if split else part

    def _part(self, split: Split | None, x: Array, number: int) -> Array:
        return apply_chain(x, split.views_of(x.shape, number, self.count)) if split else x

    def of(self, values: Mapping[str, Array], number: int) -> dict[str, Array]:
        """Returns a slice's part of each of a replica's values, as a view if it can."""
        return {name: self._part(self._splits.get(name), x, number) for name, x in values.items()}

    def joined(self, name: str, parts: Sequence[Array]) -> Array:
        return split.joined(parts) if (split := self._splits.get(name)) else parts[0]

    def of_replica(self, values: Mapping[str, Array], replica: int) -> dict[str, Array]:
        """Returns what a replica holds of these whole values."""

        def shards(name: str) -> Array:
            split = self._whole_splits.get(name)
            parts = (self._part(split, values[name], number) for number in range(self.count))
            return np.concatenate([shard_of(x, replica, self._replicas) for x in parts])

        return {name: shards(name) if name in self.sharded else x for name, x in values.items()}

    def unsharded(self, name: str, held: Sequence[Array]) -> Array:
        """Returns a whole tensor, from what each replica holds of it."""
        part, split = self.sharded[name].value, self._whole_splits.get(name)
        rows = np.concatenate([x.reshape(self.count, -1) for x in held], axis=1)
        parts = [row[: part.size].reshape(part.shape) for row in rows]
        return split.joined(parts) if split else parts[0]
