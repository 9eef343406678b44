"""Rewrites `ipu` ops to fewer or cheaper ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...codelets.combiners import identity
from ...dialects import ipu, views
from ...dialects.ipu import MAP_OPS, GraphBuilder, Tensor, constant_of, viewed_source
from ...dialects.ipu.base import PureOp
from ...dialects.overwrites import drop_illegal_overwrites
from ...dialects.types import spec_of
from ...target.dtypes import INT64, Shape, compute_dtype, kind
from ..rewriting import Rule, apply_rules
from .support.constants import uniform_value
from .support.idioms import fuse_gelu, fuse_normalise


@dataclass(frozen=True)
class IpuSimplify(ModulePass):
    """Only powers and fused idioms may round differently; the other rewrites are exact."""

    name = "ipu-simplify"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, _RULES, until_stable=True)
        drop_illegal_overwrites(op)


def _merge_views(op: ipu.ViewOp, builder: GraphBuilder) -> Tensor | None:
    source, chain = viewed_source(op.result)
    shape = spec_of(source).shape
    shorter = views.simplify_chain(shape, _join_flips(shape, chain))
    return None if shorter == chain else builder.tensor(source).view(*shorter)


def _join_flips(shape: Shape, chain: views.Chain) -> views.Chain:
    """Moves a flip down to the next one, if the views between them keep its axes whole."""
    flips = [(at, view) for at, view in enumerate(chain) if isinstance(view, views.Flip)]
    if len(flips) < 2:
        return chain
    (start, flip), (stop, _) = flips[-2:]
    shape, axes = views.chain_shape(shape, chain[:start]), flip.axes
    for view in chain[start + 1 : stop]:
        if (axes := _axes_after(view, shape, axes)) is None:
            return chain
        shape = view.shape_after(shape)
    return (*chain[:start], *chain[start + 1 : stop], views.Flip(axes), *chain[stop:])


def _axes_after(view: views.View, shape: Shape, axes: Shape) -> Shape | None:
    if isinstance(view, views.Transpose):
        return tuple(sorted(map(view.perm.index, axes)))
    if not isinstance(view, views.Reshape) or 0 in shape:
        return None
    # A reshape keeps an axis if one has the same extent, and as many elements before it.
    new = {(math.prod(view.shape[:axis]), n): axis for axis, n in enumerate(view.shape)}
    old = [(math.prod(shape[:axis]), shape[axis]) for axis in axes if shape[axis] > 1]
    return tuple(new[key] for key in old) if all(key in new for key in old) else None


def _fill_from_nothing(op: PureOp, builder: GraphBuilder) -> Tensor | None:
    """An empty result, or one of empty operands, is a constant."""
    shape, dtype = spec_of(op.result)
    if 0 in shape:
        is_plain = isinstance(op, ipu.ConstantOp)
        return None if is_plain else builder.constant(np.zeros(shape, dtype))
    if not op.operands or 0 not in spec_of(op.operands[0]).shape:
        return None
    if isinstance(op, ipu.ReduceOp):
        return builder.full(shape, identity(op.combines_with, dtype), dtype)
    if isinstance(op, ipu.PadOp):
        return builder.full(shape, op.fill.array, dtype)
    return builder.full(shape, 0, dtype) if isinstance(op, ipu.ProductOp) else None


def _drop_empty_parts(op: ipu.ConcatOp, builder: GraphBuilder) -> Tensor | None:
    parts = [part for part in map(builder.tensor, op.inputs) if part.size]
    shrinks = len(parts) == 1 or 0 < len(parts) < len(op.inputs)
    return builder.concat(parts, op.axis.data) if shrinks else None


def _drop_same_shape(op: ipu.PadOp | ipu.ReduceOp, builder: GraphBuilder) -> Tensor | None:
    return builder.tensor(op.input) if op.input.type == op.result.type else None


def _drop_cast(op: ipu.CastOp, builder: GraphBuilder) -> Tensor | None:
    """A cast to the same type, or back from a type that lost nothing."""
    source = builder.tensor(op.input)
    if source.dtype == op.to.data:
        return source
    if isinstance(earlier := op.input.owner, ipu.CastOp):
        original = builder.tensor(earlier.input)
        wider = kind(source.dtype) in "iu" and np.can_cast(original.dtype, source.dtype)
        lossless = wider or source.dtype == compute_dtype(original.dtype)
        if lossless and original.dtype == op.to.data:
            return original
    return None


_NEUTRAL = {"add": (-0.0, (1, 0)), "sub": (0.0, (1,)), "mul": (1.0, (1, 0)), "div": (1.0, (1,))}
"""The element that changes nothing, and the sides it may stand on. x + 0.0 would lose a -0.0."""


def _drop_neutral(op: ipu.MapOp, builder: GraphBuilder) -> Tensor | None:
    neutral, sides = _NEUTRAL[op.FUNCTION.name]
    shape, dtype = spec_of(op.result)
    for side in sides:
        if (value := uniform_value(op.operands[side])) is None or value != neutral:
            continue
        if kind(dtype) != "f" or math.copysign(1, value) == math.copysign(1, neutral):
            return builder.tensor(op.operands[1 - side]).broadcast_to(shape)
    return None


def _choose_branch(op: ipu.MapOp, builder: GraphBuilder) -> Tensor | None:
    if (condition := uniform_value(op.operands[0])) is None:
        return None
    return builder.tensor(op.operands[1 if condition else 2]).broadcast_to(spec_of(op.result).shape)


def _has_no_sign(value: SSAValue, depth: int = 8) -> bool:
    """Whether no element can be below zero or -0.0, as in a variance."""
    if (constant := uniform_value(value)) is not None:
        return math.copysign(1, constant) > 0
    op = value.owner
    if isinstance(op, ipu.MapOp):
        name = op.FUNCTION.name
        if name in ("square", "abs", "exp") or (name == "mul" and len(set(op.operands)) == 1):
            return True
        keeps = name in ("add", "mul", "div")
    elif isinstance(op, ipu.ReduceOp):
        keeps = op.combiner.data == "add"
    elif isinstance(op, ipu.CastOp | ipu.ViewOp):
        keeps = kind(spec_of(op.operands[0]).dtype) == "f"
    else:
        return False
    return keeps and depth > 0 and all(_has_no_sign(x, depth - 1) for x in op.operands)


def _root(x: Tensor, function: str, at_minus_infinity: float) -> Tensor:
    """A root keeps the sign of -0.0 and is NaN at -inf; a power does neither."""
    root = x.map(function)
    if _has_no_sign(x.value):
        return root
    is_minus_infinity = x.map("equal", x.builder.constant(-math.inf, x.dtype))
    limit = x.builder.constant(at_minus_infinity, x.dtype)
    return is_minus_infinity.map("where", limit, root.map("abs"))


_POWERS: dict[float, Callable[[Tensor], Tensor]] = {
    0: lambda x: x.builder.constant(1, x.dtype),
    1: lambda x: x,
    2: lambda x: x.map("square"),
    3: lambda x: x.map("square") * x,
    4: lambda x: x.map("square").map("square"),
}
_FLOAT_POWERS: dict[float, Callable[[Tensor], Tensor]] = {
    **_POWERS,
    0.5: lambda x: _root(x, "sqrt", math.inf),
    -0.5: lambda x: _root(x, "rsqrt", 0.0),
    -1: lambda x: x.map("reciprocal"),
    -2: lambda x: x.map("reciprocal").map("square"),
}


def _expand_power(op: ipu.MapOp, builder: GraphBuilder) -> Tensor | None:
    shape, dtype = spec_of(op.result)
    powers = _FLOAT_POWERS if kind(dtype) == "f" else _POWERS
    if (exponent := uniform_value(op.operands[1])) is None or exponent not in powers:
        return None
    return powers[exponent](builder.tensor(op.operands[0])).broadcast_to(shape)


def _gather_to_slice(op: ipu.GatherOp, builder: GraphBuilder) -> Tensor | None:
    """Constant indices that are in range and evenly spaced select a view."""
    data, axis, indices = builder.tensor(op.data), op.axis.data, constant_of(op.indices)
    if indices is None or not indices.size or op.batch_axes.data:
        return None
    extent = data.shape[axis]
    if int(indices.min()) < (0 if op.zero_out_of_range.data else -extent):
        return None
    if int(indices.max()) >= extent:
        return None
    flat = indices.astype(INT64).reshape(-1) % extent
    step = int(flat[1] - flat[0]) if flat.size > 1 else 1
    if step == 0 or (np.diff(flat) != step).any():
        return None
    stop = int(flat[-1]) + step
    taken = data.along(axis, slice(int(flat[0]), stop if stop >= 0 else None, step))
    return taken.reshape(*spec_of(op.result).shape)


_RULES: dict[type[Operation], list[Rule]] = {
    PureOp: [_fill_from_nothing],
    ipu.ViewOp: [_merge_views],
    ipu.ConcatOp: [_drop_empty_parts],
    ipu.PadOp: [_drop_same_shape],
    ipu.ReduceOp: [_drop_same_shape],
    ipu.CastOp: [_drop_cast],
    ipu.GatherOp: [_gather_to_slice],
    MAP_OPS["add"]: [_drop_neutral, fuse_gelu],
    MAP_OPS["sub"]: [_drop_neutral],
    MAP_OPS["mul"]: [_drop_neutral, fuse_gelu, fuse_normalise],
    MAP_OPS["div"]: [_drop_neutral, fuse_gelu, fuse_normalise],
    MAP_OPS["pow"]: [_expand_power],
    MAP_OPS["where"]: [_choose_branch],
}
