"""Where PopART departs from ONNX: one table for the rewriter, the type inference and the manual."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, defs, helper

from ...errors import InvalidInputError
from . import departure_types as types
from .departure_functions import DOMAIN, FUNCTIONS
from .rewriter import GraphRewriter, nested_graphs, set_attribute, subgraphs, take_attribute

_RewriteRule: TypeAlias = Callable[[GraphRewriter, NodeProto], None]
"""A function that emits the nodes that replace one node, perhaps including that node."""


class Departure(NamedTuple):
    """How PopART's meaning of some ops differs from ONNX's."""

    domain: str
    op_types: tuple[str, ...]
    meaning: str
    """The sentences for the manual."""
    rewrite: _RewriteRule
    retype: types.Retype | None
    """What changes the result types that ONNX infers, if they differ."""


DEPARTURES: dict[tuple[str, str], Departure] = {}
"""The departure of each op that has one, by its domain and its type."""
_GRAPHCORE = "ai.graphcore"
_MAX_FINITE: dict[int, float] = {
    TensorProto.FLOAT16: float(np.finfo(np.float16).max),
    TensorProto.FLOAT: float(np.finfo(np.float32).max),
}
_BEYOND_ALL_AXES = 2**31


def departure_of(node: NodeProto) -> Departure | None:
    return DEPARTURES.get(("" if node.domain == "ai.onnx" else node.domain, node.op_type))


def with_popart_meaning(model: ModelProto, training: bool = False) -> ModelProto:
    """Returns a copy of `model` that, read as ONNX, computes what PopART does for the original.

    Every tensor keeps its name. With `training`, Dropout drops, and Clip has PopART's gradient.
    """
    result, _ = _rewritten(model, training)
    nodes = (node for graph in nested_graphs(result.graph) for node in graph.node)
    called = {node.op_type for node in nodes if node.domain == DOMAIN}
    if called := called - {f.name for f in model.functions if f.domain == DOMAIN}:
        result.functions.extend(FUNCTIONS[name] for name in sorted(called))
        result.opset_import.append(helper.make_opsetid(DOMAIN, 1))
    return result


def narrowed_tensors(model: ModelProto) -> set[str]:
    """Returns the int64 tensors of `model` whose elements a session goes on to use as int32."""
    return _rewritten(model, training=False)[1].narrowed


def _rewritten(model: ModelProto, training: bool) -> tuple[ModelProto, GraphRewriter]:
    result = ModelProto()
    result.CopyFrom(model)
    opset = max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=10)
    _rewrite(rewriter := GraphRewriter.of(result.graph, opset, training))
    return result, rewriter


def _rewrite(rewriter: GraphRewriter) -> None:
    """Applies the rewrite rules to each node of the rewriter's graph, and to its subgraphs."""
    graph = rewriter.graph
    for node in graph.node:
        for body in subgraphs(node):
            _capture_parent_inputs(rewriter, node, body)
            _rewrite(rewriter.inside(body))
        is_standard = node.domain in ("", "ai.onnx") and defs.has(node.op_type, rewriter.opset)
        if is_standard:
            rewriter.convert_operands(node)
        if (is_standard or node.domain == _GRAPHCORE) and (departure := departure_of(node)):
            departure.rewrite(rewriter, node)
        else:
            rewriter.keep(node)
    rewriter.finish()
    _forget_result_types(graph)


def _capture_parent_inputs(rewriter: GraphRewriter, node: NodeProto, body: GraphProto) -> None:
    """Removes the inputs of `body` that stand for outer tensors, so that it reads those directly.

    Such an input has the name of an outer tensor, and no operand of `node` feeds it.
    """
    fed = {"If": 0, "Loop": max(len(node.input), 2)}.get(node.op_type, len(node.input))
    constants = {tensor.name for tensor in body.initializer}
    formals = [index for index, info in enumerate(body.input) if info.name not in constants]
    outer = [index for index in formals if body.input[index].name in rewriter.dtypes]
    for index in outer[::-1][: max(len(formals) - fed, 0)]:
        del body.input[index]


