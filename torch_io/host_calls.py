"""Leaves a call to PyTorch itself, as a custom op that `evaluator/pytorch.py` runs on the host."""

import json
from collections.abc import Mapping
from typing import Any

from xdsl.dialects.builtin import DictionaryAttr
from xdsl.ir import SSAValue

from ..dialects import onnx
from ..dialects.attributes import Text
from ..errors import UnsupportedError
from ..evaluator.functions import PYTORCH
from ..evaluator.pytorch import encode
from ..onnx_io.builder import Value
from .graph import Call, Number, Var, map_leaves, vars_in
from .table import Site, type_of


def call_pytorch(
    b: Site, call: Call, values: Mapping[Var, SSAValue], domain: str
) -> list[Value | None]:
    """Adds the op for `call`, whose arguments it holds as JSON, and returns its results."""
    operands: list[SSAValue] = []

    def refer(leaf: Any) -> Any:
        if isinstance(leaf, Number):
            operands.append(values[leaf.var])
            return {"number": len(operands) - 1}
        if not isinstance(leaf, Var):
            return leaf
        operands.append(values[leaf])
        order = list(range(len(leaf.shape)))
        if call.is_random and leaf.is_static:  # which fills a tensor in the order of its memory
            order.sort(key=lambda axis: -leaf.strides[axis])
        return {"tensor": len(operands) - 1, "order": order}

    arguments = map_leaves(refer, call.arguments)
    if call.is_random and domain == PYTORCH:
        if "generator" not in arguments:
            raise UnsupportedError("this random op has no translation")
        arguments["generator"] = {"seed": len(operands)}
        operands.append(b.op("RandomUniform", shape=[2]).ssa)
    attributes = DictionaryAttr({"arguments": Text(json.dumps(arguments, default=encode))})
    types = list(map(type_of, vars_in(call.results)))
    op = onnx.CustomOp.make(operands, types, op_type=str(call.op), domain=domain, attrs=attributes)
    b.insert(op)
    results = iter(b.wrap(op.results))
    return [var and next(results) for var in call.results]
