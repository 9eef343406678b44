"""Which results a run watches for a value that `precision=` has pushed out of range.

Each engine counts such elements in its own way, and gives the count to the result's `Watch`.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from ..codelets.base import Codelet
from ..codelets.elementwise import Map
from ..codelets.expression import Expression
from ..codelets.functions import FLOAT8_MAX
from ..dialects.module import Node
from ..dialects.narrowing import WATCHED, is_set, may_overflow
from ..dialects.training import HAS_BACKWARD_PASS
from ..dialects.vertex import RunOp, layout_of
from ..errors import PrecisionOverflowError
from ..target.dtypes import FLOAT16, Array, DType, finite_range, widen

OverflowCheck: TypeAlias = Literal["none", "precision", "all"]
"""What stops a run: nothing, what `precision=` has caused, or also any new infinity or NaN."""

MAX_HALF = finite_range(FLOAT16)[1]
HALF_OVERFLOWS_AT = 65520.0
"""From here on, a float32 rounds to an infinite float16."""
_USUAL_SHARE, _USUAL_COUNT = 0.01, 8
"""A float8 tensor may saturate in this share of its elements, or in this many if that is more."""


@dataclass(frozen=True, eq=False)
class HalfWatch:
    """A float16 result, none of whose elements may overflow."""

    node: Node
    has_backward_pass: bool

    def check(self, count: int) -> None:
        """Raises if `count` finite elements have become infinite."""
        if not count:
            return
        scaling = " If it is a gradient, lower loss_scaling." if self.has_backward_pass else ""
        raise PrecisionOverflowError(
            f"{self.node.in_module()}: overflow: a float16 result exceeds {MAX_HALF:g}. "
            "To keep it in float32, compile with such inputs among sample_inputs "
            f"(--sample-inputs), or name it in float32_nodes (--float32-node).{scaling}"
        )


@dataclass(frozen=True, eq=False)
class QuarterWatch:
    """A float8 result of `size` elements, of which only a few may saturate."""

    node: Node
    size: int

    def check(self, count: int) -> None:
        """Raises if `count` saturated elements are more than is usual."""
        if count > max(_USUAL_SHARE * self.size, _USUAL_COUNT):
            raise PrecisionOverflowError(
                f"{self.node.in_module()}: overflow: {min(count / self.size, 1):.0%} of a float8 "
                "operand saturates. Compile with such inputs among sample_inputs "
                "(--sample-inputs), or name the node in float32_nodes (--float32-node)."
            )


Watch: TypeAlias = HalfWatch | QuarterWatch


def count_saturated(quarters: Array) -> int:
    return int(np.count_nonzero(np.abs(widen(quarters)) == FLOAT8_MAX))


def count_new_faults(result: Array, operands: Iterable[Array]) -> int:
    """Returns how many elements of `result` are not finite, or 0 if an operand accounts for that.

    It serves vertices that round many times on their way, such as a product with half partials.
    """
    count = result.size - np.count_nonzero(np.isfinite(result))
    return int(count) if count and all(np.isfinite(x).all() for x in operands) else 0


def watches_of(op: RunOp) -> list[Watch | None]:
    """Returns the watch on each term of an expression, or on the result of any other vertex."""
    codelet, result = op.codelet.data, layout_of(op.results[0])
    is_expression = isinstance(codelet, Expression)
    terms = [(c, c.result_dtype) for c in codelet.codelets] if is_expression else []
    terms = terms or [(codelet, result.dtype)]
    if not is_set(op, WATCHED):
        return [None] * len(terms)

    def watch(term: Codelet, dtype: DType, node: Node) -> Watch | None:
        if isinstance(term, Map) and term.function == "to_float8":
            return QuarterWatch(node, math.prod(result.shape))
        if dtype == FLOAT16 and term.can_overflow:
            return HalfWatch(node, is_set(op, HAS_BACKWARD_PASS))
        return None

    return [
        None if may_overflow(op, number) else watch(*term, node)
        for number, (term, node) in enumerate(zip(terms, op.term_nodes, strict=True))
    ]
