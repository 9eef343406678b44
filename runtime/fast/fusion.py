"""Runs a chain of elementwise calls piece by piece, so that each piece stays in the cache."""

import math
from collections.abc import Sequence

import numpy as np

from ...codelets.elementwise import Cast, Map
from ...dialects.vertex import ExchangeOp, RunOp, layout_of
from ...target.dtypes import Array, Shape
from .calls import Call

_PIECE_ELEMENTS = 1 << 16


def _shape(call: Call) -> Shape | None:
    """Of the result, if the call is elementwise and large enough to cut."""
    op = call.op
    if not (isinstance(op, RunOp) and isinstance(op.codelet.data, Map | Cast) and call.writes):
        return None
    shape = layout_of(op.results[0]).shape
    return shape if math.prod(shape) >= _PIECE_ELEMENTS else None


def _makes_temporaries(call: Call) -> bool:
    """Without such a call, the pieces would cost more in Python than they save in the cache."""
    codelet = call.op.codelet.data if isinstance(call.op, RunOp) else None
    return isinstance(codelet, Map) and not codelet.row.takes_out


class _Chain:
    def __init__(self, calls: Sequence[Call], shape: Shape) -> None:
        made = {call.writes[0] for call in calls}
        self.reads = tuple(dict.fromkeys(s for call in calls for s in call.reads if s not in made))
        self._shape = shape
        # Among the pieces of the operands, the last place holds the result so far.
        self._steps = [
            (call.function, [-1 if slot in made else self.reads.index(slot) for slot in call.reads])
            for call in calls
        ]

    def _run(self, operands: Sequence[Array]) -> Array:
        values = [*operands, operands[0]]
        for function, places in self._steps:
            values[-1] = function(*[values[place] for place in places])
        return values[-1]

    def __call__(self, *operands: Array) -> Array:
        shape = self._shape
        model = next((x for x in operands if x.shape == shape and all(x.strides)), None)
        if model is None:
            return self._run(operands)
        axis = max(range(len(shape)), key=lambda a: abs(model.strides[a]) * (shape[a] > 1))
        step = max(shape[axis] * _PIECE_ELEMENTS // model.size, 1)
        result: Array | None = None
        for start in range(0, shape[axis], step):
            cut = (*[slice(None)] * axis, slice(start, start + step))
            pieces = [x if x.shape[axis] == 1 else x[cut] for x in operands]
            piece = self._run(pieces)
            overwritten = next(
                (x for x, p in zip(operands, pieces, strict=True) if p is piece), None
            )
            if overwritten is not None:
                result = overwritten
                continue
            result = np.empty_like(model, piece.dtype) if result is None else result
            result[cut] = piece
        assert result is not None
        return result


def fuse(calls: Sequence[Call], shares_storage: set[int]) -> list[Call]:
    """A call joins the chain if it is the last to read the chain's result.

    A call that reads a slot in `shares_storage` is left alone: one piece might overwrite what a
    later piece still has to read through another view.
    """
    fused: list[Call] = []
    chain: list[Call] = []
    frees: list[int] = []

    def close() -> None:
        if not any(map(_makes_temporaries, chain)):
            fused.extend(call._replace(frees=[]) for call in chain[:-1])
            fused.extend(call._replace(frees=frees.copy()) for call in chain[-1:])
        else:
            run = _Chain(chain, _shape(chain[0]) or ())
            fused.append(Call(chain[-1].op, run, run.reads, chain[-1].writes, frees.copy()))
        chain.clear()
        frees.clear()

    for call in calls:
        shape = _shape(call) if shares_storage.isdisjoint(call.reads) else None
        last = chain[-1].writes[0] if chain else None
        if chain and isinstance(call.op, ExchangeOp) and call.op.is_view and _is_apart(call, chain):
            fused.append(call._replace(frees=[]))
            frees += call.frees
            continue
        if not (chain and shape == _shape(chain[0]) and last in call.reads and last in call.frees):
            close()
        if shape is None:
            fused.append(call)
        else:
            chain.append(call)
            frees += call.frees
    close()
    return fused


def _is_apart(call: Call, chain: Sequence[Call]) -> bool:
    return all(link.writes[0] not in call.reads for link in chain)
