"""Merges constant scales and shifts with each other, and into the product before them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...codelets.conv.exactness import always_rounds
from ...dialects.dense import compact
from ...dialects.ipu import ConvOp, GraphBuilder, MapOp, ProductOp, constant_of
from ...dialects.ipu.constants import float_limits, freed_bytes
from ...dialects.types import spec_of
from ...target.dtypes import FLOAT32, Array, DType, kind, widen
from ...utils.xdsl_internals import ops_under
from ..rewriting import erase_dead_ops, replace_op
from .support.edges import edge_inputs
from .support.sensitivity import discrete_inputs

_LARGE_SHIFT = 256.0
"""A larger shift may be there to cancel, as in (x - 1e6) * s, so it is applied where it stands."""
_SMALL_SHIFT = 16.0
"""The same limit where the error would stand out: in narrow floats, and on exact values."""
_MAX_SUNK_SHARE = 1 / 16
"""The share of the weights that a scale may make subnormal. A trained layer has a few tiny ones."""


@dataclass(frozen=True)
class IpuFoldAffine(ModulePass):
    """Merges constant scales and shifts with each other, and into the product before them.

    A chain of them ends at a value that has other uses, and before an epsilon. Weights that have
    other uses are not changed.

    Nothing is merged on the way to a floor or a cast to an integer. Values that may be exact, as
    they do not come from trained weights, are also left alone in narrow floats, and on the way to
    a comparison, a logarithm, a root or a divisor.
    """

    name = "ipu-fold-affine"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        erase_dead_ops(op)
        discrete, near_edges = discrete_inputs(op), edge_inputs(op)
        taken: set[Operation] = set()
        with np.errstate(all="ignore"):
            for first in ops_under(op):
                if first in taken or (chain := _step(first)) is None or chain.result in discrete:
                    continue
                is_rounded = _is_rounded_product(chain.x)
                if is_rounded or (chain.dtype == FLOAT32 and chain.result not in near_edges):
                    chain = _extended(chain, is_rounded)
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

    @property
    def dtype(self) -> DType:
        return spec_of(self.x).dtype


def _step(op: Operation) -> _Chain | None:
    if not isinstance(op, MapOp) or op.FUNCTION.name not in ("add", "sub", "mul", "div"):
        return None
    spec, (x, other) = spec_of(op.result), op.operands
    reflected = (constant := constant_of(other)) is None
    if reflected:
        x, constant = other, constant_of(x)
    if constant is None or kind(spec.dtype) != "f" or spec_of(x) != spec or 0 in spec.shape:
        return None
    # In float8, each op's rounding matters too much.
    if spec.dtype.itemsize == 1 or not _is_per_channel(constant := compact(constant)):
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


def _extended(chain: _Chain, is_rounded: bool) -> _Chain:
    """Returns `chain` with as many of the steps after it as can be merged."""
    while (use := chain.result.get_unique_use()) is not None:
        step = _step(use.operation)
        if step is None or step.x is not chain.result:
            break
        if not _is_per_channel(chain.scale, chain.shift, step.scale, step.shift):
            break
        scale, shift = chain.scale * step.scale, chain.shift * step.scale + step.shift
        longer = _Chain(chain.x, chain.ops + step.ops, scale, shift)
        if not (_keeps_digits(chain, step, is_rounded) and _is_representable(longer)):
            break
        chain = longer
    return chain


def _keeps_digits(chain: _Chain, step: _Chain, is_rounded: bool) -> bool:
    """Whether little is lost if the shift of `chain` moves past `step`.

    Where x cancels that shift, the plain ops are exact, but the merged ones err by its last digit.
    """
    moved, added = np.abs(chain.shift * step.scale).max(), np.abs(step.shift).max()
    if 0 < added < moved * float_limits(chain.dtype).epsilon ** 0.5:
        return False  # an epsilon
    if is_rounded:
        return moved <= (_LARGE_SHIFT if chain.dtype == FLOAT32 else _SMALL_SHIFT)
    cancels_large_x = np.abs(chain.shift) > _LARGE_SHIFT * np.abs(chain.scale)
    return moved <= _SMALL_SHIFT and not cancels_large_x.any()


def _is_representable(chain: _Chain) -> bool:
    limits = float_limits(chain.dtype)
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


class _Weights(NamedTuple):
    """A constant operand of a product."""

    op: ProductOp
    position: int
    array: Array
    result_axis: int
    """The axis of the result that this operand alone spans, counted from the end."""
    own_axis: int
    """The operand's own axis for that."""


def _weights_of(result: SSAValue) -> Iterator[_Weights]:
    """The constant operands of the product that gives `result`, if one does."""
    if isinstance(op := result.owner, ProductOp):
        rank = len(spec_of(result).shape)
        axes = {1: (1 - rank, -rank)} if isinstance(op, ConvOp) else {1: (-1, -1), 0: (-2, -2)}
        for position, (result_axis, own_axis) in axes.items():
            if (array := constant_of(op.operands[position])) is not None:
                yield _Weights(op, position, array, result_axis, own_axis)


def _is_rounded_product(result: SSAValue) -> bool:
    """Whether `result` is a product whose last digits already depend on the order of its sums."""
    return any(always_rounds(w.array, w.own_axis, w.array.dtype) for w in _weights_of(result))


def _scale_weights(result: SSAValue, scale: Array) -> bool:
    """Makes the product that gives `result` give `result * scale`, if its weights allow."""
    if not result.has_one_use():
        return False
    varying = {axis for axis in range(-scale.ndim, 0) if scale.shape[axis] > 1}
    for op, position, weights, result_axis, own_axis in _weights_of(result):
        if not varying <= {result_axis} or weights.nbytes > freed_bytes(op.operands[position]):
            continue
        if (scaled := _scaled(weights, scale, own_axis)) is not None:
            op.operands[position] = GraphBuilder.before(op).constant(scaled).value
            return True
    return False


def _scaled(weights: Array, scale: Array, axis: int) -> Array | None:
    """`weights` times `scale` along `axis`, unless they overflow or sink into subnormal numbers."""
    limits, wide = float_limits(weights.dtype), widen(weights)
    scaled = wide * scale.astype(FLOAT32).reshape(-1, *[1] * (-axis - 1))
    magnitudes = np.abs(scaled)
    if not magnitudes.max(initial=0) <= limits.largest:
        return None
    if (subnormal := magnitudes < limits.smallest_normal).any():
        sunk = subnormal & (np.abs(wide) >= limits.smallest_normal)
        others = tuple(other for other in range(-weights.ndim, 0) if other != axis)
        loses_output = subnormal.all(others) & sunk.any(others) & (scale.reshape(-1) != 0)
        if loses_output.any() or sunk.mean() > _MAX_SUNK_SHARE:
            return None
    return scaled.astype(weights.dtype, copy=False)
