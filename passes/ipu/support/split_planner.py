"""Chooses how to split each tensor of a graph among the slices of a tensor-parallel program.

Splitting one axis of a weight suggests a split of each tensor that meets it in an op, and so on.
That *region* ends where a sum over the axis or an op that needs it whole takes a collective. The
planner finds the region of each axis of each weight. It takes those first that send the least for
the weights that they divide, and leaves out those that overlap one which it has taken.

In `relu(x @ w1) @ w2`, the columns of `w1` and the rows of `w2` are one region, which sends one
sum. The rows of `w1` are another, which sends as much for half the weights, and so loses.
"""

import math
from collections import deque
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ....dialects import host, ipu
from ....dialects.ipu.constants import blob_of
from ....dialects.splits import Split
from ....dialects.state import state_of
from ....dialects.types import is_static, spec_of
from .split_rules import Along, split_together

Operand: TypeAlias = tuple[Operation, int]
_End: TypeAlias = Operand | SSAValue
"""Where a tensor is read, or where it is defined."""
_LEAST_SHARE = 1e-4
"""A region with less of the weights, such as a router of experts, is not worth a collective."""


class Plan(NamedTuple):
    """The splits of a graph. A tensor that it leaves out is whole on each slice."""

    values: Mapping[SSAValue, Split]
    operands: Mapping[Operand, Split]
    """How each op wants its operands, which may not be how they come."""
    stored: dict[Hashable, Split | None]
    """The split of each parameter and state by its name, and of each constant by its blob."""


class _Link(NamedTuple):
    """Tensors that are split together, as they meet at a `site`: an op, or one value of a loop."""

    site: Hashable
    ends: Mapping[_End, Along]


@dataclass
class _Region:
    links: dict[Hashable, _Link] = field(default_factory=dict[Hashable, _Link])
    ends: dict[_End, Along] = field(default_factory=dict[_End, Along])

    @property
    def units(self) -> int:
        return math.gcd(*(along.block for along in self.ends.values()))


def _size(value: SSAValue) -> int:
    return math.prod(spec_of(value).shape)


def _is_weight(op: object) -> bool:
    """Returns whether `op` is a parameter, or a constant that is a matrix or is large."""
    if isinstance(op, ipu.ConstantOp):
        shape = op.value.data.compact().shape
        return max(shape, default=1) < math.prod(shape) or math.prod(shape) > 2**16
    return isinstance(op, ipu.ParameterOp)


class _Graph:
    """The links of a module."""

    def __init__(self, module: ModuleOp, whole: Container[Hashable]) -> None:
        self.ops, self._whole = list(host.device_ops(module)), whole
        self._shared: dict[_End, tuple[Hashable, Sequence[_End]]] = {}
        """The tensors that share memory: a state and its next value, or what a loop carries."""
        outputs = {op.tensor.data: op for op in self.ops if isinstance(op, ipu.OutputOp)}
        self.state = state_of(module)
        self.of_weights = set[SSAValue]()
        """The values that follow from weights alone."""
        for op in self.ops:
            for number, ends in enumerate(self._shared_ends(op, outputs)):
                self._shared |= dict.fromkeys(ends, ((op, number), ends))
            is_derived = not self.of_weights.isdisjoint(op.operands) and all(
                x in self.of_weights or blob_of(x) is not None for x in op.operands
            )
            if _is_weight(op) or is_derived:
                self.of_weights.update(op.results)

    def key_of(self, op: object) -> Hashable:
        """Returns what a weight or a state is known by in all entry points, and else None."""
        if isinstance(op, ipu.ConstantOp):
            return op.value.data if _is_weight(op) else None
        if isinstance(op, ipu.InputOp):
            return op.tensor.data if op.tensor.data in self.state else None
        return op.tensor.data if isinstance(op, ipu.ParameterOp) else None

    def _shared_ends(self, op: Operation, outputs: Mapping[str, Operation]) -> Iterator[list[_End]]:
        if (key := self.key_of(op)) in self._whole:
            return
        if isinstance(op, ipu.InputOp) and key is not None:
            following = outputs.get(self.state[op.tensor.data] or "")
            if following is None or following.operands[0].type == op.result.type:
                yield [op.result, *([(following, 0)] if following else [])]
        elif _is_weight(op):
            yield [op.results[0]]
        elif isinstance(op, ipu.CarryingOp | ipu.IfOp):
            lasts = [last for region in op.regions if (last := region.block.last_op)]
            for number, result in enumerate(op.results):
                ends: list[_End] = [result, *((last, number) for last in lasts)]
                if isinstance(op, ipu.CarryingOp):
                    from_end = number - len(op.results)  # as a condition or a counter is first
                    ends += (op, len(op.operands) + from_end), op.body.block.args[from_end]
                yield ends

    def link(self, end: _End, along: Along) -> _Link | None:
        """Returns what else is split if `end` is, or None if it has to be whole."""
        if end in self._shared:
            site, together = self._shared[end]
            return _Link(site, dict.fromkeys(together, along))
        op = end[0] if isinstance(end, tuple) else end.owner
        if isinstance(op, Block) or not all(is_static(x.type) for x in op.operands):
            return None
        if op.results and op.results[0] not in self.of_weights and blob_of(op.results[0]):
            return None  # Each reader gets a constant of its own.
        ends: list[_End] = [*((op, number) for number in range(len(op.operands))), *op.results]
        if (splits := split_together(op, ends.index(end), along)) is None:
            return None
        return _Link(op, {end: own for end, own in zip(ends, splits, strict=True) if own})

    def seeds(self) -> Iterator[tuple[Operand, Along]]:
        """Yields each axis of each weight, where a product or a gather reads it."""
        for op in self.ops:
            count = 2 if isinstance(op, ipu.ProductOp) else int(isinstance(op, ipu.GatherOp))
            for number, value in enumerate(op.operands[:count]):
                shape = spec_of(value).shape if value in self.of_weights else ()
                # Of equal choices the first is taken, and columns need no sum.
                for axis, extent in reversed(list(enumerate(shape))):
                    if extent > 1:
                        yield (op, number), Along(axis, extent)

    def region(self, seed: _End, along: Along, taken: _Region | None = None) -> _Region:
        """Returns the region around `seed`. Beside a `taken` one, it ends at each product."""
        region, pending = _Region(), deque([(seed, along)])
        while pending:
            end, along = pending.popleft()
            if end in region.ends or (link := self.link(end, along)) is None:
                continue
            if link.site in region.links or (taken and link.site in taken.links):
                continue
            region.links[link.site] = link
            region.ends |= link.ends
            for own, split in link.ends.items():
                if not (taken and self._is_activation(link.site, own)):
                    pending += ((other, split) for other in _other_ends(own))
        return region

    def _is_activation(self, site: Hashable, end: _End) -> bool:
        if not isinstance(site, ipu.ProductOp | ipu.GatherOp):
            return False
        if isinstance(end, tuple):
            return site.operands[end[1]] not in self.of_weights
        return not self.of_weights.isdisjoint(site.operands)  # or else it is a weight's gradient

    def stored(self, value: _End) -> int:
        """Returns the elements of a weight or a state, and 0 for any other tensor."""
        return 0 if isinstance(value, tuple) or self.key_of(value.owner) is None else _size(value)


