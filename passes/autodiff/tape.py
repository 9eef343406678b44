"""Carries gradients backwards through a list of ops."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from xdsl.ir import Operation, SSAValue

from ...dialects import ipu
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.types import is_static, spec_of
from ...target.dtypes import kind
from ..rewriting import blamed_on

Gradients: TypeAlias = Sequence[Tensor | None]
OperandRule: TypeAlias = Callable[..., Gradients]
"""Given an op, the gradient of its first result, that result and its operands: their gradients."""
RegionRule: TypeAlias = Callable[[Any, "Tape"], None]
"""Given an op with regions, or with several results: adds to the tape what it passes back."""
_Rule = TypeVar("_Rule", bound=Callable[..., Any])

_OPERAND_RULES: dict[type[Operation], OperandRule] = {}
REGION_RULES: dict[type[Operation], RegionRule] = {}


def gradient(*op_classes: type[Operation]) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _OPERAND_RULES.update(dict.fromkeys(op_classes, rule))
        return rule

    return register


def read_by(op: Operation) -> list[SSAValue]:
    """The operands of `op`, and the values that its regions capture."""
    values = (value for inner in op.walk() for value in inner.operands)
    return list(dict.fromkeys(v for v in values if not (op.regions and op.is_ancestor(v.owner))))


def can_vary(value: SSAValue) -> bool:
    """What is not a tensor may carry floats, as a host value does."""
    return not is_static(value.type) or kind(spec_of(value).dtype) == "f"


def zeros_like(x: Tensor) -> Tensor:
    return x.builder.full(x.shape, 0, x.dtype)


def unbroadcast(g: Tensor, shape: Sequence[int]) -> Tensor:
    """Sums a gradient over the axes along which its tensor, of `shape`, was repeated."""
    added = g.rank - len(shape)
    axes = [a for a in range(g.rank) if a < added or shape[a - added] != g.shape[a]]
    return g.sum(axes).reshape(*shape)


class Tape:
    """The gradients of the values that depend on `roots`, which `graph` builds."""

    def __init__(
        self, graph: GraphBuilder, ops: Sequence[Operation], roots: Iterable[SSAValue]
    ) -> None:
        self.graph, self._ops = graph, ops
        self._gradients: dict[SSAValue, Tensor] = {}
        self.active = set(roots)
        """The values that depend on a root."""
        for op in ops:
            if not isinstance(op, ipu.DetachOp) and not self.active.isdisjoint(read_by(op)):
                self.active.update(filter(can_vary, op.results))

    def add(self, value: SSAValue, g: Tensor | None) -> None:
        if g is not None and value in self.active:
            earlier = self._gradients.get(value)
            self._gradients[value] = g if earlier is None else earlier + g

    def get(self, value: SSAValue) -> Tensor | None:
        """None if nothing has flowed back to `value`."""
        return self._gradients.get(value)

    def total(self, value: SSAValue) -> Tensor:
        g = self.get(value)
        return zeros_like(self.graph.tensor(value)) if g is None else g

    def backpropagate(self, seeds: Iterable[tuple[SSAValue, Tensor]]) -> None:
        for value, g in seeds:
            self.add(value, g)
        around = self.graph.location, self.graph.attributes
        for op in reversed(self._ops):
            reached = any(result in self._gradients for result in op.results)
            if (
                reached
                and not isinstance(op, ipu.DetachOp)
                and not self.active.isdisjoint(read_by(op))
            ):
                self.graph.location, self.graph.attributes = op.location, op.attributes
                with blamed_on(op):
                    self._pass_back(op)
        self.graph.location, self.graph.attributes = around

    def _pass_back(self, op: Operation) -> None:
        if region_rule := REGION_RULES.get(type(op)):
            region_rule(op, self)
            return
        rule = next(filter(None, map(_OPERAND_RULES.get, type(op).__mro__)), None)
        if rule is None:
            what = "work on the host" if isinstance(op, ipu.ReceiveOp) else op.name
            raise NotImplementedError(f"{what} has no gradient, and lies on the way to the loss")
        tensors = map(self.graph.tensor, (op.results[0], *op.operands))
        for operand, g in zip(
            op.operands, rule(op, self.total(op.results[0]), *tensors), strict=False
        ):
            self.add(operand, g)
