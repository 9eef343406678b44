"""The `ipu-fold-operand-scales` pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...analysis.graph.weights import is_rounded_product
from ...dialects import ipu
from ...dialects.blobs import Blob
from ...dialects.ipu import GraphBuilder
from ...dialects.ipu.constants import blob_of, freed_bytes, uniform_value
from ...dialects.types import spec_of
from ...target.dtypes import FLOAT32, Array
from ..rewriting import erase_dead_ops, replace_op
from .support.folding import Leeway, may_join, scaled_weights

_MAX_FACTOR = 64.0
"""A constant this large, or a scale this many times below 1, may be there for the range's sake."""


def _constant_operand(op: object, kind: type[ipu.MapOp]) -> tuple[SSAValue, Blob] | None:
    """The other operand and the constant, if `op` is a float32 `kind` with a moderate constant."""
    if not isinstance(op, kind) or spec_of(op.result).dtype != FLOAT32:
        return None
    for x, other in (op.operands, op.operands[::-1]):
        if x.type != op.result.type or (constant := blob_of(other)) is None:
            continue
        if constant.statistics.is_finite and constant.statistics.magnitude <= _MAX_FACTOR:
            return x, constant
    return None


def _only_reader(value: SSAValue) -> Operation | None:
    use = value.get_unique_use()
    return use and use.operation


class _NormTail(NamedTuple):
    """The scale and shift for each feature that follow a norm, and the products that read them."""

    normalised: SSAValue
    last: ipu.MapOp
    scale: Blob
    shift: Blob | None
    products: list[ipu.MatMulOp]


def _dense_layers(value: SSAValue, features: int) -> Iterator[ipu.MatMulOp | None]:
    """Each reader of `value` if it multiplies the rows by weights of its own, and else None."""
    for use in value.uses:
        op = use.operation
        if isinstance(op, ipu.ReshapeOp) and op.shape.data[-1:] == (features,):
            yield from _dense_layers(op.result, features)
        elif isinstance(op, ipu.MatMulOp) and use.index == 0:
            weights = blob_of(op.rhs)
            is_own = weights is not None and weights.nbytes <= freed_bytes(op.rhs)
            yield op if is_own and len(spec_of(op.rhs).shape) == 2 else None
        else:
            yield None


def _find_tail(op: ipu.MapOp) -> _NormTail | None:
    """The tail that starts at `op`, if all that reads it is dense layers."""
    if (scaled := _constant_operand(op, ipu.MulOp)) is None:
        return None
    (x, scale), last, shift = scaled, op, None
    if not isinstance(ipu.viewed_source(x)[0].owner, ipu.NormaliseOp):
        return None
    if isinstance(add := _only_reader(op.result), ipu.AddOp):
        if (shifted := _constant_operand(add, ipu.AddOp)) is None:
            return None
        last, shift = add, shifted[1]
    features = spec_of(x).shape[-1]
    if any(c is not None and c.shape[-1:] != (c.size,) for c in (scale, shift)):
        return None
    readers = list(_dense_layers(last.result, features))
    products = [product for product in readers if product is not None]
    # A shift becomes a bias, which is free only where there is one already.
    has_biases = all(_bias_of(product) is not None for product in products)
    if not products or len(products) < len(readers) or not (shift is None or has_biases):
        return None
    return _NormTail(x, last, scale, shift, products)


class _Folded(NamedTuple):
    """A dense layer's weights with the scale in them, and its bias with the shift, if any."""

    weights: Blob
    bias: Array | None


def _bias_of(product: ipu.MatMulOp) -> Array | None:
    biased = _constant_operand(_only_reader(product.result), ipu.AddOp)
    return None if biased is None else biased[1].array


def _fold_weights(tail: _NormTail, leeway: Leeway) -> list[_Folded] | None:
    """The new constants of each product of `tail`, or None if they would do more than round."""
    layers: list[_Folded] = []
    for op in tail.products:
        weights = blob_of(op.rhs)
        assert weights is not None
        is_rounded, bias = is_rounded_product(op.result), None
        if not leeway.allows(op.result, is_rounded):
            return None
        if (scaled := scaled_weights(weights, tail.scale.array, -2)) is None:
            return None
        if tail.shift is not None and (bias := _bias_of(op)) is not None:
            with np.errstate(all="ignore"):
                moved = np.broadcast_to(tail.shift.array.ravel(), weights.shape[0]) @ weights.read()
            if not may_join(moved, bias, FLOAT32, is_rounded):
                return None
            bias = bias + moved
        layers.append(_Folded(scaled, bias))
    return layers


def _remove_tail(tail: _NormTail, layers: Sequence[_Folded]) -> None:
    for product, (weights, bias) in zip(tail.products, layers, strict=True):
        product.operands[1] = GraphBuilder.before(product).constant(weights).value
        if bias is not None and (add := _only_reader(product.result)):
            add.operands = [product.result, GraphBuilder.before(add).constant(bias).value]
    replace_op(tail.last, [tail.normalised])


def _scalar_scale(operand: SSAValue) -> tuple[ipu.MapOp, int, float] | None:
    """The op that scales `operand` alone by one number, that number's position, and the number."""
    while operand.has_one_use() and isinstance(view := operand.owner, ipu.ViewOp):
        operand = view.input
    op = operand.owner
    if operand.has_one_use() and (scaled := _constant_operand(op, ipu.MulOp)):
        assert isinstance(op, ipu.MulOp)
        position = 1 - op.operands.index(scaled[0])
        factor = uniform_value(op.operands[position])
        if factor is not None and abs(factor) >= 1 / _MAX_FACTOR:
            return op, position, factor
    return None


def _merge_scalars(product: ipu.MatMulOp) -> None:
    """Scales only the smaller operand where both are scaled, as queries and keys often are."""
    smaller, larger = sorted(product.operands, key=lambda x: np.prod(spec_of(x).shape))
    if (kept := _scalar_scale(smaller)) and (dropped := _scalar_scale(larger)):
        (op, position, factor), (other, other_position, other_factor) = kept, dropped
        if abs(other_factor) > 1:  # it might make the smaller operand overflow
            return
        merged = GraphBuilder.before(op).constant(factor * other_factor, FLOAT32)
        op.operands[position] = merged.value
        replace_op(other, [other.operands[1 - other_position]])


@dataclass(frozen=True)
class IpuFoldOperandScales(ModulePass):
    """Removes constant scales and shifts from the operands of float32 matrix products.

    Those of a norm go into the weights and biases of the dense layers that read it, and two scalar
    factors become one. The guards are those of `ipu-fold-affine`.
    """

    name = "ipu-fold-operand-scales"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        erase_dead_ops(op)
        leeway = Leeway(op)
        ops = list(op.walk())
        tails = [tail for x in ops if isinstance(x, ipu.MulOp) and (tail := _find_tail(x))]
        for tail, layers in [(tail, _fold_weights(tail, leeway)) for tail in tails]:
            if layers is not None:
                _remove_tail(tail, layers)
        for inner in ops:
            # Like trained weights, factors such as 1 / sqrt(d) round the products anyway.
            if isinstance(inner, ipu.MatMulOp) and leeway.allows(inner.result, is_rounded=True):
                _merge_scalars(inner)
        erase_dead_ops(op)
