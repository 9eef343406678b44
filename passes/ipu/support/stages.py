"""Cuts a graph into consecutive stages, with balanced loads and few bytes between them."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import pairwise

import numpy as np
from xdsl.ir import Operation, OpResult, SSAValue

from ....analysis.rough_cycles import rough_cycles
from ....dialects import ipu
from ....dialects.base import values_read_by
from ....dialects.effects import is_pure
from ....dialects.ipu.constants import stored_blob
from ....dialects.module import select_ops, target_of
from ....dialects.origins import node_number, stepped_weight
from ....dialects.ports import ports_of
from ....dialects.types import bytes_of, spec_of
from ....errors import InvalidInputError
from ....target.dtypes import Array

CUT = "cut (--cut)"
_MAX_CANDIDATE_CUTS = 512
_CROSSING_WEIGHT = 4
"""A byte that crosses a cut costs as much as so many stored ones: it is held twice, and sent."""
_ACTIVATION_SHARE = 0.05
"""The share of an activation's bytes that counts as memory, as few are live at once."""
_MEMORY_WEIGHT = 0.25
"""A cut by cycles also evens out memory, which counts this much where the cycles count 1."""
_FULL_SHARE = 0.6
"""The share of an IPU beyond which weights and their state leave too little for activations."""
_TIED_SHARE = 0.05
"""The share of an IPU beyond which a tied table is too large to copy."""
_OVERFLOW_COST = 100
"""The weight of memory beyond `_FULL_SHARE`. It is so high that a fit comes before balance."""


def is_available_on_every_ipu(value: SSAValue) -> bool:
    """Whether `value` needs no copy between IPUs: it is a constant, an input or a view of one."""
    return isinstance(ipu.viewed_source(value)[0].owner, ipu.ConstantOp | ipu.InputOp)


def _weight_bytes(value: SSAValue) -> int:
    source = ipu.viewed_source(value)[0]
    if isinstance(source.owner, ipu.ParameterOp):
        return bytes_of(source)
    return 0 if (stored := stored_blob(value)) is None else stored.nbytes


def _nodes(ops: Sequence[Operation]) -> dict[Operation, Hashable]:
    """Returns what tells the node of each op from the others.

    A node that only views a weight has no op among `ops` but those of its gradient. It counts as
    part of the first node that reads the view.
    """
    keys = {op: op if (node := node_number(op)) is None else node for op in ops}
    readers = defaultdict[Hashable, list[Hashable]](list)
    for op, key in keys.items():
        for value in values_read_by(op):
            while isinstance(view := value.owner, ipu.ViewOp) and view not in keys:
                readers[node_number(view)].append(key)
                value = view.input
    joined = {node: each[0] for node, each in readers.items() if node not in each}
    return {op: joined.get(key, key) for op, key in keys.items()}


def _units(ops: Sequence[Operation]) -> dict[Operation, int]:
    """Numbers the model's nodes in the order in which the data reaches them. No cut divides one.

    An op that works on weights alone takes the number of its first reader, wherever it stands:

        %t = ipu.exp %w2            // 1, although it comes first
        %h = ipu.matmul %x, %w1     // 0
        %y = ipu.matmul %h, %t      // 1
    """
    place: dict[Operation, int] = {}
    for number, op in enumerate(ops):
        sources = (ipu.viewed_source(value)[0].owner for value in values_read_by(op))
        if not is_pure(op) or any(x in place or isinstance(x, ipu.InputOp) for x in sources):
            place[op] = number
    first: dict[Hashable, int] = {}
    keys = _nodes(ops)
    for number, op in reversed(list(enumerate(ops))):
        readers = (place.get(use.operation) for y in op.results for use in y.uses)
        own = place.setdefault(op, min((n for n in readers if n is not None), default=number))
        first[keys[op]] = min(first.get(keys[op], own), own)
    ranks = {start: rank for rank, start in enumerate(sorted(set(first.values())))}
    return {op: ranks[first[keys[op]]] for op in ops}


