"""The steps of a plan. Each stores an expression of strided tensors in a tensor.

An expression has at most one *core*: a product, a reduction or an update. The last axis of a step
with a core is the core's columns, and the others count its rows, split in any way.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ...codelets.combiners import Combiner
from ...codelets.window import Window
from ...target.dtypes import Array, DType
from ..overflow import Watch
from .code.formulas import STORE
from .tensors import Buffer, Pliable, Tensor


@dataclass(frozen=True, eq=False)
class Scalar:
    """A number, as an array without axes."""

    value: Array


@dataclass(frozen=True, eq=False)
class Apply:
    """One of the kernels' functions, or a cast to `dtype`. Only a cast rounds to float16."""

    function: str
    arguments: tuple["Expression", ...]
    dtype: DType
    watch: Watch | None = None
    """What is told of the elements that a cast to float16 or float8 pushes out of range."""


@dataclass(frozen=True, eq=False)
class Reduction:
    """Combines `value`, whose tensors are `[*rows, *taps, columns]`, over the taps."""

    combiner: Combiner
    value: "Expression"
    dtype: DType
    """The type of `value`."""
    row_axes: int
    folds_columns: bool
    """Whether the columns are combined too, which leaves one."""
    group: int | None = None
    """After how many taps at a time the total is rounded to float16, if it is."""
    watch: Watch | None = None


class Rounding(NamedTuple):
    """Where half partials round: after each tap of each `group` of channels, in each part."""

    channels: int
    part: int
    """The channels that one tile holds."""
    group: int


class Convolution(NamedTuple):
    """What the operands of a product were made from."""

    image: Tensor
    """`[N, *input field, G, C]`, of which `x` is a view."""
    window: Window
    weights: Tensor


@dataclass(frozen=True, eq=False)
class Product:
    """Multiplies `x`, `[groups, *rows, *depth]`, by `w`, `[groups, depth, columns]`."""

    x: Tensor
    w: Tensor
    depth_axes: int
    dtype: DType
    """The narrowest type that holds the values of the operands. For int8, `x` is uint8."""
    rounding: Rounding | None = None
    convolution: Convolution | None = None
    watch: Watch | None = None

    @property
    def rows(self) -> int:
        return math.prod(self.x.shape[1 : len(self.x.shape) - self.depth_axes])


@dataclass(frozen=True, eq=False)
class Update:
    """Replaces the rows `[..., I]` of the step's result, `[..., R, D]`, with `[..., I, D]`."""

    indices: Tensor
    updates: Tensor


Core: TypeAlias = Reduction | Product | Update
Expression: TypeAlias = Tensor | Scalar | Apply | Core


def nodes(*values: Expression) -> list[Expression]:
    """Returns each part of `values` once, after its arguments. It does not enter a core."""
    found: dict[Expression, None] = {}
    for value in values:
        _visit(value, found)
    return list(found)


def _visit(node: Expression, found: dict[Expression, None]) -> None:
    if node not in found:
        for argument in node.arguments if isinstance(node, Apply) else ():
            _visit(argument, found)
        found[node] = None


def leaves(value: Expression) -> list[Tensor]:
    """Returns the tensors that `value` reads outside its core."""
    return [node for node in nodes(value) if isinstance(node, Tensor)]


def core_of(value: Expression) -> Core | None:
    return next((node for node in nodes(value) if isinstance(node, Core)), None)


def substitute(value: Expression, replace: Callable[[Tensor], Expression]) -> Expression:
    """Returns `value` with each of its `leaves` replaced."""
    new: dict[Expression, Expression] = {}
    for node in nodes(value):
        if isinstance(node, Apply):
            new[node] = Apply(
                node.function, tuple(new[x] for x in node.arguments), node.dtype, node.watch
            )
        else:
            new[node] = replace(node) if isinstance(node, Tensor) else node
    return new[value]


def _precedence(x: Tensor) -> tuple[int, bool]:
    return math.prod(x.compact_shape), not isinstance(x.buffer, Pliable)


def lead(value: Expression) -> Tensor | None:
    """Returns the leaf with the most elements of its own, whose layout the work should follow."""
    return max(leaves(value), key=_precedence, default=None)


class Step(NamedTuple):
    """Stores `value`, whose leaves all have the shape of `result`."""

    result: Tensor
    value: Expression

    @staticmethod
    def of(stores: Sequence[tuple[Tensor, Expression]]) -> "Step":
        """Returns the step that stores several values, each in a tensor of one shape."""
        (result, value), *others = stores
        for y, other in others:
            value = Apply(STORE, (value, other, y), y.dtype)
        return Step(result, value)

    def stores(self) -> list[tuple[Tensor, Expression]]:
        """Returns each tensor that the step writes, with its value. `result` is the first."""
        value, others = self.value, list[tuple[Tensor, Expression]]()
        while isinstance(value, Apply) and value.function == STORE:
            value, other, y = value.arguments
            assert isinstance(y, Tensor)
            others.append((y, other))
        return [(self.result, value), *reversed(others)]

    def reads(self) -> Iterator[Tensor]:
        """Yields every tensor that the step reads, in its core too."""
        for node in nodes(*(value for _, value in self.stores())):
            if isinstance(node, Tensor):
                yield node
            elif isinstance(node, Reduction):
                yield from leaves(node.value)
            elif isinstance(node, Product):
                yield from (node.x, node.w)
            elif isinstance(node, Update):
                yield from (node.indices, node.updates)

    def viewed(self, view: Callable[[Tensor], Tensor]) -> "Step":
        """Returns the step with its result and its leaves all viewed alike."""
        return Step(view(self.result), substitute(self.value, view))


class Derived(Buffer):
    """A constant that is computed from others, if and when a call needs it."""

    def __init__(self, recipe: Step) -> None:
        super().__init__(recipe.result.dtype, recipe.result.buffer.size)
        self.recipe = recipe
        """The step that fills a buffer like this one. What it leaves out is 0."""

    @property
    def is_constant(self) -> bool:
        return True
