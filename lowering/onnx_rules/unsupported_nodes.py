"""Collects the nodes that the tiles cannot run, to report them in one error."""

from xdsl.ir import Operation, SSAValue

from ...dialects import onnx
from ...dialects.base import BaseOp
from ...dialects.module import node_of
from ...dialects.traits import Port
from ...dialects.types import is_static
from ...errors import UnsupportedError
from ...utils.grouping import Finding, grouped_lines
from .support import inherent_reason


class UnsupportedNodes:
    """The nodes that the tiles cannot run, less those that fail only after an earlier one."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self.unsupported_values: set[SSAValue] = set()
        self.unknown: set[SSAValue] = set()
        """The values whose shape or content depends on a shape that is known only at run time."""

    def add(self, op: BaseOp, reason: str) -> None:
        """Records that the tiles cannot run `op`. Ops must be added in program order."""
        if isinstance(op, onnx.ConstantOp):
            return  # its readers are listed instead, as they have names
        follows = not self.unknown.isdisjoint(op.operands)
        if follows or not all(map(is_static, op.result_types)):
            self.unknown.update(op.results)
        self.unsupported_values.update(op.results)
        if isinstance(op, onnx.OutputOp) and self.unsupported_values.issuperset(op.operands):
            return
        if not follows or inherent_reason(op):
            self.findings.append(finding(op, reason))

    def raise_if_any(self) -> None:
        if self.findings:
            lines = ["the tiles cannot run this model:", *grouped_lines(self.findings)]
            raise UnsupportedError("\n  ".join(lines))


def finding(op: Operation, cause: str) -> Finding:
    """`cause`, as said of the node, the port or the parameter that `op` stands for."""
    if op.has_trait(Port):
        return Finding(Port.name_of(op), "", cause, op.name.removeprefix("onnx."))
    if isinstance(op, onnx.ParameterOp):
        return Finding(op.tensor.data, "", cause, "parameter")
    node = node_of(op)
    return Finding(node.name, node.op, cause)
