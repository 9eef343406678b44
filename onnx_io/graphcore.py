"""Reads the nodes of PopART's domain, `ai.graphcore`."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import DictionaryAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ..dialects.attributes import DTypeAttr, Int, Ints, Real, Reals, Text, Texts
from ..dialects.base import require
from ..dialects.onnx import UNKNOWN, GraphcoreOp
from ..errors import CompileWarning
from .call import Call
from .popart_attributes import warn_of_ignored
from .upgrade import emit_upgraded

DOMAIN = GraphcoreOp.DOMAIN

_DATA_TYPES = {
    **{0: "uint8", 1: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 8: "uint32"},
    **{9: "uint64", 10: "bool", 11: "float32", 12: "float16", 14: "float64"},
}
"""By PopART's `DataType`, whose codes are not ONNX's."""
_PLANNER_HINTS = ("planType", "perConvReservedTiles", "cycleBackOff")


def is_known(domain: str, op_type: str) -> bool:
    """The domain's other nodes are custom ops."""
    return domain == DOMAIN and (op_type in GraphcoreOp.OP_TYPES or op_type in _READERS)


def add_node(call: Call) -> Sequence[SSAValue | None]:
    """For a node that `is_known`, or a MatMul or Conv that has hints among its attributes."""
    return _READERS.get(call.op_type, _add_op)(call)


def _held(value: Any) -> Attribute:
    if isinstance(value, np.dtype):
        return DTypeAttr.of(value)
    if not isinstance(value, tuple):
        return {int: Int, float: Real, str: Text}[type(value)].of(value)
    items = cast(tuple[Any, ...], value)
    return {int: Ints, float: Reals, str: Texts}[type(items[0]) if items else int].of(items)


def _add_op(call: Call) -> Sequence[SSAValue]:
    require(not call.graphs, "it takes no subgraph")
    for name, value in call.attributes.items():
        is_plain = not isinstance(value, np.ndarray | Attribute)
        require(is_plain, f"the attribute {name!r} must hold numbers or strings")
    attributes = {name: _held(value) for name, value in call.attributes.items()}
    op = GraphcoreOp.make(
        [value for value in call.inputs if value is not None],
        [UNKNOWN] * len(call.wanted),
        op_type=call.op_type,
        attrs=DictionaryAttr(attributes) if attributes else None,
        absent=[index for index, value in enumerate(call.inputs) if value is None] or None,
    )
    op.location = call.location
    call.block.add_op(op)
    return op.results


def _inline_callee(call: Call) -> Sequence[SSAValue]:
    require("callee" in call.graphs, "the attribute 'callee' is missing")
    body = call.graphs["callee"].block
    *_, end = body.ops
    arguments = [value for value in call.inputs if value is not None]
    for role, count, expected in (
        ("inputs", len(arguments), len(body.args)),
        ("outputs", len(call.wanted), len(end.operands)),
    ):
        require(count == expected, f"it has {count} {role}, but its callee has {expected}")
    Rewriter.inline_block(body, InsertPoint.at_end(call.block), arguments)
    results = list(end.operands)
    Rewriter.erase_op(end)
    return results


def _as_standard(call: Call) -> Sequence[SSAValue | None]:
    """For an op that means what ONNX's of opset 11 does."""
    return emit_upgraded(replace(call, opset=11))


def _batch_normalization(call: Call) -> Sequence[SSAValue | None]:
    return _add_op(call) if any(call.wanted[1:]) else _as_standard(call)


def _init(call: Call) -> Sequence[SSAValue]:
    code = call.attributes.pop("data_type", None)
    require(code in _DATA_TYPES, f"there can be no tensor of the data_type {code}")
    call.attributes["dtype"] = np.dtype(_DATA_TYPES[code])
    return _add_op(call)


def _multi_conv(call: Call) -> Sequence[SSAValue]:
    for name in _PLANNER_HINTS:
        if call.attributes.pop(name, ()) != ():
            warn_of_ignored(name, call.op_type)
    return _add_op(call)


def _abort(call: Call) -> Sequence[SSAValue]:
    require(len(call.inputs) <= 1, f"it has {len(call.inputs)} inputs, but takes at most 1")
    return _add_op(replace(call, wanted=[]))


def _print_tensor(call: Call) -> Sequence[SSAValue | None]:
    """The tensor goes on by the tiles, so that a gradient can pass."""
    require(len(call.inputs) == 1, f"it has {len(call.inputs)} inputs, not 1")
    if call.attributes.pop("print_gradient", 1):
        warnings.warn("PrintTensor prints no gradient", CompileWarning, stacklevel=2)
    _add_op(replace(call, wanted=[]))
    return call.inputs


_READERS: Mapping[str, Callable[[Call], Sequence[SSAValue | None]]] = {
    "Abort": _abort,
    "BatchNormalization": _batch_normalization,
    "Call": _inline_callee,
    "DepthToSpace": _as_standard,
    "Init": _init,
    "MultiConv": _multi_conv,
    "PrintTensor": _print_tensor,
}
"""For the ops that need more than a `GraphcoreOp` with the node's own attributes."""
