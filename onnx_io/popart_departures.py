"""Where PopART departs from ONNX: one table for sessions, the builder's types and the manual.

A rule runs as its node is imported, before the node is upgraded to the newest opset.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from xdsl.ir import Block
from xdsl.rewriter import InsertPoint, Rewriter

from ..dialects.base import require
from ..dialects.onnx import UNKNOWN
from ..dialects.types import is_static, spec_of
from ..target.dtypes import BOOL, FLOAT16, FLOAT32, INT32, INT64
from ..utils.xdsl_internals import set_type
from . import graphcore
from .builder import Builder, Value
from .decoded_node import DecodedNode, Outputs
from .popart_meaning import PopartMeaning
from .upgrade import emit_upgraded

_Rule: TypeAlias = Callable[[DecodedNode, PopartMeaning], Outputs | None]
"""Changes a node in place, or emits what replaces it and returns the outputs."""


class Departure(NamedTuple):
    """How PopART's meaning of some ops differs from ONNX's."""

    domain: str
    op_types: tuple[str, ...]
    meaning: str
    """The sentences for the manual."""
    rule: _Rule


DEPARTURES: dict[tuple[str, str], Departure] = {}
"""The departure of each op that has one, by its domain and its type."""


def depart(node: DecodedNode, domain: str, popart: PopartMeaning) -> Outputs | None:
    """Gives `node` PopART's meaning. Returns its outputs, or None if it is yet to be emitted."""
    if not domain:
        popart.convert_operands(node)
    departure = DEPARTURES.get((domain, node.op_type))
    return departure.rule(node, popart) if departure else None


def checked_opset(op_type: str, opset: int) -> int:
    """The opset whose schema allows the inputs and attributes that PopART does at `opset`."""
    if op_type == "Resize" and opset >= 10:
        return max(opset, 13)
    return min(opset, 10) if op_type == "Scatter" else opset


def _departs(op_types: str, meaning: str, domain: str = "") -> Callable[[_Rule], _Rule]:
    """Returns a decorator that adds a rule to the table, for space-separated op types."""

    def register(rule: _Rule) -> _Rule:
        departure = Departure(domain, tuple(op_types.split()), meaning, rule)
        DEPARTURES.update({(domain, op_type): departure for op_type in departure.op_types})
        return rule

    return register


@_departs("ArgMax ArgMin TopK", "The indices are int32.")
def _int32_indices(node: DecodedNode, popart: PopartMeaning) -> Outputs:
    *values, indices = emit_upgraded(node)
    return [*values, indices and indices.cast(INT32)]


@_departs("Round", "Ties go away from zero.")
def _ties_away_from_zero(node: DecodedNode, popart: PopartMeaning) -> Outputs:
    half = node.constant_like(0.5, x := node[0])
    is_tie = node.op("Equal", node.op("Abs", x - node.op("Round", x)), half)
    return [node.op("Round", is_tie.where(x + node.op("Sign", x) * half, x))]


@_departs(
    "Clip",
    "The bounds may have any type. For float16 and float32 they are limited to the finite "
    "range, which is also their default, so an infinity is clipped. An element that lies on a "
    "bound gets no gradient.",
)
def _clip(node: DecodedNode, popart: PopartMeaning) -> Outputs:
    x, bounds = node[0], list[Value | None]()
    largest = float(np.finfo(x.dtype).max) if x.has_dtype(FLOAT16, FLOAT32) else None
    for index, name, sign in ((1, "min", -1), (2, "max", 1)):
        number = node.attributes.get(name, largest and sign * largest)
        if (bound := node.input(index)) is None and number is not None:
            bound = node.constant(number, FLOAT32)
        if bound and largest:
            high = node.constant(largest, FLOAT32)
            bound = node.op("Clip", bound.cast(FLOAT32), -high, high)
        bounds.append(bound and node.op("Squeeze", bound).cast_like(x))
    if not popart.training:
        return [node.op("Clip", x, *bounds)]
    # A selection gives no gradient to an element that lies on a bound.
    for reaches, bound in zip(("LessOrEqual", "GreaterOrEqual"), bounds, strict=True):
        x = node.op(reaches, x, bound).where(bound, x) if bound else x
    return [node.op("Identity", x)]


