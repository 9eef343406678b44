"""The updates of state that the fast run makes in place, and the journal that can undo them."""

from collections.abc import Collection

import numpy as np
from xdsl.ir import Operation, SSAValue

from ..codelets.elementwise import Elementwise
from ..codelets.expression import Expression
from ..codelets.indexing import UpdateAlong
from ..dialects import vertex
from ..target.dtypes import Array
from .work import is_alias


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


def pliable_parameters(assign: Operation | None, state: Collection[str]) -> set[SSAValue]:
    """Returns the parameters that a run replaces and reads only elementwise, such as moments.

    Their arrays may lie in any order. The model's `state` does not count, as it stays row-major.
    """
    held = assign.parameters if isinstance(assign, vertex.AssignOp) else ()
    return {x.result for x in held if x.tensor.data not in state and _is_mapped(x.result)}


def _is_mapped(value: SSAValue) -> bool:
    def maps(op: Operation) -> bool:
        if is_alias(op):
            return _is_mapped(op.results[0])
        if isinstance(op, vertex.RunOp):
            return isinstance(op.codelet.data, Elementwise | Expression)
        return isinstance(op, vertex.AssignOp)

    return all(maps(use.operation) for use in value.uses)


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