def _other_ends(end: _End) -> list[_End]:
    if isinstance(end, tuple):
        return [end[0].operands[end[1]]]
    return [(use.operation, use.index) for use in end.uses]


def _sent(region: _Region) -> int:
    """Returns the elements that the collectives around a region send."""
    terms = (site for site in region.links if isinstance(site, Operation))
    summed = {x for op in terms for x in op.results if x not in region.ends}
    gathered = {
        end
        for end, along in region.ends.items()
        if not isinstance(end, tuple) and any(region.ends.get(x) != along for x in _other_ends(end))
    }
    return sum(map(_size, summed | gathered))


class _Planner:
    def __init__(self, graph: _Graph, slices: int) -> None:
        self._graph, self._slices = graph, slices
        self._total = sum(graph.stored(x) for op in graph.ops for x in op.results)
        self.taken, self.splits = _Region(), dict[_End, Split]()

    def take(self, region: _Region, units: int) -> None:
        self.taken.links |= region.links
        self.taken.ends |= region.ends
        self.splits |= {end: Split(*along, units) for end, along in region.ends.items()}

    def follow(self, value: SSAValue, split: Split) -> None:
        """Splits a weight or a state as an earlier entry point has."""
        along = Along(split.axis, split.block)
        if value not in self.splits:
            region = self._graph.region(value, along)
            if region.units % split.units == 0 and self._is_free(region):
                self.take(region, split.units)

    def _is_free(self, region: _Region) -> bool:
        return self.taken.links.keys().isdisjoint(region.links)

    def take_best(self, ends_at_products: bool) -> None:
        seen, ranked = set[tuple[_End, Along]](), list[tuple[float, _Region]]()
        for operand, along in self._graph.seeds():
            if (operand, along) in seen or operand[0] in self.taken.links:
                continue
            region = self._graph.region(operand, along, self.taken if ends_at_products else None)
            seen.update(region.ends.items())
            stored, units = sum(map(self._graph.stored, region.ends)), region.units
            if units > 1 and stored > _LEAST_SHARE * self._total:
                spared = stored * (1 - math.ceil(units / self._slices) / units)
                ranked.append((_sent(region) / spared, region))
        for _, region in sorted(ranked, key=lambda each: each[0]):
            if self._is_free(region):
                self.take(region, region.units)


def plan_splits(module: ModuleOp, slices: int, settled: Mapping[Hashable, Split | None]) -> Plan:
    """Returns the splits of a module. `settled` has those of what earlier entry points store."""
    graph = _Graph(module, {key for key, split in settled.items() if split is None})
    planner = _Planner(graph, slices)
    keys = {op.results[0]: key for op in graph.ops if (key := graph.key_of(op)) is not None}
    given = [(value, split) for value, key in keys.items() if (split := settled.get(key))]
    for value, split in given:
        planner.follow(value, split)
    planner.take_best(ends_at_products=False)
    # A weight whose regions all overlap others, as in the last of three layers, is split alone.
    planner.take_best(ends_at_products=True)
    splits = planner.splits
    for value, split in given:
        link = graph.link(value, Along(split.axis, split.block))
        splits |= dict.fromkeys(link.ends if link else (), split)
    values = {end: split for end, split in splits.items() if not isinstance(end, tuple)}
    operands = {end: split for end, split in splits.items() if isinstance(end, tuple)}
    return Plan(values, operands, {key: values.get(value) for value, key in keys.items()})
