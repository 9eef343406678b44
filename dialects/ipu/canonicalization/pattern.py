"""The base of the rewrite patterns that build their replacement with a `GraphBuilder`."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ..builder import GraphBuilder, Tensor


class GraphPattern(RewritePattern):
    """A pattern that replaces an op of one of the classes `ROOTS` by ops with its location."""

    ROOTS: ClassVar[tuple[type[Operation], ...]]

    @abstractmethod
    def rewrite(self, op: Any, builder: GraphBuilder, /) -> Tensor | Sequence[Tensor] | None:
        """Returns what replaces the results of `op`. To leave it, build nothing and return None."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, self.ROOTS):
            return
        replacement = self.rewrite(op, GraphBuilder(rewriter, op.location, op.attributes))
        if replacement is not None:
            tensors = [replacement] if isinstance(replacement, Tensor) else replacement
            rewriter.replace(op, [], [tensor.value for tensor in tensors])
