"""Prepares ops and blocks to run on the host, through a table of preparers by op class."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from xdsl.ir import Block, Operation, SSAValue

from ..dialects.base import captured_by
from ..dialects.module import node_of
from ..errors import ExecutionError, UnsupportedError

Scope: TypeAlias = Mapping[SSAValue, Any]
"""The values computed so far, among which an op's regions find those that they capture."""
HostKernel: TypeAlias = Callable[[Sequence[Any], Scope], Sequence[Any]]
"""A function that runs one op: it takes the operands and the scope, and returns the results."""
_Preparer = TypeVar("_Preparer", bound=Callable[[Any], HostKernel])

_PREPARERS: dict[type[Operation], Callable[[Any], HostKernel]] = {}


def prepares(*classes: type[Operation]) -> Callable[[_Preparer], _Preparer]:
    """Returns a decorator that registers the preparer for these op classes and their subclasses.

    A preparer takes an op and returns its `HostKernel`.
    """

    def register(preparer: _Preparer) -> _Preparer:
        _PREPARERS.update(dict.fromkeys(classes, preparer))
        return preparer

    return register


def preparer_of(op: Operation) -> Callable[[Any], HostKernel] | None:
    """Returns the preparer of the nearest class of `op` that has one, or None."""
    return next((_PREPARERS[cls] for cls in type(op).__mro__ if cls in _PREPARERS), None)


def prepare(op: Operation) -> HostKernel:
    """Returns the kernel that runs `op`. Raises UnsupportedError if there is none."""
    if (preparer := preparer_of(op)) is None:
        raise UnsupportedError(f"the host cannot run {op.name}")
    return preparer(op)


class NodeError(ExecutionError):
    """An error from host code whose message already names the node."""


def node_error(op: Operation, error: Exception) -> NodeError:
    """Returns `error` as a `NodeError` that names the node of `op`."""
    return NodeError(f"{node_of(op)}: {type(error).__name__}: {error}")


def positional(op: Any, operands: Sequence[Any]) -> list[Any]:
    """Returns `operands` at their ONNX positions, with None for each absent optional input."""
    if len(positions := op.positional_operands) == len(operands):
        return [*operands]
    remaining = iter(operands)
    return [None if value is None else next(remaining) for value in positions]


class _Entry(NamedTuple):
    """One op of a prepared block, with the values that can be dropped once it has run."""

    op: Operation
    operands: tuple[SSAValue, ...]
    results: tuple[SSAValue, ...]
    dying: list[SSAValue]


class PreparedBlock:
    """A block that is ready to run on the host. Each op's kernel is made when it first runs.

    It holds no values between runs, so threads may share it.
    """

    def __init__(self, block: Block) -> None:
        *ops, end = block.ops
        self._arguments, self._results = block.args, tuple(end.operands)
        self._entries = [_Entry(op, tuple(op.operands), tuple(op.results), []) for op in ops]
        self._kernels: dict[Operation, HostKernel] = {}
        seen = set(self._results)
        for entry in reversed(self._entries):
            touched = {*entry.operands, *entry.results, *captured_by(entry.op)}
            entry.dying.extend(touched - seen)
            seen |= touched
        self._captured = [v for v in seen if v.owner is not block and v.owner.parent is not block]

    def run(self, arguments: Sequence[Any], outer: Scope) -> list[Any]:
        """Returns what the block yields for `arguments`. It reads captured values from `outer`."""
        values = {value: outer[value] for value in self._captured}
        values.update(zip(self._arguments, arguments, strict=True))
        for op, operands, results, dying in self._entries:
            try:
                kernel = self._kernels.get(op) or self._kernels.setdefault(op, prepare(op))
                values.update(
                    zip(results, kernel([values[v] for v in operands], values), strict=True)
                )
            except NodeError:
                raise
            except Exception as error:  # Kernels raise whatever numpy or the user's code does.
                raise node_error(op, error) from error
            for value in dying:
                del values[value]
        return [values[value] for value in self._results]
