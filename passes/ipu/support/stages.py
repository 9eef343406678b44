"""Cuts a graph into consecutive stages, with balanced memory and few bytes between them."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
from xdsl.ir import Operation, SSAValue

from ....dialects import ipu
from ....dialects.ipu.constants import stored_array
from ....dialects.module import node_of
from ....dialects.types import is_static, spec_of
from ....target.dtypes import Array
from ...autodiff.tape import values_read_by

_MAX_CANDIDATE_CUTS = 512
_CROSSING_WEIGHT = 4
"""The cost of a byte that crosses a cut, relative to a stored one: it is held twice, and slow."""
_ACTIVATION_SHARE = 0.05
"""The share of an activation's bytes that counts as memory, as few are live at once."""


def is_available_on_every_ipu(value: SSAValue) -> bool:
    """Whether `value` needs no copy between IPUs: it is a constant, an input or a view of one."""
    return isinstance(ipu.viewed_source(value)[0].owner, ipu.ConstantOp | ipu.InputOp)


def _bytes(value: SSAValue) -> int:
    if not is_static(value.type):
        return 0
    shape, dtype = spec_of(value)
    return math.prod(shape) * dtype.itemsize


def _weight_bytes(value: SSAValue) -> int:
    source = ipu.viewed_source(value)[0]
    if isinstance(source.owner, ipu.ParameterOp):
        return _bytes(source)
    return 0 if (stored := stored_array(value)) is None else stored.nbytes


def plan_stages(ops: Sequence[Operation], count: int) -> dict[Operation, int]:
    """Returns which of `count` stages each op is in. A node's ops and its gradient's share one."""
    units: dict[Hashable, int] = {}
    unit_of = {
        op: units.setdefault(node if (node := node_of(op)).name else op, len(units)) for op in ops
    }
    load, change = np.zeros(len(units)), np.zeros(len(units) + 1)
    weighed: set[tuple[int, SSAValue]] = set()
    spans: dict[SSAValue, list[int]] = {}
    for op, unit in unit_of.items():
        spans.update((result, [unit, unit]) for result in op.results)
        load[unit] += _ACTIVATION_SHARE * sum(map(_bytes, op.results))
        for value in values_read_by(op):
            if span := spans.get(value):
                span[:] = min(span[0], unit), max(span[1], unit)
            if (key := (unit, ipu.viewed_source(value)[0])) not in weighed:
                weighed.add(key)
                load[unit] += _weight_bytes(value)
    for value, (first, last) in spans.items():
        change[first + 1] += _bytes(value)
        change[last + 1] -= _bytes(value)
    cuts = _best_cuts(np.append(0, load.cumsum()), change.cumsum(), count)
    return {op: int(np.searchsorted(cuts, unit, side="right")) for op, unit in unit_of.items()}


def _best_cuts(before: Array, crossing: Array, count: int) -> list[int]:
    """Returns where each stage but the first starts, by dynamic programming.

    For each possible cut, `before` holds the memory before it, and `crossing` the bytes that cross
    it.
    """
    inner = np.array_split(np.arange(1, len(before) - 1), _MAX_CANDIDATE_CUTS)
    cheap = (int(group[crossing[group].argmin()]) for group in inner if group.size)
    places = np.array([0, *cheap, len(before) - 1])
    share = max(before[-1] / count, 1)
    stage = ((before[places] - before[places, None]) / share) ** 2
    stage += _CROSSING_WEIGHT * crossing[places] / share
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
