"""When each IPU works in the course of a run. In the rest of the run it waits."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple

from ..analysis.cycles import StepCost, apportioned
from ..dialects.module import Node
from ..dialects.vertex import CollectiveOp, IpuCopyOp

_WORK, _LINKS = "work", "links"


class _Span(NamedTuple):
    """A part of a run in which one IPU is busy for `cycles`, spread evenly over so many `turns`."""

    start: int
    end: int
    cycles: int
    kind: str
    turns: int = 1
    offset: int = 0
    """The cycles of the same turns that pass before it begins, in all."""


def _kind(step: StepCost) -> str:
    return _LINKS if isinstance(step.op, IpuCopyOp | CollectiveOp) else _WORK


def lanes(
    steps: Sequence[StepCost], tiles: int, numbers: Mapping[tuple[Node, int], int]
) -> dict[int, list[dict[str, Any]]]:
    """Returns the spans of each IPU, in order. A span's `node` is the number of its costliest."""
    waits = [step for step in steps if step.turns]
    found, now = defaultdict[int, list[dict[str, Any]]](list), 0

    def stretch_of(step: StepCost) -> object:
        """Returns the pipeline that a step is in, or else what it shares with its span."""
        around = (x.op for x in waits if x is step or x.op.is_ancestor(step.op.parent or step.op))
        return next(around, (step.ipu(tiles), _kind(step)))

    for _, group in groupby((x for x in steps if x.own.cycles or x.turns), stretch_of):
        members = list(group)
        length = int(sum(step.cycles for step in members))
        work = defaultdict[tuple[int, str], Counter[Node]](Counter)
        for step in members:
            work[step.ipu(tiles), _kind(step)][step.node] += int(step.own.cycles)
        if (wait := members[-1]).turns:
            spans = _turns(wait, {key: each.total() for key, each in work.items()}, now, length)
        else:
            spans = ((ipu, _Span(now, now + length, length, kind)) for ipu, kind in work)
        for ipu, span in spans:
            [(node, _)] = work[ipu, span.kind].most_common(1)
            found[ipu].append(span._asdict() | {"node": numbers[node, ipu]})
        now += length
    return found


def _turns(
    wait: StepCost, busy: Mapping[tuple[int, str], int], start: int, length: int
) -> Iterator[tuple[int, _Span]]:
    """Yields each IPU's spans in a pipeline. In a turn they all work, and then the links do."""
    counts = [each.length for each in wait.turns]
    on_links = max((cycles for (_, kind), cycles in busy.items() if kind == _LINKS), default=0)
    slowest = apportioned(length - on_links, (x.length * max(x.busy) for x in wait.turns))
    lengths = map(sum, zip(slowest, apportioned(on_links, counts), strict=True))
    edges = list(accumulate(lengths, initial=start))
    for (ipu, kind), cycles in sorted(busy.items(), key=lambda item: item[0][1] == _LINKS):
        weights = counts if kind == _LINKS else [x.length * x.busy[ipu] for x in wait.turns]
        shares = apportioned(cycles, weights if any(weights) else counts)
        for (first, last), share, turns, work in zip(
            pairwise(edges), shares, counts, slowest, strict=True
        ):
            if share:
                yield ipu, _Span(first, last, share, kind, turns, work if kind == _LINKS else 0)