def _forget_result_types(graph: GraphProto) -> None:
    """Clears declared result types, which PopART infers anew. Those of custom ops must stay."""
    known = ("", "ai.onnx", _GRAPHCORE, DOMAIN)
    custom = {name for node in graph.node if node.domain not in known for name in node.output}
    for info in graph.output:
        if info.name not in custom:
            info.ClearField("type")
    needed = [info for info in graph.value_info if info.name in custom]
    del graph.value_info[:]
    graph.value_info.extend(needed)


def _departs(
    op_types: str, meaning: str, retype: types.Retype | None = None, domain: str = ""
) -> Callable[[_RewriteRule], _RewriteRule]:
    """Returns a decorator that adds a rewrite rule to the table, for space-separated op types."""

    def register(rule: _RewriteRule) -> _RewriteRule:
        departure = Departure(domain, tuple(op_types.split()), meaning, rule, retype)
        DEPARTURES.update({(domain, op_type): departure for op_type in departure.op_types})
        return rule

    return register


def _node_error(node: NodeProto, cause: str) -> InvalidInputError:
    return InvalidInputError(f"node {node.name or node.output[0]!r} ({node.op_type}): {cause}")


@_departs(
    "ArgMax ArgMin TopK",
    "The indices are int32.",
    types.int32_indices,
)
def _int32_indices(rewriter: GraphRewriter, node: NodeProto) -> None:
    indices = node.output[-1]
    node.output[-1] = wide = rewriter.fresh_name(indices)
    rewriter.keep(node)
    rewriter.emit(node, "Cast", [wide], [indices], to=TensorProto.INT32)


@_departs(
    "Round",
    "Ties go away from zero.",
)
def _ties_away_from_zero(rewriter: GraphRewriter, node: NodeProto) -> None:
    rewriter.emit(node, "RoundHalfAway", node.input, node.output)


@_departs(
    "Clip",
    "The bounds may have any type. For float16 and float32 they are limited to the finite "
    "range, which is also their default, so an infinity is clipped. An element that lies on a "
    "bound gets no gradient.",
)
def _clip(rewriter: GraphRewriter, node: NodeProto) -> None:
    x, *operands = [*node.input, "", ""]
    largest = _MAX_FINITE.get(rewriter.dtypes.get(x, 0))
    bounds: list[str] = []
    for name, bound, sign in zip(("min", "max"), operands, (-1, 1), strict=False):
        value = take_attribute(node, name, largest and sign * largest)
        if not bound and value is not None:
            bound = rewriter.constant(node, np.array(value, np.float32))
        if bound and largest:
            bound = rewriter.emit(node, "FiniteBound", [bound], largest=largest)
        bounds.append(bound and rewriter.emit(node, "ScalarLike", [bound, x]))
    if not rewriter.training:
        rewriter.emit(node, "Clamp", [x, *bounds], node.output)
        return
    # A selection gives no gradient to an element that lies on a bound.
    for function, bound in zip(("AtLeast", "AtMost"), bounds, strict=True):
        x = rewriter.emit(node, function, [x, bound]) if bound else x
    rewriter.emit(node, "Identity", [x], node.output)


@_departs(
    "Pad",
    "The fill value may have another type than the data.",
)
def _fill_value_of_any_type(rewriter: GraphRewriter, node: NodeProto) -> None:
    if len(node.input) > 2 and node.input[2]:
        node.input[2] = rewriter.emit(node, "ScalarLike", [node.input[2], node.input[0]])
    rewriter.keep(node)


@_departs(
    "OneHot",
    "The depth may have any numeric type.",
)
def _depth_of_any_type(rewriter: GraphRewriter, node: NodeProto) -> None:
    node.input[1] = rewriter.emit(node, "Cast", [node.input[1]], to=TensorProto.INT64)
    rewriter.keep(node)


@_departs(
    "Scatter",
    "It still exists after opset 10. Of updates that are larger than the indices, the leading "
    "corner is used.",
)
def _scatter_after_opset_10(rewriter: GraphRewriter, node: NodeProto) -> None:
    if rewriter.opset > 10:
        node.op_type = "ScatterElements"
    node.input[2] = rewriter.emit(node, "Corner", [node.input[2], node.input[1]])
    rewriter.keep(node)


