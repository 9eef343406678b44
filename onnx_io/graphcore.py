"""Reads the nodes of PopART's domain, `ai.graphcore`."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import DictionaryAttr
from xdsl.ir import Attribute
from xdsl.rewriter import InsertPoint, Rewriter

from ..dialects.attributes import DTypeAttr, Int, Ints, Real, Reals, Text, Texts
from ..dialects.base import require
from ..dialects.onnx import UNKNOWN, GraphcoreOp
from ..errors import CompileWarning
from .decoded_node import DecodedNode, Outputs
from .popart_attributes import warn_of_ignored
from .upgrade import emit_upgraded

DOMAIN = GraphcoreOp.DOMAIN

_DATA_TYPES = {
    **{0: "uint8", 1: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 8: "uint32"},
    **{9: "uint64", 10: "bool", 11: "float32", 12: "float16", 14: "float64"},
}
"""The element type for each code of PopART's `DataType`, whose codes are not ONNX's."""
_PLANNER_HINTS = ("planType", "perConvReservedTiles", "cycleBackOff")


def is_known(domain: str, op_type: str) -> bool:
    """Whether this is an `ai.graphcore` op that ipuc has. The domain's others are custom ops."""
    return domain == DOMAIN and (op_type in GraphcoreOp.OP_TYPES or op_type in _READERS)


def add_node(node: DecodedNode) -> Outputs:
    """Adds the ops for a node that `is_known` or has PopART's hints, and returns its outputs."""
    return _READERS.get(node.op_type, _add_op)(node)


def _to_attribute(value: Any) -> Attribute:
    if isinstance(value, np.dtype):
        return DTypeAttr.of(value)
    if not isinstance(value, tuple):
        return {int: Int, float: Real, str: Text}[type(value)].of(value)
    items = cast(tuple[Any, ...], value)
    return {int: Ints, float: Reals, str: Texts}[type(items[0]) if items else int].of(items)


def _add_op(node: DecodedNode) -> Outputs:
    require(not node.graphs, "it takes no subgraph")
    for name, value in node.attributes.items():
        is_plain = not isinstance(value, np.ndarray | Attribute)
        require(is_plain, f"the attribute {name!r} must hold numbers or strings")
    attributes = {name: _to_attribute(value) for name, value in node.attributes.items()}
    op = GraphcoreOp.make(
        [value.ssa for value in node.inputs if value is not None],
        [UNKNOWN] * len(node.wanted),
        op_type=node.op_type,
        attrs=DictionaryAttr(attributes) if attributes else None,
        absent=[index for index, value in enumerate(node.inputs) if value is None] or None,
    )
    return node.add(op)


def _inline_callee(node: DecodedNode) -> Outputs:
    require("callee" in node.graphs, "the attribute 'callee' is missing")
    body = node.graphs["callee"].block
    *_, end = body.ops
    arguments = [value.ssa for value in node.inputs if value is not None]
    for role, count, expected in (
        ("inputs", len(arguments), len(body.args)),
        ("outputs", len(node.wanted), len(end.operands)),
    ):
        require(count == expected, f"it has {count} {role}, but its callee has {expected}")
    Rewriter.inline_block(body, InsertPoint.at_end(node.block), arguments)
    results = node.wrap(end.operands)
    Rewriter.erase_op(end)
    return results


def _as_standard(node: DecodedNode) -> Outputs:
    """Adds a node that means the same as ONNX's op of that name in opset 11."""
    return emit_upgraded(replace(node, opset=11))


def _batch_normalization(node: DecodedNode) -> Outputs:
    return _add_op(node) if any(node.wanted[1:]) else _as_standard(node)


def _init(node: DecodedNode) -> Outputs:
    code = node.attributes.pop("data_type", None)
    require(code in _DATA_TYPES, f"there can be no tensor of the data_type {code}")
    node.attributes["dtype"] = np.dtype(_DATA_TYPES[code])
    return _add_op(node)


def _multi_conv(node: DecodedNode) -> Outputs:
    for name in _PLANNER_HINTS:
        if node.attributes.pop(name, ()) != ():
            warn_of_ignored(name, node.op_type)
    return _add_op(node)


def _abort(node: DecodedNode) -> Outputs:
    require(len(node.inputs) <= 1, f"it has {len(node.inputs)} inputs, but takes at most 1")
    return _add_op(replace(node, wanted=[]))


def _print_tensor(node: DecodedNode) -> Outputs:
    """Adds an op that only prints. Readers take the input itself, so that a gradient can pass."""
    require(len(node.inputs) == 1, f"it has {len(node.inputs)} inputs, not 1")
    if node.attributes.pop("print_gradient", 1):
        warnings.warn("PrintTensor prints no gradient", CompileWarning, stacklevel=2)
    _add_op(replace(node, wanted=[]))
    return node.inputs


_READERS: Mapping[str, Callable[[DecodedNode], Outputs]] = {
    "Abort": _abort,
    "BatchNormalization": _batch_normalization,
    "Call": _inline_callee,
    "DepthToSpace": _as_standard,
    "Init": _init,
    "MultiConv": _multi_conv,
    "PrintTensor": _print_tensor,
}
"""The reader of each op that needs more than a `GraphcoreOp` with the node's own attributes."""
