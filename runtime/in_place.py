"""The updates of state that the fast run makes in place, and the journal that can undo them."""

from collections.abc import Collection

import numpy as np
from xdsl.ir import Operation

from ..codelets.indexing import UpdateAlong
from ..dialects import vertex
from ..target.dtypes import Array


def updates_in_place(assign: Operation | None, state: Collection[str]) -> dict[Operation, int]:
    """Returns the ops that turn a state into its next value, where nothing else reads the old one.

    Each comes with the axis along which it replaces rows.
    """
    if not isinstance(assign, vertex.AssignOp):
        return {}
    found: dict[Operation, int] = {}
    for held, value in zip(assign.parameters, assign.sent, strict=True):
        op, uses = value.owner, [(use.operation, use.index) for use in held.result.uses]
        if not (isinstance(op, vertex.RunOp) and isinstance(op.codelet.data, UpdateAlong)):
            continue
        if held.tensor.data in state and len(uses) == 2 and (op, 0) in uses:
            found[op] = op.codelet.data.axis
    return found


class Journal:
    """The rows that one run has overwritten."""

    def __init__(self) -> None:
        self._entries: list[tuple[Array, tuple[Array | slice, ...], Array]] = []

    def keep(self, table: Array, indices: Array, axis: int) -> None:
        """Remembers the rows of `table` along `axis` that are about to be replaced."""
        rows = [row for row in set(indices.ravel().tolist()) if 0 <= row < table.shape[axis]]
        where = (*[slice(None)] * (table.ndim + axis), np.array(rows, np.intp))
        self._entries.append((table, where, table[where]))

    def undo(self) -> None:
        while self._entries:
            table, where, rows = self._entries[-1]
            table[where] = rows
            self._entries.pop()
