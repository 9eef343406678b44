"""A block as a list of prepared calls, and the table of ops that they are prepared from."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from xdsl.ir import Block, Operation, SSAValue

from ...dialects.module import node_of
from ...errors import ExecutionError, UnsupportedError

Scope: TypeAlias = Mapping[SSAValue, Any]
Kernel: TypeAlias = Callable[[Sequence[Any], Scope], Sequence[Any]]
"""From the operands, and the values that the op's regions capture, to the results."""
_Preparer = TypeVar("_Preparer", bound=Callable[[Any], Kernel])

_PREPARERS: dict[type[Operation], Callable[[Any], Kernel]] = {}


def prepares(*classes: type[Operation]) -> Callable[[_Preparer], _Preparer]:
    """Teaches the host some ops, and their subclasses. The function makes an op's kernel."""

    def register(preparer: _Preparer) -> _Preparer:
        _PREPARERS.update(dict.fromkeys(classes, preparer))
        return preparer

    return register


def preparer_of(op: Operation) -> Callable[[Any], Kernel] | None:
    return next((_PREPARERS[cls] for cls in type(op).__mro__ if cls in _PREPARERS), None)


def prepare(op: Operation) -> Kernel:
    if (preparer := preparer_of(op)) is None:
        raise UnsupportedError(f"the host cannot run {op.name}")
    return preparer(op)


class NodeError(ExecutionError):
    """Its message names the node already."""


def failure(op: Operation, error: Exception) -> NodeError:
    return NodeError(f"{node_of(op)}: {type(error).__name__}: {error}")


def captured_by(op: Operation) -> list[SSAValue]:
    """The outer values that the regions of `op` read."""
    used = (value for region in op.regions for inner in region.walk() for value in inner.operands)
    return [value for value in dict.fromkeys(used) if not op.is_ancestor(value.owner)]


def positional(op: Any, operands: Sequence[Any]) -> list[Any]:
    """The operands, with None for each that is absent."""
    remaining = iter(operands)
    return [None if value is None else next(remaining) for value in op.positional_operands]


class _Step(NamedTuple):
    op: Operation
    operands: tuple[SSAValue, ...]
    results: tuple[SSAValue, ...]
    dying: list[SSAValue]


class Plan:
    """Keeps nothing of a run, so threads may share it."""

    def __init__(self, block: Block) -> None:
        *ops, end = block.ops
        self._arguments, self._results = block.args, tuple(end.operands)
        self._steps = [_Step(op, tuple(op.operands), tuple(op.results), []) for op in ops]
        self._kernels: dict[Operation, Kernel] = {}
        seen = set(self._results)
        for step in reversed(self._steps):
            touched = {*step.operands, *step.results, *captured_by(step.op)}
            step.dying.extend(touched - seen)
            seen |= touched
        self._captured = [v for v in seen if v.owner is not block and v.owner.parent is not block]

    def run(self, arguments: Sequence[Any], outer: Scope) -> list[Any]:
        values = {value: outer[value] for value in self._captured}
        values.update(zip(self._arguments, arguments, strict=True))
        for op, operands, results, dying in self._steps:
            try:
                kernel = self._kernels.get(op) or self._kernels.setdefault(op, prepare(op))
                values.update(
                    zip(results, kernel([values[v] for v in operands], values), strict=True)
                )
            except NodeError:
                raise
            except Exception as error:  # Kernels raise whatever numpy or the user's code does.
                raise failure(op, error) from error
            for value in dying:
                del values[value]
        return [values[value] for value in self._results]