def stages_from(ops: Sequence[Operation], cut: Sequence[str]) -> dict[Operation, int]:
    """Returns the IPU of each op, if each after the first begins at a node or module of `cut`.

    An output layer that is tied to a large trained table goes back to that table's IPU, with all
    that follows it. The last IPU would otherwise hold a copy of the table and of its gradient.
    """
    unit_of, starts = _units(ops), dict[str, int]()
    for name in cut:
        named = select_ops(ops, [name], CUT, "node or module, among those that compute, like")
        # Only another entry point may have it, and then this one ends before it.
        starts[name] = min((unit_of[op] for op in named), default=len(ops) + len(starts))
    for (before, first), (name, start) in pairwise([(None, 0), *starts.items()]):
        if start <= first:
            where = "with the model" if before is None else f"no later than {before!r}"
            raise InvalidInputError(
                f"{CUT}: {name!r} begins {where}, which would leave an IPU without work"
            )
    placed = {op: bisect_right(list(starts.values()), unit) for op, unit in unit_of.items()}
    readers, tied = defaultdict[SSAValue, list[Operation]](list), list[tuple[int, int, int]]()
    for op in sorted(ops, key=unit_of.__getitem__):
        for source in (ipu.viewed_source(value)[0] for value in values_read_by(op)):
            readers[source] += [op] if isinstance(source.owner, ipu.ParameterOp) else []
    for weight, own in readers.items():
        if own and placed[own[0]] < placed[own[-1]] == len(cut):
            unit = min(unit_of[op] for op in own if placed[op] == len(cut))
            tied.append((unit, placed[own[0]], bytes_of(weight)))
    target = target_of(ops[0])
    if sum(size for *_, size in tied) > _TIED_SHARE * target.tiles * target.data_bytes:
        start, home, _ = min(tied)
        placed |= {op: home for op, unit in unit_of.items() if unit >= start}
    return placed


def plan_stages(
    ops: Sequence[Operation], count: int, by_cycles: bool = False
) -> dict[Operation, int]:
    """Returns the IPU of each op, for `count` stages. A gradient's ops go with their forward node.

    The cut gives each IPU a like share of the weights, and prefers places that few bytes cross.
    With `by_cycles` it evens out the rough cycles instead, as long as the weights fit. With three
    weights of 256 elements on two IPUs, it cuts where the tensor is narrow:

        %a = ipu.matmul %x, %w1 : tensor<8x64xf32>      // IPU 0
        %b = ipu.matmul %a, %w2 : tensor<8x4xf32>       // IPU 0
        %y = ipu.matmul %b, %w3 : tensor<8x64xf32>      // IPU 1

    `ipu-shard` then puts an `ipu.ipu_copy` of `%b` before the last product.
    """
    if not ops:
        return {}
    target, copies = target_of(ops[0]), _copies_of_weights(ops[0])
    unit_of = _units(ops)
    units = set(unit_of.values())
    load, change = np.zeros(len(units)), np.zeros(len(units) + 1)
    cycles = np.zeros(len(units))
    weighed: set[tuple[int, SSAValue]] = set()
    spans: dict[SSAValue, list[int]] = {}
    for op, unit in unit_of.items():
        spans.update((result, [unit, unit]) for result in op.results)
        load[unit] += _ACTIVATION_SHARE * sum(map(bytes_of, op.results))
        cycles[unit] += rough_cycles(op, target) if by_cycles else 0
        for value in values_read_by(op):
            if span := spans.get(value):
                span[:] = min(span[0], unit), max(span[1], unit)
            if (key := (unit, ipu.viewed_source(value)[0])) not in weighed:
                weighed.add(key)
                load[unit] += _weight_bytes(value) * copies.get(key[1], 1)
    for value, (first, last) in spans.items():
        change[first + 1] += bytes_of(value)
        change[last + 1] -= bytes_of(value)
    memory, time = (np.append(0, each.cumsum()) for each in (load, cycles))
    capacity, crossing = target.tiles * target.data_bytes, change.cumsum()

    def costs(starts: Array, stops: Array) -> Array:
        held, share = memory[stops] - memory[starts], max(memory[-1] / count, 1)
        if not by_cycles:
            return (held / share) ** 2 + _CROSSING_WEIGHT * crossing[stops] / share
        busy = time[stops] - time[starts] + crossing[stops] / target.link_bytes_per_cycle
        excess = np.maximum(held / capacity - _FULL_SHARE, 0)
        balance = (busy * count / max(time[-1], 1)) ** 2 + _MEMORY_WEIGHT * (held / share) ** 2
        return balance + _OVERFLOW_COST * excess**2

    cuts = _best_cuts(costs, crossing, count)
    return {op: int(np.searchsorted(cuts, unit, side="right")) for op, unit in unit_of.items()}


