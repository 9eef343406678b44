"""Gradients that a frontend has spelled out, as the ops of an `ipu.gradient_rule`."""

from collections.abc import Container, Iterable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ...dialects import ipu
from ...dialects.base import require, values_read_by
from ...dialects.effects import is_pure
from ...dialects.ipu import Tensor
from ...dialects.ipu.constants import uniform_value
from ...dialects.types import spec_of
from ...errors import UnsupportedError
from .tape import Tape


def _behind(values: Iterable[SSAValue], known: Container[Operation] = ()) -> set[Operation]:
    """Returns the ops whose elements `values` are computed from, up to those that are `known`."""
    found, pending = set[Operation](), list(values)
    while pending:
        if isinstance(op := pending.pop().owner, Operation) and op not in found and op not in known:
            found.add(op)
            if not isinstance(op, ipu.CotangentsOp):
                pending += [op.input] if isinstance(op, ipu.MarkerOp) else values_read_by(op)
    return found


class CustomRules:
    """The gradient rules of a module, each with the ops that only rules need."""

    def __init__(self, module: ModuleOp) -> None:
        ops = list(module.ops)
        self._ends = {op.rule.data: op for op in ops if isinstance(op, ipu.GradientRuleOp)}
        sinks = (op for op in ops if not op.results and not isinstance(op, ipu.GradientRuleOp))
        self._forward = _behind(x for op in sinks for x in values_read_by(op) if self._ends)
        self._position = {op: number for number, op in enumerate(ops)}
        self._copies: dict[SSAValue, SSAValue] = {}
        """For the values of the rules that have been applied, their copies in the backward pass."""

    @property
    def ops(self) -> set[Operation]:
        """The ops that compute gradients for a rule, and are no part of the forward pass."""
        return _behind((g for end in self._ends.values() for g in end.gradients), self._forward)

    def apply(self, scale: Tensor, op: ipu.CotangentsOp, tape: Tape) -> None:
        """Copies the ops of a rule into the backward pass, which has started from `scale`."""
        if (end := self._ends.get(op.rule.data)) is None:
            raise UnsupportedError(
                "it has no gradient on the tiles, and lies on the way to the loss"
            )
        gradients, copies = end.gradients, self._copies
        fits = list(map(spec_of, gradients)) == list(map(spec_of, op.sources))
        require(fits, f"rule {op.rule.data} must give a gradient of the type of each source")

        def rescaled(g: Tensor, how: str) -> Tensor:
            if op.is_linear.data or uniform_value(scale.value) == 1:
                return g
            factor = tape.graph.tensor(scale.value).widen().reshape()
            return g.widen().map(how, factor).astype(g.dtype)

        copies |= {x: rescaled(tape.total(x), "div").value for x in op.stand_ins}
        for step in sorted(_behind(gradients, self._forward), key=self._position.__getitem__):
            if isinstance(step, ipu.CotangentsOp):  # of this rule, or of one that may not have run
                copies |= {x: tape.total(x).value for x in step.stand_ins if x not in copies}
            elif not is_pure(step):
                if not copies.keys().isdisjoint(values_read_by(step)):
                    raise UnsupportedError(f"its gradient needs {step.name}, which cannot wait")
            elif step.results[0] not in copies:
                tape.graph.insert(step.clone(copies))
        for source, g in zip(op.sources, gradients, strict=True):
            tape.add(source, rescaled(tape.graph.tensor(copies.get(g, g)), "mul"))