@_departs(
    "ConvTranspose",
    "`output_shape` may include the batch and channel extents, and the odd padding that it "
    "implies is split as in opset 10. `auto_pad` has no effect without `output_shape`, and "
    "`VALID` with it is an error.",
    types.conv_transpose,
)
def _conv_transpose(rewriter: GraphRewriter, node: NodeProto) -> None:
    mode = take_attribute(node, "auto_pad", b"NOTSET")
    shape: list[int] = take_attribute(node, "output_shape", [])
    pads: list[int] = take_attribute(node, "pads", [])
    # With its batch and channel extents, the shape only restates what the pads give.
    if shape and not (pads and len(shape) == len(pads) // 2 + 2):
        if mode == b"VALID":
            raise _node_error(node, "auto_pad VALID cannot be combined with output_shape")
        shape = shape[-(rewriter.spatial_rank(node) or len(shape)) :]
        set_attribute(node, "output_shape", shape)
        set_attribute(node, "auto_pad", "SAME_LOWER" if mode == b"SAME_UPPER" else "SAME_UPPER")
    elif pads:
        set_attribute(node, "pads", pads)
    rewriter.keep(node)


@_departs(
    "BatchNormalization",
    "The fourth and fifth results are the batch's mean and variance. The variance may be "
    "float32 beside float16 data.",
    types.statistics,
)
def _saved_statistics(rewriter: GraphRewriter, node: NodeProto) -> None:
    saved = node.output[3:]
    if any(saved) and any(node.output[1:3]):
        del node.output[3:]
        rewriter.emit(node, "BatchMoments", [node.input[0], node.input[3]], saved)
    half, single = TensorProto.FLOAT16, TensorProto.FLOAT
    if [rewriter.dtypes.get(id) for id in node.input[3:]] == [half, single]:
        if any(node.output[1:]):
            _keep_up_mean(rewriter, node)
        node.input[3] = rewriter.emit(node, "Cast", [node.input[3]], to=single)
    rewriter.keep(node)


def _keep_up_mean(rewriter: GraphRewriter, norm: NodeProto) -> None:
    """Leaves the running mean to a second node, as ONNX gives both statistics one type."""
    (second := NodeProto()).CopyFrom(norm)
    second.input[4] = rewriter.emit(norm, "Cast", [norm.input[4]], to=TensorProto.FLOAT16)
    second.output[:] = [rewriter.fresh_name(norm.output[0]) for _ in range(3)]
    second.output[1], norm.output[1] = norm.output[1], second.output[1]
    rewriter.keep(second)


@_departs(
    "Dropout",
    "Before opset 12, it drops only in a `TrainingSession`, and its mask is boolean.",
    types.boolean_mask,
)
def _dropout(rewriter: GraphRewriter, node: NodeProto) -> None:
    if rewriter.opset >= 12:
        rewriter.keep(node)
        return
    if not 0 <= (ratio := take_attribute(node, "ratio", 0.5)) < 1:
        raise _node_error(node, f"Dropout ratio value {ratio:g} is not valid: it must be in [0, 1)")
    settings = (np.array(ratio, np.float32), np.array(rewriter.training))
    operands = [node.input[0], *(rewriter.constant(node, value) for value in settings)]
    rewriter.emit(node, "SwitchedDropout", operands, node.output)


@_departs(
    "RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
    "The attribute `seed` is an error. Use the session's `setRandomSeed`.",
)
def _reject_seed(rewriter: GraphRewriter, node: NodeProto) -> None:
    if take_attribute(node, "seed", None) is not None:
        raise _node_error(
            node, "the seed attribute is not supported; use the session's setRandomSeed"
        )
    rewriter.keep(node)


@_departs(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare",
    "Before opset 13, an empty `axes` reduces each element by itself. Only an absent `axes` means "
    "all axes.",
)
def _empty_axes(rewriter: GraphRewriter, node: NodeProto) -> None:
    empty = any(a.name == "axes" and not a.ints for a in node.attribute)
    if empty and rewriter.opset < 13:
        node.input[0] = rewriter.emit(node, "Unsqueeze", node.input[:1], axes=[0])
        set_attribute(node, "axes", [0])
        set_attribute(node, "keepdims", 0)
    rewriter.keep(node)


@_departs(
    "Mul",
    "float16 may be multiplied by a float32 of one element. The result is float16.",
    types.narrower_product,
)
def _half_by_single(rewriter: GraphRewriter, node: NodeProto) -> None:
    by_type = {rewriter.dtypes.get(id): id for id in node.input}
    if by_type.keys() == {TensorProto.FLOAT16, TensorProto.FLOAT}:
        operands = by_type[TensorProto.FLOAT16], by_type[TensorProto.FLOAT]
        rewriter.emit(node, "ScaledHalf", operands, node.output)
    else:
        rewriter.keep(node)


@_departs(
    "Resize",
    "At opset 10, and with `nearest_mode` set to `pytorch`, the nearest element of i is floor(i"
    " / scale), also when shrinking. Opset 10 takes a `nearest_mode` too. `roi` and "
    "`scales` may be left out.",
)
def _nearest_below(rewriter: GraphRewriter, node: NodeProto) -> None:
    if (mode := take_attribute(node, "mode", b"nearest")) != b"nearest":
        set_attribute(node, "mode", mode)
    rounding = take_attribute(node, "nearest_mode", b"pytorch" if rewriter.opset < 11 else None)
    is_pytorch = rounding == b"pytorch"
    rounding = b"floor" if is_pytorch else rounding
    if mode == b"nearest" and rewriter.opset < 11:
        rewriter.emit(node, "NearestResize", node.input, node.output, rounding=rounding)
        return
    for index in range(1, min(len(node.input), 3) if rewriter.opset > 10 else 0):
        node.input[index] = node.input[index] or rewriter.constant(node, np.zeros(0, np.float32))
    if mode == b"nearest" and rounding is not None:
        set_attribute(node, "nearest_mode", rounding)
        if is_pytorch:
            set_attribute(node, "coordinate_transformation_mode", "asymmetric")
    rewriter.keep(node)


@_departs(
    "Scan",
    "The body takes slices that keep the scanned axis, with extent 1, and its scan outputs are "
    "concatenated, not stacked. A body that declares its slices without that axis has ONNX's "
    "meaning.",
    types.concatenated_scan,
)
def _scan_keeps_its_axis(rewriter: GraphRewriter, node: NodeProto) -> None:
    ranks = [rewriter.ranks.get(id) or None for id in node.input]
    if rewriter.opset < 9 or not types.keeps_scanned_axes(node, ranks):
        rewriter.keep(node)
        return
    (body,), (states, input_axes, output_axes) = subgraphs(node), types.scan_axes(node)
    inside = rewriter.inside(body)
    for info, axis in zip(body.input[states:], input_axes, strict=False):
        whole, info.name = info.name, rewriter.fresh_name(info.name)
        info.ClearField("type")
        inside.emit(node, "WithAxis", [info.name], [whole], axis=axis)
    inside.nodes += body.node
    inside.finish()
    # An axis that counts from the end is one further from it in the stack.
    stacked = [axis - (axis < 0) for axis in output_axes]
    if stacked:
        set_attribute(node, "scan_output_axes", stacked)
    results = node.output[states:]
    node.output[states:] = stacks = [rewriter.fresh_name(id) for id in results]
    rewriter.keep(node)
    for stack, result, axis in zip(stacks, results, stacked, strict=False):
        rest = axis + 2 or _BEYOND_ALL_AXES
        rewriter.emit(node, "JoinedAxes", [stack], [result], axis=axis, rest=rest)


@_departs("Loop", "The carried results have the types of the initial values.", types.carried_values)
def _loop(rewriter: GraphRewriter, node: NodeProto) -> None:
    rewriter.keep(node)


@_departs("ShapedDropout", "It drops only in a `TrainingSession`.", domain=_GRAPHCORE)
def _shaped_dropout(rewriter: GraphRewriter, node: NodeProto) -> None:
    if not rewriter.training:
        set_attribute(node, "ratio", 0.0)
    rewriter.keep(node)
