"""Merges constant scales and shifts with each other, and into the product before them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...analysis.graph.weights import is_rounded_product, weights_of
from ...dialects.blobs import Blob
from ...dialects.ipu import GraphBuilder, MapOp
from ...dialects.ipu.constants import blob_of, float_limits, freed_bytes
from ...dialects.types import spec_of
from ...target.dtypes import FLOAT32, Array, DType, kind
from ..rewriting import erase_dead_ops, replace_op
from .support.folding import LARGE_SHIFT, Leeway, may_join, scaled_weights


@dataclass(frozen=True)
class IpuFoldAffine(ModulePass):
    """Merges constant scales and shifts with each other, and into the product before them.

    A chain of them ends at a value that has other uses, and before an epsilon. Weights that have
    other uses are not changed.

    Nothing is merged on the way to a floor or a cast to an integer, nor just before a comparison,
    a logarithm, a root or a divisor. Values that do not come from trained weights are left alone
    anywhere on the way to those, and in narrow floats.
    """

    name = "ipu-fold-affine"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        erase_dead_ops(op)
        leeway = Leeway(op)
        taken: set[Operation] = set()
        with np.errstate(all="ignore"):
            for first in list(op.walk()):
                if first in taken or (chain := _step(first)) is None:
                    continue
                is_rounded = is_rounded_product(chain.x)
                has_digits = is_rounded or chain.dtype == FLOAT32
                if has_digits and leeway.allows(chain.result, is_rounded):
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
    reflected = (constant := blob_of(other)) is None
    if reflected:
        x, constant = other, blob_of(x)
    if constant is None or kind(spec.dtype) != "f" or spec_of(x) != spec or 0 in spec.shape:
        return None
    # In float8, each op's rounding matters too much.
    if spec.dtype.itemsize == 1 or not _is_per_channel(constant := constant.compact()):
        return None
    c, one, zero = constant.array.astype(np.float64), np.array(1.0), np.array(0.0)
    match op.FUNCTION.name, reflected:
        case "add", _:
            return _Chain(x, (op,), one, c)
        case "sub", _:
            return _Chain(x, (op,), -one, c) if reflected else _Chain(x, (op,), one, -c)
        case "mul", _:
            return _Chain(x, (op,), c, zero)
        case _:
            return None if reflected else _Chain(x, (op,), 1 / c, zero)


def _is_per_channel(*arrays: Array | Blob) -> bool:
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
    """Whether little is lost if the shift of `chain` moves past `step`."""
    cancels_large_x = np.abs(chain.shift) > LARGE_SHIFT * np.abs(chain.scale)
    if not is_rounded and cancels_large_x.any():
        return False
    return may_join(chain.shift * step.scale, step.shift, chain.dtype, is_rounded)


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


def _scale_weights(result: SSAValue, scale: Array) -> bool:
    """Makes the product that gives `result` give `result * scale`, if its weights allow."""
    if not result.has_one_use():
        return False
    varying = {axis for axis in range(-scale.ndim, 0) if scale.shape[axis] > 1}
    for op, position, weights, result_axis, own_axis in weights_of(result):
        if not varying <= {result_axis} or weights.nbytes > freed_bytes(op.operands[position]):
            continue
        if (scaled := scaled_weights(weights, scale, own_axis)) is not None:
            op.operands[position] = GraphBuilder.before(op).constant(scaled).value
            return True
    return False
