"""A call of a kernel, and the arguments by which kernels find tensors and formulas."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ...codelets.expression import Term
from ...target.dtypes import Array, Shape
from ..overflow import Watch
from .code.formulas import CLAMP, PARTIALS_OVERFLOWS, Access, Epilogue, Formula, Partials
from .code.machine import Kernel
from .steps import Apply, Core, Expression, Scalar, Step, nodes
from .tensors import Buffer, Tensor, require

Arguments: TypeAlias = dict[str, int | Array | Tensor | Watch]
"""A kernel's arguments by name. For an array or a tensor, it gets the first element's address.

For a watch it gets a zero, to which it adds the elements that overflow.
"""

TASK_WORK = 8000
"""The least work that is worth a task of its own. A unit of work is about a cycle."""
MIN_TASKS = 32
"""How many tasks a large call has at least, so that the threads finish together."""


class Call(NamedTuple):
    """The tasks that compute one step, which may run at the same time."""

    kernel: Kernel
    arguments: Arguments
    tasks: int
    work: int
    condition: Tensor | None = None
    """A bool that must be true for the call to be made."""
    second: Kernel | None = None
    """A kernel that the first one calls. The two share the arguments."""

    def buffers(self) -> list[Buffer]:
        return [
            x.buffer for x in (*self.arguments.values(), self.condition) if isinstance(x, Tensor)
        ]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def lanes_for(columns: int, most: int) -> int:
    """Returns the widest vector, of up to `most` lanes, that `columns` can fill."""
    return min(1 << columns.bit_length() - 1, most)


def block_size(count: int, work: int) -> int:
    """Returns how many of `count` items, which together cost `work`, make a task."""
    tasks = min(work // TASK_WORK, max(MIN_TASKS, work // (16 * TASK_WORK)))
    return ceil_div(count, max(tasks, 1))


def bind_tensor(arguments: Arguments, name: str, x: Tensor, levels: Sequence[slice]) -> Access:
    """Adds the arguments for `x`, whose axes before the last make up `levels`."""
    arguments[name], step = x, x.strides[-1]
    varies = tuple(any(x.strides[level]) for level in levels)
    for number, level in enumerate(levels):
        if varies[number]:
            arguments[f"{name}.{number}"] = x.offsets(level)
    arguments[f"{name}.step"] = step
    return Access(x.dtype, varies, 0 if step == 0 else 1 if step == 1 else None)


def _function(node: Apply) -> str:
    limits = (isinstance(x, Scalar) and x.value == x.value for x in node.arguments[1:])
    return CLAMP if node.function == "clip" and all(limits) else node.function


def bind_formula(
    arguments: Arguments, name: str, value: Expression, shape: Shape, levels: Sequence[slice]
) -> Formula:
    """Adds the arguments for the leaves of `value`, which must all have `shape`."""
    parts, accesses = nodes(value), list[Access]()
    numbers: dict[Expression, int] = {node: 0 for node in parts if isinstance(node, Core)}
    for node in parts:
        if isinstance(node, Tensor):
            require(node.shape == shape, f"an operand is {list(node.shape)}, not {list(shape)}")
            accesses.append(bind_tensor(arguments, f"{name}{len(accesses)}", node, levels))
        elif isinstance(node, Scalar):
            arguments[f"{name}{len(accesses)}"] = node.value
            accesses.append(Access(node.value.dtype, (False,) * len(levels), 0))
        else:
            continue
        numbers[node] = len(accesses)
    terms, watched = list[Term](), list[int]()
    for node in parts:
        if isinstance(node, Apply):
            terms.append(
                Term(_function(node), node.dtype, tuple(numbers[x] for x in node.arguments))
            )
            numbers[node] = len(accesses) + len(terms)
            if node.watch is not None:
                watched.append(numbers[node])
                arguments[f"{name}.overflows{numbers[node]}"] = node.watch
    return Formula(tuple(accesses), tuple(terms), tuple(watched))


def bind_rounding(arguments: Arguments, watch: Watch | None) -> Partials:
    """Adds the argument for a kernel whose sums are half partials, if those are watched."""
    if watch is None:
        return Partials.ROUNDED
    arguments[PARTIALS_OVERFLOWS] = watch
    return Partials.WATCHED


def bind_epilogue(arguments: Arguments, step: Step, rows: int, columns: int) -> Epilogue:
    """Adds the arguments with which a kernel finishes `step`, as `rows` by `columns` elements."""
    y, levels = step.result, [slice(-1)]
    require((y.size, y.shape[-1]) == (rows * columns, columns), "the result has the wrong size")
    formula = bind_formula(arguments, "operand", step.value, y.shape, levels)
    return Epilogue(formula, bind_tensor(arguments, "y", y, levels))
