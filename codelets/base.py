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
    """An operand's axis that a window of `span` elements crosses, by `stride` for each output."""

    label: str
    span: int
    stride: int


class Partial(NamedTuple):
    """A result's axis of partial results: one for each tile that the axis `label` is split over."""

    label: str


Index: TypeAlias = str | Slide | Partial | None
"""One axis in a signature. A string is its label, and None an extent of 1 that broadcasts."""


class Field(NamedTuple):
    """The element type and the axes of one operand or result of a codelet."""

    dtype: DType
    indices: tuple[Index, ...]


@dataclass(frozen=True)
class Signature:
    """How the axes of a codelet's operands and results correspond, in the manner of einsum.

    Axes with the same label must be laid out alike. If no result has a label, each tile must hold
    that axis whole.
    """

    operands: tuple[Field, ...]
    results: tuple[Field, ...]
    whole: frozenset[str] = frozenset()
    """Further labels that each tile must hold whole."""
    extents: Mapping[str, int] = field(default_factory=dict[str, int])
    """The extents of whole axes that the codelet itself fixes."""
    blocks: Mapping[str, int] = field(default_factory=dict[str, int])
    """The padded size of each axis in `extents` that has padding."""
    combiner: Combiner | None = None
    """The reduction that joins the partials in the results, and any in the operands."""


def labels(rank: int, prefix: str = "i") -> tuple[str, ...]:
    """Returns `rank` distinct axis labels: `i0`, `i1` and so on."""
    return tuple(f"{prefix}{axis}" for axis in range(rank))


class Site(NamedTuple):
    """What a codelet's body is told about the data that it runs on.

    The checked run passes the blocks of all tiles at once, behind leading grid axes. The fast run
    passes whole tensors, as if one tile held them.
    """

    shapes: tuple[Shape, ...]
    """The shapes of the results, without the grid's axes."""
    tile_blocks: tuple[Shape, ...]
    """The shape of the block that one tile holds of each operand."""
    origin: Callable[[int, int], Array]
    """`origin(field, axis)` is each tile's first index on an axis. Fields count operands first."""


@dataclass(frozen=True)
class Codelet(ABC):
    """A kind of vertex. The dataclass fields are its template arguments and its attributes."""

    NAME: ClassVar[str]
    TEMPLATE: ClassVar[tuple[str, ...]] = ()
    """The fields that appear in the name, in angle brackets."""

    CODE_BYTES: ClassVar[int] = 500
    STATE_BYTES: ClassVar[int] = 0
    """The estimated state of one vertex beyond its pointers and sizes, such as worklists."""

    WIDENS: ClassVar[bool] = False
    """Whether the float16 result equals the float32 result, rounded once."""
    ONLY_MOVES: ClassVar[bool] = False
    """Whether it only copies values, which implies both `WIDENS` and `is_exact`."""

    @property
    def is_exact(self) -> bool:
        """Whether each result is one of the operands' values, up to its sign."""
        return self.ONLY_MOVES

    @property
    def can_overflow(self) -> bool:
        """Whether a float16 result may exceed 65504 although no operand does."""
        return not self.is_exact

    @property
    def code_bytes(self) -> int:
        """The estimated size of its code, of which a tile holds one copy."""
        return self.CODE_BYTES

    def in_float32(self) -> "Codelet | None":
        """Returns the codelet that does this work on float16 values in float32 arrays, or None."""
        settings = {setting.name: getattr(self, setting.name) for setting in fields(self)}
        halves = [name for name, x in settings.items() if isinstance(x, np.dtype) and x == FLOAT16]
        widens = self.WIDENS or self.ONLY_MOVES
        return replace(self, **dict.fromkeys(halves, FLOAT32)) if widens else None

    @abstractmethod
    def signature(self, shapes: Sequence[Shape]) -> Signature:
        """Returns the signature for operands of these whole shapes, or raises ValueError."""

    @abstractmethod
    def run(self, site: Site, *operands: Array) -> Array | tuple[Array, ...]:
        """Computes the results as new arrays. This is the codelet's body.

        The operands may have any number of leading grid axes. An index that is out of range raises
        IndexError.
        """

    @abstractmethod
    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        """Returns the estimated cycles of one tile that holds blocks of these shapes."""

    def check(self, target: Target, blocks: Sequence[Shape]) -> None:  # noqa: B027
        """Raises ValueError if the vertex cannot work on these blocks of its operands."""

    def padding(self, operand: int) -> float | None:
        """Returns the value that the body needs in an operand's padding, or None if any will do.

        A real vertex would have a length field instead.
        """
        return None

    def macs(self, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        """Returns the number of multiply-accumulates for operands and results of these shapes."""
        return 0

    def passes_through(self, shapes: Sequence[Shape]) -> bool:
        """Returns whether, for operands of these shapes, the result is just the first operand."""
        return False

    def overwriter(self, operand: int) -> Callable[..., Array] | None:
        """Returns a body that leaves its result in the given operand, or None if there is none.

        That body takes whole tensors, and no `Site`.
        """
        return None

    def specialise(
        self, site: Site, constants: Sequence[Array | None]
    ) -> Callable[..., Array] | None:
        """Returns a faster body for whole tensors with `constants` built in, or None.

        `constants` has None for each operand that is not constant. The body takes only those.
        """
        return None


CODELETS: dict[str, type[Codelet]] = {}
"""The registered codelet classes, by `NAME`."""
_Codelet = TypeVar("_Codelet", bound=type[Codelet])


def register(codelet: _Codelet) -> _Codelet:
    """Adds a codelet class to `CODELETS`, so that the IR can name it. Use it as a decorator."""
    CODELETS[codelet.NAME] = codelet
    return codelet


def expect(condition: object, message: str) -> None:
    """Raises ValueError with `message` unless `condition` holds."""
    if not condition:
        raise ValueError(message)


def row_signature(shapes: Sequence[Shape], dtype: DType, axis: int) -> Signature:
    """Returns the signature of a vertex that maps each whole row along `axis` to a new row.

    `axis` is negative, as it counts from the end.
    """
    expect(len(shapes) == 1, "expected one operand")
    names = labels(len(shapes[0]))
    expect(-len(names) <= axis < 0, f"axis must be from {-len(names)} to -1")
    fields = (Field(dtype, names),)
    return Signature(fields, fields, whole=frozenset({names[axis]}))


def vector_width(target: Target, dtype: DType) -> int:
    """Returns how many elements of `dtype` the data path handles at once."""
    return max(target.vector_bytes // dtype.itemsize, 1)


def stream_cycles(target: Target, block: Shape, dtype: DType, each: float, fixed: int) -> int:
    """Returns the cycles of one pass over a block, which the workers share in whole vectors.

    `each` is the cost of an element on a tile with six workers and a 64-bit data path, and `fixed`
    is the overhead of the pass.
    """
    grain = target.workers * vector_width(target, dtype)
    elements = math.ceil(math.prod(block) / grain) * grain
    return fixed + math.ceil(each * elements * 8 / target.vector_bytes)
