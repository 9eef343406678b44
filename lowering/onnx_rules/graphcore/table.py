"""The table of `ai.graphcore` rules. A rule's signature gives its op's operands and attributes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from xdsl.ir import Block
from xdsl.rewriter import InsertPoint
from xdsl.utils.exceptions import VerifyException

from ....dialects import onnx
from ....dialects.base import require
from ....dialects.ipu import GraphBuilder, Tensor
from ....dialects.module import replicas_of
from ....dialects.types import Spec, spec_of, tensor_type
from ....errors import UnsupportedOnTilesError
from ..registry import Results, RuleContext, rule

_Function = TypeVar("_Function", bound=Callable[..., Results])

GRAPHCORE_RULES: dict[str, Callable[..., Results]] = {}


def graphcore_rule(*op_types: str) -> Callable[[_Function], _Function]:
    """Registers the decorated function as the rule of these `ai.graphcore` ops.

    A rule with a keyword `graph` is given the builder, and one with `replicas` the number of
    replicas.
    """

    def register(function: _Function) -> _Function:
        assert onnx.GraphcoreOp.OP_TYPES.issuperset(op_types)
        GRAPHCORE_RULES.update(dict.fromkeys(op_types, function))
        return function

    return register


def _build(
    op_type: str,
    operands: Sequence[Tensor | None],
    attrs: Mapping[str, Any],
    graph: GraphBuilder,
    replicas: int,
) -> Sequence[Tensor | None]:
    require(op_type in GRAPHCORE_RULES, f"{onnx.GraphcoreOp.DOMAIN} has no op {op_type!r}")
    function = GRAPHCORE_RULES[op_type]
    signature = inspect.signature(function)
    context = {"graph": graph, "replicas": replicas}
    keywords = {**attrs, **{name: context[name] for name in context.keys() & signature.parameters}}
    for operand, formal in zip(operands, signature.parameters.values(), strict=False):
        required = formal.kind == formal.POSITIONAL_OR_KEYWORD and formal.default is formal.empty
        require(operand is not None or not required, f"the input {formal.name!r} is missing")
    try:
        built = function(*operands, **keywords)
    except (TypeError, ValueError) as error:
        raise VerifyException(f"its inputs or attributes do not suit it: {error}") from error
    return [built] if isinstance(built, Tensor) else built


def result_specs(
    op_type: str,
    operands: Sequence[Spec | None],
    attrs: Mapping[str, Any],
    count: int,
    replicas: int,
) -> list[Spec]:
    """The types of the first `count` results, found by building them in a scratch block."""
    scratch = Block()
    graph = GraphBuilder(InsertPoint.at_end(scratch))
    tensors = [
        spec and graph.tensor(scratch.insert_arg(tensor_type(*spec), len(scratch.args)))
        for spec in operands
    ]
    built = _build(op_type, tensors, attrs, graph, replicas)
    specs = [spec_of(x.value) for x in built if x is not None]
    require(count <= len(specs), f"it has {count} outputs, but gives at most {len(specs)}")
    return specs[:count]


@rule(onnx.GraphcoreOp.OP_TYPE)
def _lower(*_: Tensor, site: RuleContext, **_properties: object) -> Sequence[Tensor | None]:
    op, graph = site.op, site.builder
    assert isinstance(op, onnx.GraphcoreOp)
    if op.op_type.data in op.HOST_EFFECTS:
        raise UnsupportedOnTilesError("only the host can print, or stop a run")
    operands = [value and graph.tensor(value) for value in op.node_inputs]
    return _build(op.op_type.data, operands, op.node_attributes, graph, replicas_of(op))
