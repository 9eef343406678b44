"""What the passes share: the driver of rewrite patterns, and the removal of dead ops."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriteWalker, RewritePattern
from xdsl.transforms.dead_code_elimination import would_be_trivially_dead
from xdsl.utils.exceptions import VerifyException

from ..dialects.effects import is_always_pure
from ..dialects.host import CodeOp
from ..dialects.ipu import GraphBuilder, Tensor
from ..dialects.ipu.canonicalization.pattern import GraphPattern
from ..dialects.module import node_of
from ..dialects.positions import error_at
from ..errors import InvalidInputError, UnsupportedError
from ..utils.xdsl_internals import is_used, replace_uses

RewriteRule: TypeAlias = Callable[[Any, GraphBuilder], Tensor | Sequence[Tensor] | None]
"""A function of an op and a builder that returns what replaces the op's results, or None."""


class blamed_on:
    """Puts the position and the node of `op` in front of an error that is raised inside.

    A VerifyException becomes an InvalidInputError. An UnsupportedError that has already been
    traced to an op, such as one inside `op`, passes unchanged.
    """

    def __init__(self, op: Operation) -> None:
        self._op = op

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return
        op = self._op
        if isinstance(error, VerifyException):
            raise error_at(op, InvalidInputError, f"{node_of(op)}: {error}") from None
        if isinstance(error, UnsupportedError) and error.diagnostic is None:
            raise error_at(op, UnsupportedError, f"{node_of(op)}: {error}") from None


def _is_dead(op: Operation) -> bool:
    return not is_used(op) and (is_always_pure(type(op)) or would_be_trivially_dead(op))


class _ByRoot(RewritePattern):
    """Tries on each op only the patterns that are rooted at its class."""

    def __init__(self, patterns: Sequence[GraphPattern]) -> None:
        self._patterns = patterns
        self._by_class: dict[type[Operation], list[GraphPattern]] = {}

    def patterns_for(self, op: Operation) -> list[GraphPattern]:
        if (patterns := self._by_class.get(type(op))) is None:
            patterns = [pattern for pattern in self._patterns if isinstance(op, pattern.ROOTS)]
            self._by_class[type(op)] = patterns
        return patterns

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if (patterns := self.patterns_for(op)) and _is_dead(op):
            rewriter.erase(op)
        elif patterns:
            with blamed_on(op):
                for pattern in patterns:
                    if op.parent is not None:
                        pattern.match_and_rewrite(op, rewriter)


class _DirectRewriter(PatternRewriter):
    """A rewriter for a single sweep, which has no worklist to tell of its changes."""

    def replace(
        self,
        op: Operation,
        new_ops: Operation | Sequence[Operation],
        new_results: Sequence[SSAValue | None] | None = None,
        safe_erase: bool = True,
    ) -> None:
        if new_ops or new_results is None or None in new_results:
            super().replace(op, new_ops, new_results, safe_erase)
        else:
            replace_op(op, cast("Sequence[SSAValue]", new_results))


def apply_patterns(
    module: ModuleOp, patterns: Sequence[GraphPattern], until_stable: bool = False
) -> None:
    """Rewrites each op by the first pattern that matches it, then removes what has become dead.

    With `until_stable`, the ops that a pattern builds are tried too.
    """
    by_root = _ByRoot(patterns)
    if until_stable:
        PatternRewriteWalker(by_root).rewrite_module(module)
    else:
        for op in list(filter(by_root.patterns_for, module.walk())):
            if op.parent is not None:
                by_root.match_and_rewrite(op, _DirectRewriter(op))
    erase_dead_ops(module)


def _check_replacement(op: Operation, tensors: Sequence[Tensor]) -> None:
    old, new = list(op.result_types), [tensor.value.type for tensor in tensors]
    if old != new:
        wanted, found = (", ".join(map(str, types)) or "nothing" for types in (old, new))
        raise VerifyException(f"a rewrite rule must keep the type {wanted}, but gave {found}")


def _as_pattern(root: type[Operation], rule: RewriteRule) -> GraphPattern:
    class RewriteRulePattern(GraphPattern):
        ROOTS = (root,)

        def rewrite(self, op: Any, builder: GraphBuilder, /) -> Tensor | Sequence[Tensor] | None:
            if (built := rule(op, builder)) is not None:
                _check_replacement(op, [built] if isinstance(built, Tensor) else built)
            return built

    return RewriteRulePattern()


def apply_rules(
    module: ModuleOp,
    rules: Mapping[type[Operation], Sequence[RewriteRule]],
    until_stable: bool = False,
) -> None:
    """Rewrites each op by the first of its class's rewrite rules that matches, then its bases'.

    A replacement must have the types of the op's results. New ops take the op's location. With
    `until_stable`, they are tried too, so a rule must build nothing unless it matches.
    """
    roots = sorted(rules, key=lambda root: -len(root.__mro__))
    patterns = [_as_pattern(root, rule) for root in roots for rule in rules[root]]
    apply_patterns(module, patterns, until_stable)


def erase_dead_ops(root: Operation) -> None:
    """Removes the ops within `root` that nothing uses and that have no effect, in one sweep.

    Host code stays as it was written.
    """
    for region in root.regions:
        for op in reversed([op for block in region.blocks for op in block.ops]):
            if _is_dead(op):
                op.detach()
                op.erase()
            elif op.regions and not isinstance(op, CodeOp):
                erase_dead_ops(op)


def replace_op(op: Operation, values: Sequence[SSAValue]) -> None:
    """Replaces all uses of the results of `op` by `values`, and erases `op`."""
    for result, value in zip(op.results, values, strict=True):
        replace_uses(result, value)
    op.detach()
    op.erase()
