"""The one error that lists all that the tiles cannot run."""

from xdsl.ir import Operation, SSAValue

from ...dialects import onnx
from ...dialects.base import BaseOp
from ...dialects.module import node_of
from ...dialects.types import is_static
from ...errors import UnsupportedError
from .support import inherent_reason


class Refusals:
    """The nodes to blame, without those that fail only because an earlier one does."""

    def __init__(self) -> None:
        self.lines: dict[str, None] = {}
        self.refused: set[SSAValue] = set()
        self.unknown: set[SSAValue] = set()
        """Values whose shape or content hangs on a shape that is known only at run time."""

    def add(self, op: BaseOp, reason: str) -> None:
        if isinstance(op, onnx.ConstantOp):
            return  # its readers are refused, by name
        follows = not self.unknown.isdisjoint(op.operands)
        if follows or not all(map(is_static, op.result_types)):
            self.unknown.update(op.results)
        self.refused.update(op.results)
        if isinstance(op, onnx.OutputOp) and self.refused.issuperset(op.operands):
            return
        if not follows or inherent_reason(op):
            self.lines[f"  {subject(op)}: {reason}"] = None

    def raise_if_any(self) -> None:
        if self.lines:
            raise UnsupportedError("\n".join(["the tiles cannot run this model:", *self.lines]))


def subject(op: Operation) -> str:
    if isinstance(op, onnx.InputOp | onnx.OutputOp | onnx.ParameterOp):
        return f"{op.name.removeprefix('onnx.')} {op.tensor.data!r}"
    return str(node_of(op))