def _copies_of_weights(op: Operation) -> dict[SSAValue, float]:
    """Returns how many times over each trained weight is held, with gradient and state."""
    module = op.parent_op()
    assert module is not None
    held = [x for x in module.walk() if isinstance(x, ipu.ParameterOp)]
    ports = ports_of(module)
    states = Counter(
        ports[x.tensor.data].of for x in held if x.tensor.data in ports and spec_of(x.result).shape
    )
    return {x.result: 2 + states[x.tensor.data] for x in held if _is_trained(x)}


def _is_trained(op: ipu.ParameterOp) -> bool:
    readers = (use.operation for use in op.result.uses)
    return any(isinstance(x, ipu.AssignOp) and stepped_weight(x) is not None for x in readers)


def place_optimizer(
    steps: Sequence[Operation], model: Mapping[Operation, int]
) -> dict[Operation, int]:
    """Returns the IPUs of `model`, with those of the optimizer's ops, `steps`, added.

    An op that updates a weight goes to the first IPU that reads the weight. Any other op goes where
    its largest operand is. If IPU 0 reads `%w0` and IPU 1 reads `%w1`:

        %norm = ipu.add %squares0, %squares1    // where either operand is, as they are scalars
        %next = ipu.sub %w1, %change1           // IPU 1
    """
    homes: dict[str, int] = {}
    for op, stage in model.items():
        for source in (ipu.viewed_source(value)[0].owner for value in values_read_by(op)):
            if isinstance(source, ipu.ParameterOp):
                homes[source.tensor.data] = min(homes.get(source.tensor.data, stage), stage)
    placed = dict(model)
    for op in steps:
        results = (x for x in values_read_by(op) if isinstance(x, OpResult))
        known = [(bytes_of(x), placed[x.op]) for x in results if x.op in placed]
        placed[op] = homes.get(stepped_weight(op) or "", max(known, default=(0, 0))[1])
    return placed


def _best_cuts(costs: Callable[[Array, Array], Array], crossing: Array, count: int) -> list[int]:
    """Returns where each stage but the first starts, by dynamic programming.

    `costs` gives those of stages from their starts and stops. For each possible cut, `crossing`
    holds the bytes that cross it.
    """
    inner = np.array_split(np.arange(1, len(crossing) - 1), _MAX_CANDIDATE_CUTS)
    cheap = (int(group[crossing[group].argmin()]) for group in inner if group.size)
    places = np.array([0, *cheap, len(crossing) - 1])
    stage = costs(places[:, None], places)
    stage[np.tril_indices(len(places))] = np.inf
    cost, starts = stage[0], list[Array]()
    for _ in range(min(count, len(places) - 1) - 1):
        totals = cost[:, None] + stage
        starts.append(totals.argmin(axis=0))
        cost = totals.min(axis=0)
    cuts = [len(places) - 1]
    for best in reversed(starts):
        cuts.append(int(best[cuts[-1]]))
    return sorted(places[cuts[1:]].tolist())
