"""Prints the lines that the `explain_inplace` option asks for."""

import sys

from xdsl.ir import Operation

from ..dialects.module import node_of


def explain(op: Operation, verdict: str) -> None:
    """Prints to standard error what was decided about in-placing `op`."""
    node, hint = node_of(op), op.results[0].name_hint
    where = f" of {node}" if node.name else f" %{hint}" if hint else ""
    print(f"inplace: {op.name}{where}: {verdict}", file=sys.stderr)
