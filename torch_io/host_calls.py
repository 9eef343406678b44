"""The ops for calls that others compute: PyTorch itself, a callback or a custom operator."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import DictionaryAttr
from xdsl.ir import Attribute, Block, Region, SSAValue

from ..dialects import host, onnx
from ..dialects.attributes import Int, Ints, Real, Reals, Text, Texts
from ..errors import InvalidInputError, UnsupportedError
from ..evaluator.functions import PYTORCH
from ..evaluator.pytorch import encode
from ..onnx_io.builder import Value
from .graph import Call, Number, Var, leaves, map_leaves, vars_in
from .table import Site, type_of


def call_pytorch(
    b: Site, call: Call, values: Mapping[Var, SSAValue], domain: str
) -> list[Value | None]:
    """Adds the op that `evaluator/pytorch.py` runs for `call`, and returns its results."""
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


def call_python(
    b: Site, types: Sequence[Attribute], inputs: Sequence[Value], function: Text, label: str
) -> list[Value | None]:
    """Adds a host region that calls a registered callback."""
    body = Block(arg_types=[x.ssa.type for x in inputs])
    op = host.PythonOp.make(body.args, types, function=function)
    op.location = b.location
    body.add_ops([op, host.YieldOp.make(op.results)])
    taken = {x.label.data for x in b.block.walk() if isinstance(x, host.RegionOp)}
    label = f"{label}_{len(taken)}" if label in taken else label
    region = host.RegionOp.make([x.ssa for x in inputs], types, [Region(body)], label=label)
    b.insert(region)
    return b.wrap(region.results)


def call_custom(
    b: Site,
    types: Sequence[Attribute],
    inputs: Sequence[Value],
    attributes: Mapping[str, Any],
    **names: str,
) -> list[Value | None]:
    """Adds the node of a custom operator, which `names` gives an `op_type` and a `domain`."""
    attrs = DictionaryAttr({name: _attribute(name, x) for name, x in attributes.items()})
    b.insert(op := onnx.CustomOp.make([x.ssa for x in inputs], types, attrs=attrs, **names))
    return b.wrap(op.results)


def _attribute(name: str, value: Any) -> Attribute:
    items, is_list = list(leaves([value])), type(value) in (list, tuple)
    for kinds, one, many in (int, Int, Ints), (int | float, Real, Reals), (str, Text, Texts):
        if all(isinstance(x, kinds) for x in items):
            return (many if is_list else one).of(value)
    raise InvalidInputError(f"the attribute {name!r} must be a number, a string or a list of them")
