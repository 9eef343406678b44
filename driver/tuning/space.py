"""The settings that a search chooses among, and what a compilation says of one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from ..options.declarations import MAX_SLICES
from .sizes import ALL_SIZES

MICRO_BATCHES = (None, *range(2, 257))
"""At 256, filling and flushing a pipeline of training on four IPUs takes about 2% of its time."""
SHARES = 0.6, 0.3, 0.15, 0.9


class Line(NamedTuple):
    """The settings that stay the same while the batch and the micro-batches are sought."""

    variant: int
    """The number of a combination of other options that the user listed, such as precisions."""
    ipus: int
    tensor_parallel: int
    replicas: int
    is_pipelined: bool
    recompute: bool | None
    memory_share: float

    @property
    def parts(self) -> int:
        """The IPUs that divide the weights among them."""
        return self.ipus * self.tensor_parallel

    @property
    def layout(self) -> tuple[object, ...]:
        """All but the two settings that trade time for memory."""
        return self[:-2]


class Point(NamedTuple):
    """The settings of one compilation."""

    line: Line
    batch: int
    micro_batches: int | None


class Outcome(NamedTuple):
    """The figures of a compiled program. Memory is in shares of a tile, and time in seconds."""

    fullness: float
    cautious_fullness: float
    """Above 1, the verdict is no better than tight."""
    weights: float
    """About how much of the fullest IPU is always live."""
    latency: float
    turn: float
    """The time of one turn of a full pipeline, or else the latency."""
    transfers: float
    """What transfers add to the latency."""
    rate: float
    ipus: int
    """All that the program takes, with its slices and replicas."""


@dataclass(frozen=True)
class Space:
    """The limits of a search, and the values of each setting. The first is where it starts.

    Without values, the counts of IPUs are any that `max_ipus` allows.
    """

    max_ipus: int = 1
    max_latency: float = float("inf")
    trains: bool = False
    variants: int = 1
    batch: Sequence[int] = ALL_SIZES
    ipus: Sequence[int] = ()
    tensor_parallel: Sequence[int] = ()
    replicas: Sequence[int] = ()
    micro_batches: Sequence[int | None] = MICRO_BATCHES
    recompute: Sequence[bool | None] = (None,)
    memory_share: Sequence[float] = SHARES
    may_leave_recompute: bool = False
    """Whether the compiler may also be left to choose how much to recompute."""

    def lines(self) -> Iterator[Line]:
        """Yields each line, with as many replicas as there is room for."""
        most = self.max_ipus
        powers = [2**n for n in range(min(most, MAX_SLICES).bit_length())]
        for variant, slices in product(range(self.variants), self.tensor_parallel or powers):
            for ipus in self.ipus or self._cuts(most // slices):
                if replicas := self.replicas_within(most // (ipus * slices)):
                    others = self._pipelining(ipus), self.recompute, self.memory_share
                    for rest in product(*others):
                        yield Line(variant, ipus, slices, replicas, *rest)

    def replicas_within(self, most: int) -> int:
        """Returns the most replicas up to `most` that may be tried, or 0."""
        return max((x for x in self.replicas or [most] if x <= most), default=0)

    def _cuts(self, most: int) -> list[int]:
        """Returns the counts of IPUs to cut across: the most that leave room for some replicas."""
        counts = {most // replicas for replicas in self.replicas or range(1, most + 1)}
        return sorted({*counts, *(2**n for n in range(most.bit_length()))} - {0})

    def _pipelining(self, ipus: int) -> list[bool]:
        choices = sorted({count is not None for count in self.micro_batches}, reverse=True)
        # On one IPU, micro-batches share only the optimizer's step.
        return choices if ipus > 1 or self.trains else choices[-1:]

    def stages(self, line: Line) -> int:
        """Returns the turns that one micro-batch takes."""
        return (2 * line.ipus - 1 if self.trains else line.ipus) if line.is_pipelined else 1
