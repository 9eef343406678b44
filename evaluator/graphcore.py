"""PopART's ops that only the host can run: PrintTensor and Abort."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..dialects.module import node_of, printable
from ..dialects.onnx import GraphcoreOp
from ..target.dtypes import Array
from .prepared import HostKernel, NodeError, Scope, prepares

_NOTATIONS = {1: "f", 2: "e", 3: "g"}
"""By `floatFormat`. At 0, numpy chooses."""


@prepares(GraphcoreOp)
def _prepare(op: GraphcoreOp) -> HostKernel:
    def abort(operands: Sequence[Any], scope: Scope) -> Sequence[Any]:
        if not operands or np.any(operands[0]):
            raise NodeError(f"{node_of(op)}: the model stopped the run")
        return ()

    def show(operands: Sequence[Any], scope: Scope) -> Sequence[Any]:
        title = printable(str(op.node_attributes.get("title") or node_of(op)))
        print(f"{title}: {_formatted(operands[0], op.node_attributes)}", file=sys.stderr)
        return ()

    return {"Abort": abort, "PrintTensor": show}[op.op_type.data]


def _formatted(array: Array, options: dict[str, Any]) -> str:
    def character(name: str, default: str) -> str:
        value = options.get(name, default)
        return chr(value) if isinstance(value, int) else value

    def number(value: Any) -> str:
        return f"{value:.{digits}{notation}}"

    digits, notation = options.get("digits", 8), _NOTATIONS.get(options.get("floatFormat", 0))
    text = np.array2string(
        array,
        max_line_width=options.get("maxLineWidth", 75) or sys.maxsize,
        precision=digits,
        separator=character("separator", " "),
        formatter={"float_kind": number} if notation else None,
        threshold=options.get("summariseThreshold", 1000) or sys.maxsize,
        edgeitems=options.get("edgeItems", 3),
    )
    brackets = {"[": character("openBracket", "["), "]": character("closeBracket", "]")}
    return text.translate(str.maketrans(brackets))
