"""What a codelet declares: its index signature, its numpy body and its cycle cost."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import ClassVar, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ..target import Target
from ..target.dtypes import FLOAT16, FLOAT32, Array, DType, Shape
from .combiners import Combiner


class Slide(NamedTuple):
    """An operand's axis under a window of `span` elements that moves `stride` for each index."""

    label: str
    span: int
    stride: int


class Partial(NamedTuple):
    """What a reduced axis leaves in a result: one element for each tile that it was split over."""

    label: str


Index: TypeAlias = str | Slide | Partial | None
"""None is an axis of extent 1, which broadcasts."""


class Field(NamedTuple):
    """One operand or result of a codelet."""

    dtype: DType
    indices: tuple[Index, ...]


@dataclass(frozen=True)
class Signature:
    """Axes with one label must be laid out alike. A label that no result has must be whole."""

    operands: tuple[Field, ...]
    results: tuple[Field, ...]
    whole: frozenset[str] = frozenset()
    """Further labels that each tile must hold whole."""
    extents: Mapping[str, int] = field(default_factory=dict[str, int])
    """The extents of whole axes that the codelet itself fixes."""
    blocks: Mapping[str, int] = field(default_factory=dict[str, int])
    """For those of `extents` that have padding, their size with it."""
    combiner: Combiner | None = None
    """What joins the partials that the results hold, and that the operands may hold."""


def labels(rank: int, prefix: str = "i") -> tuple[str, ...]:
    return tuple(f"{prefix}{axis}" for axis in range(rank))


class Site(NamedTuple):
    """Where a body runs: on all the tiles of a grid at once, or on the whole tensors."""

    shapes: tuple[Shape, ...]
    """Of the results, without the grid's axes."""
    tile_blocks: tuple[Shape, ...]
    """What one tile holds of each operand."""
    origin: Callable[[int, int], Array]
    """Given a field (operands, then results) and an axis: its first index on each tile."""


@dataclass(frozen=True)
class Codelet(ABC):
    """A kind of vertex. The dataclass fields are its template arguments and its attributes."""

    NAME: ClassVar[str]
    TEMPLATE: ClassVar[tuple[str, ...]] = ()
    """The fields that appear in the name, in angle brackets."""

    WIDENS: ClassVar[bool] = False
    """Whether for half, the body gives what it gives for float, rounded once."""
    ONLY_MOVES: ClassVar[bool] = False
    """Whether it copies values and computes none. Then it widens, and is exact."""

    @property
    def is_exact(self) -> bool:
        """Whether each result is one of the operands' values, up to its sign."""
        return self.ONLY_MOVES

    def in_float32(self) -> "Codelet | None":
        """The codelet to run on float32 arrays that hold this one's halves, if there is one."""
        settings = {setting.name: getattr(self, setting.name) for setting in fields(self)}
        halves = [name for name, x in settings.items() if isinstance(x, np.dtype) and x == FLOAT16]
        widens = self.WIDENS or self.ONLY_MOVES
        return replace(self, **dict.fromkeys(halves, FLOAT32)) if widens else None

    @abstractmethod
    def signature(self, shapes: Sequence[Shape]) -> Signature:
        """For operands of these logical shapes. Raises ValueError if they cannot suit."""

    @abstractmethod
    def run(self, site: Site, *operands: Array) -> Array | tuple[Array, ...]:
        """The body, for any number of leading grid axes. It returns new arrays.

        It raises IndexError for an index that is out of range.
        """

    @abstractmethod
    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        """An estimate for one tile that holds these blocks."""

    def check(self, target: Target, blocks: Sequence[Shape]) -> None:  # noqa: B027
        """Raises ValueError if the vertex cannot work on these blocks of its operands."""

    def padding(self, operand: int) -> float | None:
        """What stands for an operand's padding. A real vertex would have a length field."""
        return None

    def macs(self, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        """The multiply-accumulates for these shapes."""
        return 0

    def passes_through(self, shapes: Sequence[Shape]) -> bool:
        """Whether, for operands of these shapes, the result is the first operand."""
        return False

    def overwriter(self, operand: int) -> Callable[..., Array] | None:
        """A body without a site that leaves its result in one operand, if there is one."""
        return None

    def specialise(
        self, site: Site, constants: Sequence[Array | None]
    ) -> Callable[..., Array] | None:
        """A faster body for whole tensors, of just the operands that are not among `constants`."""
        return None


CODELETS: dict[str, type[Codelet]] = {}
_Codelet = TypeVar("_Codelet", bound=type[Codelet])


def register(codelet: _Codelet) -> _Codelet:
    """Lets the IR name the codelet."""
    CODELETS[codelet.NAME] = codelet
    return codelet


def expect(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def row_signature(shapes: Sequence[Shape], dtype: DType, axis: int) -> Signature:
    """Of a vertex that maps whole rows along `axis`, counted from the end, to new rows."""
    expect(len(shapes) == 1, "expected one operand")
    names = labels(len(shapes[0]))
    expect(-len(names) <= axis < 0, f"axis must be from {-len(names)} to -1")
    fields = (Field(dtype, names),)
    return Signature(fields, fields, whole=frozenset({names[axis]}))


def vector_width(target: Target, dtype: DType) -> int:
    return max(target.vector_bytes // dtype.itemsize, 1)


def stream_cycles(target: Target, block: Shape, dtype: DType, each: float, fixed: int) -> int:
    """One pass over a block, which the workers share in whole vectors.

    `each` is the cost of an element on a tile with six workers and a 64-bit data path.
    """
    grain = target.workers * vector_width(target, dtype)
    elements = math.ceil(math.prod(block) / grain) * grain
    return fixed + math.ceil(each * elements * 8 / target.vector_bytes)
