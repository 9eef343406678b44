"""The gradient of the logarithm of a probability, fused with that of its softmax or sigmoid.

Apart, the two are 1 / p and a multiple of p, whose product is lost once p underflows: just where
a classifier is most wrong. Together they need no division.
"""

from xdsl.ir import Operation, SSAValue

from ...dialects import ipu
from ...dialects.ipu import Tensor
from ...dialects.ipu.constants import uniform_value
from ...dialects.types import spec_of
from .tape import TAPE_GRADIENT_RULES, Tape, is_differentiable, operand_gradients


def _moved_operand(op: object) -> int | None:
    """The number of the operand whose elements `op` only hands on, if there is one."""
    if isinstance(op, ipu.SurrogateOp):
        return 1
    if isinstance(op, ipu.GatherOp):
        return None if op.zero_out_of_range.data else 0
    return 0 if isinstance(op, ipu.ViewOp | ipu.CastOp) and is_differentiable(op.input) else None


def _origin(value: SSAValue) -> tuple[SSAValue, list[tuple[Operation, int]]]:
    """Returns the value whose elements `value` holds, and each op and operand on the way back."""
    path: list[tuple[Operation, int]] = []
    while isinstance(op := value.owner, Operation) and (number := _moved_operand(op)) is not None:
        path.append((op, number))
        value = op.operands[number]
    return value, path


def _logits_of(probabilities: SSAValue) -> SSAValue | None:
    """Returns x if `probabilities` is softmax(x), sigmoid(x) or 1 - sigmoid(x), or else None."""
    op = probabilities.owner
    if isinstance(op, ipu.SubOp) and uniform_value(op.operands[0]) == 1:
        op = op.operands[1].owner
        if not isinstance(op, ipu.SigmoidOp) or op.result.type != probabilities.type:
            return None
        return op.operands[0] if _are_neighbours(op, probabilities) else None
    return op.operands[0] if isinstance(op, ipu.SoftmaxOp | ipu.SigmoidOp) else None


def _are_neighbours(op: Operation, value: SSAValue) -> bool:
    """Whether `op` lies in the block that defines `value`, so that one tape holds both."""
    return isinstance(value.owner, Operation) and value.owner.parent is op.parent


def _by_logits(op: Operation, g: Tensor) -> Tensor:
    """Returns the gradient of the logits, from that of the logarithm of the result of `op`."""
    g, p = g.widen(), g.builder.tensor(op.results[0]).widen()
    if isinstance(op, ipu.SoftmaxOp):
        return g - p * g.sum(op.axis.data, keepdims=True)
    return g * (1 - p) if isinstance(op, ipu.SigmoidOp) else g * (p - 1)


def _logarithm_gradient(op: ipu.MapOp, tape: Tape) -> None:
    g, (probabilities, path) = tape.total(op.result), _origin(op.operands[0])
    source, logits = probabilities.owner, _logits_of(probabilities)
    if logits is None or not _are_neighbours(op, probabilities):
        tape.add(op.operands[0], operand_gradients(op, g)[0])
        return
    assert isinstance(source, Operation)
    for step, number in path:  # moving elements commutes with taking their logarithms
        with tape.building_for(step):
            g = operand_gradients(step, g)[number]
            assert g is not None
    with tape.building_for(source):
        tape.add(logits, _by_logits(source, g).astype(spec_of(logits).dtype))


TAPE_GRADIENT_RULES[ipu.LogOp] = _logarithm_gradient