@_departs("Pad", "The fill value may have another type than the data.")
def _fill_value_of_any_type(node: DecodedNode, popart: PopartMeaning) -> None:
    if fill := node.input(2):
        node[2] = node.op("Squeeze", fill).cast_like(node[0])


@_departs("OneHot", "The depth may have any numeric type.")
def _depth_of_any_type(node: DecodedNode, popart: PopartMeaning) -> None:
    node[1] = node[1].cast(INT64)


@_departs(
    "Scatter",
    "It still exists after opset 10. Of updates that are larger than the indices, the leading "
    "corner is used.",
)
def _scatter_after_opset_10(node: DecodedNode, popart: PopartMeaning) -> None:
    ends = node.op("Shape", node[1])
    node.op_type, node[2] = "ScatterElements", node.op("Slice", node[2], ends - ends, ends)


@_departs(
    "ConvTranspose",
    "`output_shape` may include the batch and channel extents, and the odd padding that it "
    "implies is split as in opset 10. `auto_pad` has no effect without `output_shape`, and "
    "`VALID` with it is an error.",
)
def _conv_transpose(node: DecodedNode, popart: PopartMeaning) -> None:
    mode = node.attributes.pop("auto_pad", "NOTSET")
    shape, pads = (node.attributes.pop(name, ()) for name in ("output_shape", "pads"))
    # With its batch and channel extents, the shape only restates what the pads give.
    if shape and not (pads and len(shape) == len(pads) // 2 + 2):
        require(mode != "VALID", "auto_pad VALID cannot be combined with output_shape")
        rank = popart.rank(node[0].ssa) or popart.rank(node[1].ssa)
        node.attributes["output_shape"] = shape[2 - rank :] if rank else shape
        node.attributes["auto_pad"] = "SAME_LOWER" if mode == "SAME_UPPER" else "SAME_UPPER"
    elif pads:
        node.attributes["pads"] = pads


@_departs(
    "BatchNormalization",
    "The fourth and fifth results are the batch's mean and variance. The variance may be "
    "float32 beside float16 data.",
)
def _saved_statistics(node: DecodedNode, popart: PopartMeaning) -> Outputs:
    moments = _batch_moments(node, node[0], node[3]) if any(node.wanted[3:]) else []
    running_mean = None
    if node[3].has_dtype(FLOAT16) and node[4].has_dtype(FLOAT32):
        if node.wants(1):  # ONNX gives both statistics one type, so a second op keeps up the mean
            (second := node.copy())[4] = node[4].cast(FLOAT16)
            running_mean = emit_upgraded(second)[1]
        node[3] = node[3].cast(FLOAT32)
    y, mean, variance = [*emit_upgraded(node), None, None][:3]
    return [y, running_mean or mean, variance, *moments]


def _batch_moments(b: Builder, x: Value, like: Value) -> list[Value]:
    """The mean and the variance of each channel of `x`, with the type and the shape of `like`."""
    batch = b.op("Shape", x, end=1).reshape()
    rows, axes = x.cast(FLOAT32).reshape(batch, b.op("Size", like), -1), b.ints(0, 2)
    offsets = rows - (mean := b.op("ReduceMean", rows, axes))
    variance = b.op("ReduceMean", offsets * offsets, axes)
    return [moment.reshape_like(like).cast_like(like) for moment in (mean, variance)]


@_departs(
    "Dropout", "Before opset 12, it drops only in a `TrainingSession`, and its mask is boolean."
)
def _dropout(node: DecodedNode, popart: PopartMeaning) -> Outputs | None:
    if node.opset >= 12:
        return None
    ratio = node.attributes.get("ratio", 0.5)
    require(0 <= ratio < 1, f"Dropout ratio value {ratio:g} is not valid: it must be in [0, 1)")
    settings = node.constant(ratio, FLOAT32), node.constant(popart.training, BOOL)
    return node.results(2, "Dropout", node[0], *settings)


@_departs(
    "RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
    "The attribute `seed` is an error. Use the session's `setRandomSeed`.",
)
def _reject_seed(node: DecodedNode, popart: PopartMeaning) -> None:
    message = "the seed attribute is not supported; use the session's setRandomSeed"
    require("seed" not in node.attributes, message)


@_departs(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare",
    "Before opset 13, an empty `axes` reduces each element by itself. Only an absent `axes` means "
    "all axes.",
)
def _empty_axes(node: DecodedNode, popart: PopartMeaning) -> None:
    if node.attributes.get("axes") == () and node.opset < 13:
        node[0] = node[0].unsqueeze(0)
        node.attributes |= {"axes": (0,), "keepdims": 0}


@_departs("Mul", "float16 may be multiplied by a float32 of one element. The result is float16.")
def _half_by_single(node: DecodedNode, popart: PopartMeaning) -> Outputs | None:
    for half, single in ((node[0], node[1]), (node[1], node[0])):
        if half.has_dtype(FLOAT16) and single.has_dtype(FLOAT32):
            factor = single.reshape(1).reshape_like(single)  # which refuses more elements
            return [(half.cast(FLOAT32) * factor).cast(FLOAT16)]
    return None


@_departs(
    "Resize",
    "At opset 10, and with `nearest_mode` set to `pytorch`, the nearest element of i is floor(i"
    " / scale), also when shrinking. Opset 10 takes a `nearest_mode` too. `roi` and "
    "`scales` may be left out.",
)
def _nearest_below(node: DecodedNode, popart: PopartMeaning) -> None:
    attributes = node.attributes
    if node.opset < 11:
        require(len(node.inputs) == 2, f"it has {len(node.inputs)} inputs, but takes 2")
        node.opset, node.inputs = 11, [node[0], None, node[1]]
        attributes.setdefault("coordinate_transformation_mode", "asymmetric")
        attributes.setdefault("nearest_mode", "pytorch")
    if attributes.get("mode", "nearest") != "nearest":
        attributes.pop("nearest_mode", None)
    elif attributes.get("nearest_mode") == "pytorch":
        attributes |= {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}


@_departs(
    "Scan",
    "The body takes slices that keep the scanned axis, with extent 1, and its scan outputs are "
    "concatenated, not stacked. A body that declares its slices without that axis has ONNX's "
    "meaning.",
)
def _scan_keeps_its_axis(node: DecodedNode, popart: PopartMeaning) -> Outputs | None:
    if node.opset < 9:
        return None
    body, count = node.graphs["body"].block, node.attributes["num_scan_inputs"]
    states = len(node.inputs) - count
    input_axes = node.attributes.get("scan_input_axes") or (0,) * count
    slices = list(zip(body.args[states:], input_axes, strict=False))
    for index, (argument, axis) in enumerate(slices, states):
        if is_static(argument.type):
            shape = spec_of(argument).shape
            if popart.rank(node[index].ssa) not in (None, len(shape)) or shape[axis:][:1] != (1,):
                return None
    inside = Builder(Block(), node.location)
    for argument, axis in slices:
        thin = Value(inside, body.insert_arg(UNKNOWN, argument.index))
        argument.replace_all_uses_with(thin.unsqueeze(axis).ssa)
        body.erase_arg(argument)
    Rewriter.inline_block(inside.block, InsertPoint.at_start(body))
    output_axes = node.attributes.get("scan_output_axes") or (0,) * (len(node.wanted) - states)
    # An axis that counts from the end is one further from it in the stack.
    stacked = tuple(axis - (axis < 0) for axis in output_axes)
    node.attributes["scan_output_axes"] = stacked or None
    outputs = emit_upgraded(node)
    stacks = zip(outputs[states:], stacked, strict=False)
    return [*outputs[:states], *(x and _join_with_next(node, x, axis) for x, axis in stacks)]


def _join_with_next(b: Builder, x: Value, axis: int) -> Value:
    """`x` with `axis` and the axis after it made into one."""
    after = [b.op("Shape", x, start=axis + 2)] if axis != -2 else []
    return b.op(
        "Reshape", x, b.op("Concat", b.op("Shape", x, end=axis), b.ints(-1), *after, axis=0)
    )


@_departs("Loop", "The carried results have the types of the initial values.")
def _carried_types(node: DecodedNode, popart: PopartMeaning) -> Outputs:
    outputs = emit_upgraded(node)
    for output, initial in zip(outputs, node.inputs[2:], strict=False):
        if output and initial:
            set_type(output.ssa, initial.ssa.type)
    return outputs


@_departs("ShapedDropout", "It drops only in a `TrainingSession`.", graphcore.DOMAIN)
def _shaped_dropout(node: DecodedNode, popart: PopartMeaning) -> None:
    if not popart.training:
        node.attributes["ratio"] = 0.0
