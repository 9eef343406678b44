"""How much of an estimate lies in kinds of work that have been checked against real chips."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from xdsl.ir import Operation

from ..analysis.cycles import StepCost
from ..codelets.base import Codelet
from ..codelets.conv.amp import AmpPartial
from ..codelets.conv.base import ConvPartial
from ..codelets.conv.expand import ExpandKernel
from ..codelets.indexing import MultiSlice, MultiUpdate, PickRows, ResolveIndices
from ..codelets.packed_product import PackedProduct
from ..codelets.reduction import Reduce
from ..codelets.scattering import Fill, MultiUpdateOp
from ..codelets.transposed import MultiSliceRows, Transpose
from ..dialects import vertex
from ..dialects.module import Node
from ..dialects.vertex import layout_of

MEASURED_ERRORS = {
    "products": 0.055,
    "convolutions": 0.064,
    "gathers": 0.062,
    "scatters": 0.13,
    "sums": 0.092,
}
"""The median error of each kind, on figures that set no constant. benchmarks/cycles.py has them."""
_LINKS, _CONTROL, _OTHER = "links between IPUs", "control and waits", "elementwise and other work"
_SERVING = Transpose | ResolveIndices | PickRows | Fill
"""The vertices that prepare or finish the work of another."""


def _own_kind(codelet: Codelet) -> str | None:
    """Returns the kind of work that a vertex is the heart of, if it is."""
    if isinstance(codelet, ExpandKernel):
        return "convolutions"
    if isinstance(codelet, AmpPartial):
        return "convolutions" if codelet.window.kernel else "products"
    if isinstance(codelet, ConvPartial | PackedProduct):
        return "thin, integer and packed products"
    if isinstance(codelet, MultiSlice | MultiSliceRows):
        return "gathers"
    return "scatters" if isinstance(codelet, MultiUpdate | MultiUpdateOp) else None


def _kind(op: Operation, of_node: str | None) -> str:
    """Returns the kind of a step, given that of its node's main vertex, if it has one.

    An exchange counts with what reads it, and a sum of partials with what made them, as the
    measurements include both.
    """
    while isinstance(op, vertex.ExchangeOp) and (use := op.result.first_use):
        op = use.operation
    if isinstance(op, vertex.CollectiveOp | vertex.IpuCopyOp):
        return _LINKS
    if not isinstance(op, vertex.RunOp):
        return _CONTROL
    codelet = op.codelet.data
    if isinstance(codelet, Reduce):
        return of_node if of_node and layout_of(op.operands[0]).combiner else "sums"
    return _own_kind(codelet) or (of_node if isinstance(codelet, _SERVING) else None) or _OTHER


def trust(steps: Sequence[StepCost]) -> dict[str, Any]:
    """Returns the report's `trust`: the cycles by kind of work, with the error of each if known."""
    mains = defaultdict[Node, Counter[str]](Counter)
    for step in steps:
        if isinstance(step.op, vertex.RunOp) and (kind := _own_kind(step.op.codelet.data)):
            mains[step.node][kind] += step.own.cycles
    cycles = Counter[str]()
    for step in filter(lambda step: step.cycles, steps):
        main = mains[step.node]
        cycles[_kind(step.op, max(main, key=main.__getitem__, default=None))] += int(step.cycles)
    checked = sum(count for kind, count in cycles.items() if kind in MEASURED_ERRORS)
    return {
        "checked_share": checked / cycles.total() if cycles else None,
        "assumed_share": 1 - checked / cycles.total() if cycles else None,
        "kinds": [
            {"kind": kind, "cycles": count, "median_error": MEASURED_ERRORS.get(kind)}
            for kind, count in cycles.most_common()
        ],
    }
