"""Helpers that the fast run and the checked run share."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation

from ..dialects.module import node_of
from ..dialects.vertex import ExchangeOp, Piece, layout_of
from ..dialects.views import apply_chain
from ..errors import ExecutionError
from ..target.dtypes import Array, DType


def whole_origin(field: int, axis: int) -> Array:
    """Returns where a block starts in the fast run, in which each variable is one block."""
    return np.zeros((), np.int64)


class ExchangeAssembler:
    """A callable that builds the result of an exchange from its sources, all as whole tensors."""

    def __init__(self, op: ExchangeOp, dtype: DType | None = None) -> None:
        layout = layout_of(op.result)
        self._spec = layout.shape, layout.dtype if dtype is None else dtype
        self._fill = None if op.fill is None else op.fill.array
        self._is_view, self._taken = op.is_view, op.taken
        self._pieces: list[tuple[Piece, tuple[slice, ...]]] = [
            (piece, tuple(slice(r.start, r.stop, r.step) for r in ranges))
            for _, piece, ranges in op.placed_pieces()
        ]

    def __call__(self, *sources: Array) -> Array:
        if self._is_view:
            return apply_chain(sources[0], self._pieces[0][0].views)
        if self._taken is not None:
            rows, axis = self._taken
            result = np.take(sources[0], rows, axis)
            if self._fill is not None:
                result[(*[slice(None)] * axis, rows < 0)] = self._fill
            return result
        result = np.empty(*self._spec) if self._fill is None else self._filled()
        for source, (piece, where) in zip(sources, self._pieces, strict=True):
            result[(*where, ...)] = apply_chain(source, piece.views)
        return result

    def _filled(self) -> Array:
        result = np.empty(*self._spec)
        if len(self._pieces) != 1 or self._pieces[0][0].strides:
            result[...] = self._fill
            return result
        # Around one dense piece, only the border needs writing.
        for axis, cut in enumerate(self._pieces[0][1]):
            along = np.moveaxis(result, axis, 0)
            along[: cut.start] = along[cut.stop :] = self._fill
        return result


def as_results(results: Array | Sequence[Array]) -> Sequence[Array]:
    """Returns what a codelet returned as a sequence, even if it is a single array."""
    return (results,) if isinstance(results, np.ndarray) else results


def error_at(op: Operation, error: Exception) -> ExecutionError:
    """Returns `error`, such as an index out of range, as one that names the node of `op`."""
    return ExecutionError(f"{node_of(op)}: {error}")
