"""Runs a vertex on its tiles' blocks, and checks the results that are watched for overflow."""

import math
from collections.abc import Sequence

import numpy as np

from ...codelets.base import Codelet, Site
from ...codelets.expression import Expression
from ...dialects.vertex import Layout, RunOp, layout_of
from ...target.dtypes import Array, widen
from ..common import as_results
from ..overflow import HalfWatch, QuarterWatch, Watch, count_new_faults, count_saturated, watches_of
from .tile_memory import without_padding


def run_watched(op: RunOp, site: Site, blocks: Sequence[Array]) -> Sequence[Array]:
    """Returns the vertex's results for its operands' `blocks`, or raises if one overflows."""
    codelet, watches, layout = op.codelet.data, watches_of(op), layout_of(op.results[0])
    if isinstance(codelet, Expression):
        values = list(blocks)
        for term, each, watch in zip(codelet.terms, codelet.codelets, watches, strict=True):
            operands = [values[number] for number in term.reads]
            values.append(each.run(site, *operands))
            _check(watch, each, site, operands, values[-1], layout)
        return values[-1:]
    results, (watch,) = as_results(codelet.run(site, *blocks)), watches
    if isinstance(watch, HalfWatch) and codelet.in_float32() is None:
        given = (without_padding(x, layout_of(v)) for x, v in zip(blocks, op.operands, strict=True))
        watch.check(count_new_faults(without_padding(results[0], layout), given))
    else:
        _check(watch, codelet, site, blocks, results[0], layout)
    return results


def _check(
    watch: Watch | None,
    codelet: Codelet,
    site: Site,
    operands: Sequence[Array],
    result: Array,
    layout: Layout,
) -> None:
    """A float16 element has overflowed if it is infinite, and the same work in float32 is not."""
    if isinstance(watch, QuarterWatch):
        copies = math.prod(layout.grid[axis] for axis in layout.multicast_axes)
        watch.check(count_saturated(without_padding(result, layout)) // copies)
    elif watch and np.isinf(result).any() and (single := codelet.in_float32()):
        wide = as_results(single.run(site, *map(widen, operands)))[0]
        watch.check(int(without_padding(np.isinf(result) & np.isfinite(wide), layout).sum()))
