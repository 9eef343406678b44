"""Gradients of reductions, scans, sorts and the ops on rows."""

from xdsl.ir import SSAValue

from ...dialects import ipu
from ...dialects.ipu import Tensor
from ...target.dtypes import INT32
from .tape import Gradients, gradient, zeros_like
from .widening import widened_again


def zeros_to_ones(x: Tensor) -> Tensor:
    return x.equal(0).where(1, x)


def product_of_others(x: Tensor, nonzero_product: Tensor, zeros: Tensor) -> Tensor:
    """Returns the product of all factors but `x`, without dividing by zero.

    `nonzero_product` is the product of all the nonzero factors, and `zeros` counts the others.
    """
    no_other_zero = zeros.equal(x.equal(0).astype(INT32))
    return no_other_zero.where(nonzero_product / zeros_to_ones(x), 0)


@gradient(ipu.ReduceOp)
def reduce_gradient(op: ipu.ReduceOp, g: Tensor, y: Tensor, x: Tensor) -> Gradients:
    axes = op.axes.data
    if op.combiner.data == "add":
        return [g.broadcast_to(x.shape)]
    if op.combiner.data == "mul":
        product = zeros_to_ones(x).reduce("mul", axes, keepdims=True)
        return [
            g * product_of_others(x, product, x.equal(0).astype(INT32).sum(axes, keepdims=True))
        ]
    winners = x.equal(y)
    ties = winners.astype(INT32).sum(axes, keepdims=True)
    return [winners.where((g.widen() / ties.astype(g.widen().dtype)).astype(g.dtype), 0)]


def _is_selected_from(value: SSAValue) -> bool:
    """Whether a `where` reads `value`, or a view or a cast of it."""
    return any(
        isinstance(op, ipu.WhereOp)
        or (isinstance(op, ipu.ViewOp | ipu.CastOp | ipu.MarkerOp) and _is_selected_from(op.result))
        for op in (use.operation for use in value.uses)
    )


@gradient(ipu.SoftmaxOp)
def softmax_gradient(op: ipu.SoftmaxOp, g: Tensor, y: Tensor, x: Tensor) -> Gradients:
    if _is_selected_from(op.result):
        # A row that is masked throughout is NaN, which attention then replaces by zeros.
        y = (y.map("is_nan") & g.equal(0)).where(0, y)
    g, y = g.widen(), g.builder.tensor(widened_again(g.builder, y.widen().value))
    return [(y * (g - (g * y).sum(op.axis.data, keepdims=True))).astype(x.dtype)]


@gradient(ipu.NormaliseOp)
def normalise_gradient(op: ipu.NormaliseOp, g: Tensor, y: Tensor, x: Tensor) -> Gradients:
    def mean(t: Tensor) -> Tensor:
        return t.mean(op.axis.data, keepdims=True)

    def centred(t: Tensor) -> Tensor:
        return t - mean(t) if op.centre.data else t

    g, y = g.widen(), y.widen()
    scale = (mean(centred(x.widen()).map("square")) + op.epsilon.data).map("rsqrt")
    return [((centred(g) - y * mean(g * y)) * scale).astype(x.dtype)]


@gradient(ipu.SortOp)
def sort_gradient(op: ipu.SortOp, g: Tensor, y: Tensor, x: Tensor) -> Gradients:
    return [ipu.scatter_elements(zeros_like(x), g.builder.tensor(op.indices), g, op.axis.data)]


@gradient(ipu.CumulateOp)
def cumulate_gradient(op: ipu.CumulateOp, g: Tensor, y: Tensor, x: Tensor) -> Gradients:
    graph, axis = g.builder, op.axis.data

    def scan(t: Tensor, combiner: str = "add") -> Tensor:
        return graph.op(ipu.CumulateOp, t, axis=axis, combiner=combiner)

    def suffix_sums(t: Tensor) -> Tensor:
        return scan(t.flip(axis)).flip(axis)

    if op.combiner.data == "add":
        return [suffix_sums(g)]
    if op.combiner.data == "mul":
        zeros = scan(x.equal(0).astype(INT32))
        first_zero = x.equal(0) & zeros.equal(1)
        at_zero = first_zero.where(suffix_sums(g * scan(first_zero.where(1, x), "mul")), 0)
        return [zeros.equal(0).where(suffix_sums(g * y) / zeros_to_ones(x), at_zero)]
    positions = graph.iota(x.shape[axis]).reshape(-1, *[1] * (x.rank - 1 - axis))
    winners = scan(x.equal(y).where(positions, 0), "max")
    return [ipu.scatter_elements(zeros_like(x), winners, g, axis, "add")]
