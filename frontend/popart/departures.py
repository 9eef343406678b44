"""Where PopART departs from ONNX: rewrites a model so that ONNX's rules give PopART's results."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, defs, helper

from ...errors import InvalidInputError
from .departure_functions import DOMAIN, FUNCTIONS
from .rewriter import GraphRewriter, nested_graphs, set_attribute, subgraphs, take_attribute

_RewriteRule: TypeAlias = Callable[[GraphRewriter, NodeProto], None]
"""A function that emits the nodes that replace one node, perhaps including that node."""

_REWRITE_RULES: dict[str, _RewriteRule] = {}
_GRAPHCORE = "ai.graphcore"
_MAX_FINITE: dict[int, float] = {
    TensorProto.FLOAT16: float(np.finfo(np.float16).max),
    TensorProto.FLOAT: float(np.finfo(np.float32).max),
}


def with_popart_meaning(model: ModelProto, training: bool = False) -> ModelProto:
    """Returns a copy of `model` that, read as ONNX, computes what PopART does for the original.

    Every tensor keeps its name. With `training`, Dropout drops, and Clip has PopART's gradient.
    """
    result = ModelProto()
    result.CopyFrom(model)
    opset = max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=10)
    _rewrite(GraphRewriter.of(result.graph, opset, training))
    nodes = (node for graph in nested_graphs(result.graph) for node in graph.node)
    called = {node.op_type for node in nodes if node.domain == DOMAIN}
    if called := called - {f.name for f in model.functions if f.domain == DOMAIN}:
        result.functions.extend(FUNCTIONS[name] for name in sorted(called))
        result.opset_import.append(helper.make_opsetid(DOMAIN, 1))
    return result


def _rewrite(rewriter: GraphRewriter) -> None:
    """Applies the rewrite rules to each node of the rewriter's graph, and to its subgraphs."""
    graph = rewriter.graph
    for node in graph.node:
        for body in subgraphs(node):
            _capture_parent_inputs(rewriter, node, body)
            _rewrite(rewriter.inside(body))
        if node.domain in ("", "ai.onnx") and defs.has(node.op_type, rewriter.opset):
            rewriter.convert_operands(node)
            _REWRITE_RULES.get(node.op_type, GraphRewriter.keep)(rewriter, node)
        else:
            if node.op_type == "ShapedDropout" and not rewriter.training:
                set_attribute(node, "ratio", 0.0)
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


def _rewrites(op_types: str) -> Callable[[_RewriteRule], _RewriteRule]:
    """Returns a decorator that registers a rewrite rule for these space-separated op types."""

    def register(rule: _RewriteRule) -> _RewriteRule:
        _REWRITE_RULES.update(dict.fromkeys(op_types.split(), rule))
        return rule

    return register


def _node_error(node: NodeProto, cause: str) -> InvalidInputError:
    return InvalidInputError(f"node {node.name or node.output[0]!r} ({node.op_type}): {cause}")


@_rewrites("ArgMax ArgMin TopK")
def _int32_indices(rewriter: GraphRewriter, node: NodeProto) -> None:
    indices = node.output[-1]
    node.output[-1] = wide = rewriter.fresh_name(indices)
    rewriter.keep(node)
    rewriter.emit(node, "Cast", [wide], [indices], to=TensorProto.INT32)


@_rewrites("Round")
def _ties_away_from_zero(rewriter: GraphRewriter, node: NodeProto) -> None:
    rewriter.emit(node, "RoundHalfAway", node.input, node.output)


@_rewrites("Clip")
def _clip(rewriter: GraphRewriter, node: NodeProto) -> None:
    """Lets the bounds have any type, and limits them to the finite range of the data's type."""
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


@_rewrites("Pad")
def _fill_value_of_any_type(rewriter: GraphRewriter, node: NodeProto) -> None:
    if len(node.input) > 2 and node.input[2]:
        node.input[2] = rewriter.emit(node, "ScalarLike", [node.input[2], node.input[0]])
    rewriter.keep(node)


@_rewrites("OneHot")
def _depth_of_any_type(rewriter: GraphRewriter, node: NodeProto) -> None:
    node.input[1] = rewriter.emit(node, "Cast", [node.input[1]], to=TensorProto.INT64)
    rewriter.keep(node)


@_rewrites("Scatter")
def _scatter_after_opset_10(rewriter: GraphRewriter, node: NodeProto) -> None:
    if rewriter.opset > 10:
        node.op_type = "ScatterElements"
    rewriter.keep(node)


@_rewrites("ConvTranspose")
def _conv_transpose(rewriter: GraphRewriter, node: NodeProto) -> None:
    """Splits an odd padding as PopART and opset 10 do, which is the reverse of later opsets."""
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


@_rewrites("BatchNormalization")
def _saved_statistics(rewriter: GraphRewriter, node: NodeProto) -> None:
    """Computes the fourth and fifth results, which ONNX dropped: the batch's mean and variance."""
    saved = node.output[3:]
    if any(saved) and any(node.output[1:3]):
        del node.output[3:]
        rewriter.emit(node, "BatchMoments", [node.input[0], node.input[3]], saved)
    rewriter.keep(node)


@_rewrites("Dropout")
def _dropout(rewriter: GraphRewriter, node: NodeProto) -> None:
    """Makes a Dropout before opset 12 drop only in training, and gives it a boolean mask."""
    if rewriter.opset >= 12:
        rewriter.keep(node)
        return
    if not 0 <= (ratio := take_attribute(node, "ratio", 0.5)) < 1:
        raise _node_error(node, f"Dropout ratio value {ratio:g} is not valid: it must be in [0, 1)")
    settings = (np.array(ratio, np.float32), np.array(rewriter.training))
    operands = [node.input[0], *(rewriter.constant(node, value) for value in settings)]
    rewriter.emit(node, "SwitchedDropout", operands, node.output)


@_rewrites("RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
def _reject_seed(rewriter: GraphRewriter, node: NodeProto) -> None:
    if take_attribute(node, "seed", None) is not None:
        raise _node_error(
            node, "the seed attribute is not supported; use the session's setRandomSeed"
        )
    rewriter.keep(node)


@_rewrites(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare"
)
def _empty_axes(rewriter: GraphRewriter, node: NodeProto) -> None:
    """Makes an empty list of axes reduce each element by itself. Only absent axes mean all axes."""
    empty = any(a.name == "axes" and not a.ints for a in node.attribute)
    if empty and rewriter.opset < 13:
        node.input[0] = rewriter.emit(node, "Unsqueeze", node.input[:1], axes=[0])
        set_attribute(node, "axes", [0])
        set_attribute(node, "keepdims", 0)
    rewriter.keep(node)
