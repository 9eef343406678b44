"""Composite ops that summarise a tensor: reductions, the median, a normalisation and a loss."""

import math
from typing import ClassVar

from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def, result_def

from ...target.dtypes import FLOAT16, FLOAT32, INT32, DType, Shape, finite_range, kind
from ..attributes import Flag, Int, Ints, Real, Text
from ..base import require
from ..types import Spec, spec_of
from ..views import require_axes
from .base import define_op, require_same_dtype
from .builder import GraphBuilder, Tensor
from .elements import sort
from .expansion import CompositeOp, float_spec, require_choice
from .reducers import onnx_name_of, reduce, reduced_shape


class _OverAxes(CompositeOp):
    """An op that reduces over `axes`, or over all axes if that is absent."""

    input = operand_def()
    axes = opt_prop_def(Ints)
    keepdims = prop_def(Flag, default_value=Flag(True))

    @property
    def reduced_axes(self) -> Shape:
        rank = len(spec_of(self.input).shape)
        if self.axes is None:
            return tuple(range(rank))
        require_axes(self.axes.data, rank)
        return tuple(sorted(self.axes.data))

    @property
    def reduced_spec(self) -> Spec:
        shape, dtype = spec_of(self.input)
        return Spec(reduced_shape(shape, self.reduced_axes, self.keepdims.data), dtype)


class NamedReduceOp(_OverAxes):
    """An op that applies the reducer `REDUCER`. `REDUCE_OPS` holds a subclass for each."""

    REDUCER: ClassVar[str]
    result = result_def()

    def infer(self) -> list[Spec]:
        spec = spec_of(self.input)
        suits = kind(spec.dtype) != "b" or self.REDUCER in ("max", "min")
        require(suits, f"{self.REDUCER} cannot take {spec}")
        return [self.reduced_spec]

    def expand(self, graph: GraphBuilder, x: Tensor) -> Tensor:
        return reduce(self.REDUCER, x, self.reduced_axes, self.keepdims.data)


REDUCE_OPS: dict[str, type[NamedReduceOp]] = {}
"""The class of each `ipu.reduce_*` op that has a reducer, by the reducer's name."""


def _reduce_op(reducer: str) -> type[NamedReduceOp]:
    op = REDUCE_OPS[reducer] = define_op(
        f"reduce_{reducer}", NamedReduceOp, __name__, REDUCER=reducer
    )
    op.__doc__ = f"ONNX's {onnx_name_of(reducer)} over `axes`, or over all without them."
    return op


ReduceSumOp = _reduce_op("sum")
ReduceProdOp = _reduce_op("prod")
ReduceMaxOp = _reduce_op("max")
ReduceMinOp = _reduce_op("min")
ReduceMeanOp = _reduce_op("mean")
ReduceL1Op = _reduce_op("l1")
ReduceL2Op = _reduce_op("l2")
ReduceSumSquareOp = _reduce_op("sum_square")
ReduceLogSumOp = _reduce_op("log_sum")
ReduceLogSumExpOp = _reduce_op("log_sum_exp")


