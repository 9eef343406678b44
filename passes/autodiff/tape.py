"""The registry of gradient rules, and the tape that applies them to a list of ops in reverse."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

from xdsl.ir import Operation, SSAValue

from ...dialects import ipu
from ...dialects.base import values_read_by
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.module import node_of
from ...dialects.naming import relabelled
from ...dialects.types import is_static, spec_of
from ...errors import UnsupportedError
from ...target.dtypes import kind
from ..rewriting import blamed_on
from .widening import widened_again

Gradients: TypeAlias = Sequence[Tensor | None]
"""The gradient of each operand of an op. None, or a missing last entry, means that it has none."""
GradientRule: TypeAlias = Callable[..., Gradients]
"""A function `(op, g, y, *operands)` that returns the gradients of an op's operands.

`y` is the op's first result, and `g` is the gradient of the loss with respect to `y`.
"""
TapeGradientRule: TypeAlias = Callable[[Any, "Tape"], None]
"""A gradient rule for an op with regions or several results, which adds to the tape itself."""
_GradientRule = TypeVar("_GradientRule", bound=Callable[..., Any])

_GRADIENT_RULES: dict[type[Operation], GradientRule] = {}
TAPE_GRADIENT_RULES: dict[type[Operation], TapeGradientRule] = {}


def gradient(*op_classes: type[Operation]) -> Callable[[_GradientRule], _GradientRule]:
    """Returns a decorator that registers a `GradientRule` for these op classes."""

    def register(rule: _GradientRule) -> _GradientRule:
        _GRADIENT_RULES.update(dict.fromkeys(op_classes, rule))
        return rule

    return register


def is_differentiable(value: SSAValue) -> bool:
    """Whether `value` may hold floats: it is a float tensor, or no tensor, such as a host value."""
    return not is_static(value.type) or kind(spec_of(value).dtype) == "f"


def zeros_like(x: Tensor) -> Tensor:
    return x.builder.full(x.shape, 0, x.dtype)


def unbroadcast(g: Tensor, shape: Sequence[int]) -> Tensor:
    """Sums a gradient over the axes along which its tensor, of `shape`, was repeated."""
    added = g.rank - len(shape)
    axes = [a for a in range(g.rank) if a < added or shape[a - added] != g.shape[a]]
    return g.sum(axes).reshape(*shape)


def operand_gradients(op: Operation, g: Tensor) -> Gradients:
    """Applies the `GradientRule` of `op` to `g`, the gradient of its first result."""
    rule = next(filter(None, map(_GRADIENT_RULES.get, type(op).__mro__)), None)
    if rule is None or (isinstance(op, ipu.CollectiveOp) and len(op.results) > 1):
        what = "work on the host" if isinstance(op, ipu.ReceiveOp) else op.name
        raise UnsupportedError(f"{what} has no gradient, and lies on the way to the loss")
    values = [op.results[0], *op.operands]
    if isinstance(op, ipu.MapOp):
        values = [widened_again(g.builder, value) for value in values]
    return rule(op, g, *map(g.builder.tensor, values))


class Tape:
    """The gradients of a loss with respect to `roots` and the results of `ops` that depend on them.

    `graph` builds the ops that compute the gradients.
    """

    def __init__(
        self, graph: GraphBuilder, ops: Sequence[Operation], roots: Iterable[SSAValue]
    ) -> None:
        self.graph, self._ops = graph, ops
        self.rules = dict(TAPE_GRADIENT_RULES)
        self._gradients: dict[SSAValue, Tensor] = {}
        self.active = set(roots)
        """The values that depend on a root."""
        for op in ops:
            if self._depends_on_root(op):
                self.active.update(filter(is_differentiable, op.results))

    def add(self, value: SSAValue, g: Tensor | None) -> None:
        """Adds `g` to the gradient of `value`, if `value` depends on a root."""
        if g is not None and value in self.active:
            earlier = self._gradients.get(value)
            self._gradients[value] = g if earlier is None else earlier + g

    def get(self, value: SSAValue) -> Tensor | None:
        """Returns the gradient of `value`, or None if nothing has flowed back to it."""
        return self._gradients.get(value)

    def total(self, value: SSAValue) -> Tensor:
        """Returns the gradient of `value`, or zeros if nothing has flowed back to it."""
        g = self.get(value)
        return zeros_like(self.graph.tensor(value)) if g is None else g

    def backpropagate(self, seeds: Iterable[tuple[SSAValue, Tensor]]) -> None:
        """Builds the backward pass, starting from `seeds`: values paired with their gradients."""
        for value, g in seeds:
            self.add(value, g)
        for op in reversed(self._ops):
            reached = any(result in self._gradients for result in op.results)
            if reached and self._depends_on_root(op):
                with self.building_for(op):
                    self._apply_gradient_rule(op)

    @contextmanager
    def building_for(self, op: Operation) -> Generator[None]:
        """Gives the ops that are built inside the IPU of `op`, and its node as a gradient."""
        around = self.graph.location, self.graph.attributes
        self.graph.location = relabelled(op, f"{node_of(op).op}Grad")
        self.graph.attributes = op.attributes
        with blamed_on(op):
            yield
        self.graph.location, self.graph.attributes = around

    def _depends_on_root(self, op: Operation) -> bool:
        return not isinstance(op, ipu.DetachOp) and not self.active.isdisjoint(values_read_by(op))

    def _apply_gradient_rule(self, op: Operation) -> None:
        if tape_rule := self.rules.get(type(op)):
            tape_rule(op, self)
            return
        # Shares of one operand meet first: the two of x - x must not swamp what x already has.
        shares: dict[SSAValue, Tensor] = {}
        gradients = operand_gradients(op, self.total(op.results[0]))
        for operand, g in zip(op.operands, gradients, strict=False):
            if g is not None:
                shares[operand] = shares[operand] + g if operand in shares else g
        for operand, g in shares.items():
            self.add(operand, g)
