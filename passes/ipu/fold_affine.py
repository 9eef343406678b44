"""Merges constant scales and shifts with each other, and into the product before them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...dialects.dense import compact
from ...dialects.ipu import ConvOp, GraphBuilder, MapOp, ProductOp, constant_of
from ...dialects.ipu.constants import float_limits, freed_bytes
from ...dialects.types import spec_of
from ...target.dtypes import FLOAT32, Array, DType, kind, widen
from ..rewriting import erase_dead_ops, replace_op

_LARGEST_MOVED_SHIFT = 256.0
"""A larger shift may be there to cancel, as in (x - 1e6) * s, so it is applied where it stands."""


@dataclass(frozen=True)
class IpuFoldAffine(ModulePass):
    """Merges constant scales and shifts with each other, and into the product before them.

    A chain of them ends at a value that has other uses. Weights that have other uses are not
    changed.
    """

    name = "ipu-fold-affine"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        erase_dead_ops(op)
        taken: set[Operation] = set()
        with np.errstate(all="ignore"):
            for first in list(op.walk()):
                if first not in taken and (chain := _longest_chain(first)) is not None:
                    taken.update(chain.ops)
                    _rewrite(chain)
        erase_dead_ops(op)


class _Chain(NamedTuple):
    """Ops that compute `x * scale + shift`. Both are float64, and vary along at most one axis."""

    x: SSAValue
    ops: tuple[Operation, ...]
    scale: Array
    shift: Array

    @property
    def result(self) -> SSAValue:
        return self.ops[-1].results[0]


def _step(op: Operation) -> _Chain | None:
    if not isinstance(op, MapOp) or op.FUNCTION.name not in ("add", "sub", "mul", "div"):
        return None
    spec, (x, other) = spec_of(op.result), op.operands
    reflected = (constant := constant_of(other)) is None
    if reflected:
        x, constant = other, constant_of(x)
    if constant is None or kind(spec.dtype) != "f" or spec_of(x) != spec or 0 in spec.shape:
        return None
    if not _is_per_channel(constant := compact(constant)):
        return None
    c, one, zero = constant.astype(np.float64), np.array(1.0), np.array(0.0)
    match op.FUNCTION.name, reflected:
        case "add", _:
            return _Chain(x, (op,), one, c)
        case "sub", _:
            return _Chain(x, (op,), -one, c) if reflected else _Chain(x, (op,), one, -c)
        case "mul", _:
            return _Chain(x, (op,), c, zero)
        case _:
            return None if reflected else _Chain(x, (op,), 1 / c, zero)


def _is_per_channel(*arrays: Array) -> bool:
    return sum(n > 1 for n in np.broadcast_shapes(*(array.shape for array in arrays))) <= 1


def _longest_chain(first: Operation) -> _Chain | None:
    chain = _step(first)
    while chain is not None and (use := chain.result.get_unique_use()) is not None:
        step = _step(use.operation)
        if step is None or step.x is not chain.result:
            break
        if not _is_per_channel(chain.scale, chain.shift, step.scale, step.shift):
            break
        scale, moved = chain.scale * step.scale, chain.shift * step.scale
        longer = _Chain(chain.x, chain.ops + step.ops, scale, moved + step.shift)
        if not (np.abs(moved).max() <= _LARGEST_MOVED_SHIFT and _is_representable(longer)):
            break
        chain = longer
    return chain


def _is_representable(chain: _Chain) -> bool:
    limits = float_limits(spec_of(chain.x).dtype)
    scales, shifts = np.abs(chain.scale), np.abs(chain.shift)
    underflows = ((scales > 0) & (scales < limits.smallest_normal)).any()
    return not underflows and scales.max() <= limits.largest and shifts.max() <= limits.largest


def _rewrite(chain: _Chain) -> None:
    if not _is_representable(chain):
        return
    scales, shifts = bool((chain.scale != 1).any()), bool(chain.shift.any())
    if scales and _scale_weights(chain.x, chain.scale):
        scales = False
    elif scales + shifts >= len(chain.ops) or len(chain.ops) == 1:
        return
    builder = GraphBuilder.before(chain.ops[-1])
    y = builder.tensor(chain.x)
    if scales:
        y *= builder.constant(chain.scale, y.dtype)
    if shifts:
        y += builder.constant(chain.shift, y.dtype)
    replace_op(chain.ops[-1], [y.value])
    for op in reversed(chain.ops[:-1]):
        op.detach()
        op.erase()


def _scale_weights(result: SSAValue, scale: Array) -> bool:
    """Makes the product that gives `result` give `result * scale`, if its weights allow."""
    op = result.owner
    if not isinstance(op, ProductOp) or not result.has_one_use():
        return False
    # For each operand: the axis of the result that it alone spans, and its own axis for that.
    rank = len(spec_of(result).shape)
    channels = {1: (1 - rank, -rank)} if isinstance(op, ConvOp) else {1: (-1, -1), 0: (-2, -2)}
    varying = {axis for axis in range(-scale.ndim, 0) if scale.shape[axis] > 1}
    for position, (result_axis, own_axis) in channels.items():
        operand = op.operands[position]
        if not varying <= {result_axis} or not (freed := freed_bytes(operand)):
            continue
        weights = constant_of(operand)
        if weights is None or weights.nbytes > freed:
            continue
        factors = scale.astype(FLOAT32).reshape(-1, *[1] * (-own_axis - 1))
        if (scaled := _rounded(widen(weights) * factors, weights.dtype)) is not None:
            op.operands[position] = GraphBuilder.before(op).constant(scaled).value
            return True
    return False


def _rounded(weights: Array, dtype: DType) -> Array | None:
    """`weights` as `dtype`, unless they overflow it or sink into its subnormal numbers."""
    limits = float_limits(dtype)
    largest = max(weights.max(initial=0), -weights.min(initial=0))
    fits = limits.smallest_normal / limits.epsilon**0.5 <= largest <= limits.largest
    return weights.astype(dtype, copy=False) if fits else None