@irdl_op_definition
class ReduceMedianOp(_OverAxes):
    """The lower median, and its position in the reduced axes, flattened in ascending order."""

    name = "ipu.reduce_median"
    values = result_def()
    indices = result_def()

    @property
    def count(self) -> int:
        return math.prod(spec_of(self.input).shape[axis] for axis in self.reduced_axes)

    def infer(self) -> list[Spec]:
        require(self.count > 0, "an empty axis has no median")
        return [self.reduced_spec, Spec(self.reduced_spec.shape, INT32)]

    def expand(self, graph: GraphBuilder, x: Tensor) -> list[Tensor]:
        axes, rank = self.reduced_axes, (self.count - 1) // 2
        others = [axis for axis in range(x.rank) if axis not in axes]
        rows = x.transpose(*others, *axes).reshape(x.size // self.count, self.count)
        lowest = sort(rows, count=rank + 1)
        return [found[:, rank].reshape(*self.reduced_spec.shape) for found in lowest]


@irdl_op_definition
class GroupNormOp(CompositeOp):
    """Normalises groups of consecutive channels of `[N, C, *field]`, then scales and shifts them.

    The statistics are vectors, with group g of sample n at `n * groups + g`.
    """

    name = "ipu.group_norm"
    input = operand_def()
    scale = operand_def()
    bias = operand_def()
    result = result_def()
    mean = result_def()
    inverse_deviation = result_def()
    groups = prop_def(Int)
    epsilon = prop_def(Real)

    def infer(self) -> list[Spec]:
        (shape, dtype), groups = float_spec(self.input), self.groups.data
        require_same_dtype(*self.operands)
        require(len(shape) >= 2, f"expected a batch and channels, not {list(shape)}")
        divides = groups > 0 and shape[1] % groups == 0
        require(divides, f"the channels of {list(shape)} do not make {groups} groups")
        for vector in map(spec_of, (self.scale, self.bias)):
            require(vector.shape == shape[1:2], f"{vector} does not suit {shape[1]} channels")
        require(self.epsilon.data >= 0, "epsilon cannot be negative")
        return [Spec(shape, dtype), *[Spec((shape[0] * groups,), dtype)] * 2]

    def expand(self, graph: GraphBuilder, x: Tensor, scale: Tensor, bias: Tensor) -> list[Tensor]:
        groups, epsilon = self.groups.data, self.epsilon.data
        rows = x.reshape(x.shape[0] * groups, math.prod(x.shape[1:]) // groups)
        scale, bias = (v.reshape(v.size, *[1] * (x.rank - 2)) for v in (scale, bias))
        y = graph.normalise(rows, 1, epsilon).reshape(*x.shape) * scale + bias
        wide = rows.widen()
        mean = wide.mean(1)
        variance = (wide - mean[:, None]).map("square").mean(1)
        return [y, mean.astype(x.dtype), (variance + epsilon).map("rsqrt").astype(x.dtype)]


_MIN_PROBABILITY, _MIN_DIVISOR, _MIN_HALF_PROBABILITY = 1e-7, 1e-10, 6.104e-5


def _floored_log(p: Tensor, dtype: DType) -> Tensor:
    """PopART's logarithm of probabilities of type `dtype`. Its floors stop no gradient."""
    is_half = dtype == FLOAT16
    y = p.maximum(_MIN_HALF_PROBABILITY if is_half else _MIN_PROBABILITY).map("log")
    divisor = p.maximum(_MIN_HALF_PROBABILITY if is_half else _MIN_DIVISOR)
    return y.with_gradient_of(divisor.with_gradient_of(p).map("log"))


@irdl_op_definition
class NllOp(CompositeOp):
    """The negative log-likelihood of `labels` under `[..., classes]` probabilities.

    A row labelled `ignore_index` gives 0, and does not count towards the mean.
    """

    name = "ipu.nll"
    input = operand_def()
    labels = operand_def()
    result = result_def()
    reduction = prop_def(Text, default_value=Text("mean"))
    ignore_index = opt_prop_def(Int)
    log_input = prop_def(Flag, default_value=Flag(False))

    def infer(self) -> list[Spec]:
        (shape, dtype), labels = float_spec(self.input), spec_of(self.labels)
        require_choice("reduction", self.reduction, ("sum", "mean", "none"))
        require(shape and shape[-1] > 0, f"{list(shape)} has no classes on its last axis")
        suits = kind(labels.dtype) in "iu" and labels.shape == shape[:-1]
        require(suits, f"the labels must be integers of shape {list(shape[:-1])}, not {labels}")
        return [Spec(labels.shape if self.reduction.data == "none" else (), dtype)]

    def expand(self, graph: GraphBuilder, x: Tensor, labels: Tensor) -> Tensor:
        flat = labels.reshape(labels.size)
        counted = self._counted(flat)
        if counted is not None:
            flat = counted.where(flat, 0)  # the ignored label need not be a class
        picked = graph.gather(x.reshape(flat.size, x.shape[-1]), flat, 1, batch_axes=1).widen()
        if not self.log_input.data:
            picked = _floored_log(picked, x.dtype)
        loss = -picked if counted is None else counted.where(-picked, 0)
        if self.reduction.data == "none":
            return loss.astype(x.dtype).reshape(*labels.shape)
        loss = loss.sum()
        if self.reduction.data == "mean":
            rows = graph.constant(flat.size, INT32) if counted is None else counted.astype(INT32)
            loss = loss / rows.sum().maximum(1).astype(FLOAT32)
        return loss.astype(x.dtype)

    def _counted(self, labels: Tensor) -> Tensor | None:
        """Returns a mask of the rows whose label is not ignored, or None if no label can be."""
        lowest, highest = finite_range(labels.dtype)
        if self.ignore_index is None or not lowest <= self.ignore_index.data <= highest:
            return None
        return labels.not_equal(self.ignore_index.data)


__all__ = [
    "REDUCE_OPS",
    "GroupNormOp",
    "NamedReduceOp",
    "NllOp",
    "ReduceL1Op",
    "ReduceL2Op",
    "ReduceLogSumExpOp",
    "ReduceLogSumOp",
    "ReduceMaxOp",
    "ReduceMeanOp",
    "ReduceMedianOp",
    "ReduceMinOp",
    "ReduceProdOp",
    "ReduceSumOp",
    "ReduceSumSquareOp",
]
