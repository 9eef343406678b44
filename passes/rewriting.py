"""What the passes share: rules over one op class, and the removal of dead ops."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriteWalker, RewritePattern
from xdsl.utils.exceptions import VerifyException

from ..dialects.effects import is_pure
from ..dialects.ipu import GraphBuilder, Tensor
from ..dialects.module import node_of
from ..errors import InvalidInputError, UnsupportedError

Rule: TypeAlias = Callable[[Any, GraphBuilder], Tensor | Sequence[Tensor] | None]
"""Given an op and a builder before it: what replaces its results, or None to leave it."""


@contextmanager
def blamed_on(op: Operation) -> Generator[None]:
    """Turns a refusal that is raised inside into an error that names the node of `op`."""
    try:
        yield
    except VerifyException as error:
        raise InvalidInputError(f"{node_of(op)}: {error}") from None
    except NotImplementedError as error:
        raise UnsupportedError(f"{node_of(op)}: {error}") from None


class _Dispatch(RewritePattern):
    def __init__(self, rules: Mapping[type[Operation], Sequence[Rule]]) -> None:
        self.rules = rules

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        for rule in (rule for base in type(op).__mro__ for rule in self.rules.get(base, ())):
            if is_dead(op):
                rewriter.erase(op)
                return
            with blamed_on(op):
                replacement = rule(op, GraphBuilder(rewriter, op.location, op.attributes))
            if replacement is not None:
                tensors = [replacement] if isinstance(replacement, Tensor) else replacement
                rewriter.replace(op, [], [tensor.value for tensor in tensors])
                return


def apply_rules(
    module: ModuleOp, rules: Mapping[type[Operation], Sequence[Rule]], until_stable: bool = False
) -> None:
    """Tries the rules for each op's class and its bases, then removes what has become dead.

    New ops take the location of the op that they replace. With `until_stable`, they are tried too,
    so a rule must build nothing unless it matches.
    """
    PatternRewriteWalker(_Dispatch(rules), apply_recursively=until_stable).rewrite_module(module)
    erase_dead_ops(module)


def is_dead(op: Operation) -> bool:
    return all(result.first_use is None for result in op.results) and is_pure(op)


def erase_dead_ops(root: Operation) -> None:
    for op in list(root.walk(reverse=True)):
        if op is not root and op.parent is not None and is_dead(op):
            op.parent.erase_op(op)


def replace_op(op: Operation, values: Sequence[SSAValue]) -> None:
    """Gives the uses of the results of `op` to `values`, and erases it."""
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.detach()
    op.erase()
