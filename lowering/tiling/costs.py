"""What the steps that a vertex rule could emit would cost, so that it can choose among them."""

import math

from ...analysis.starts import step_cycles
from ...analysis.traffic import transfer_cycles
from ...codelets import Codelet
from ...dialects.vertex import Layout
from ...dialects.vertex.signatures import result_layouts
from ...target import Target
from ...utils.memo import memoised


@memoised
def vertex_cycles(target: Target, codelet: Codelet, *operands: Layout) -> int:
    """The cycles to launch and run `codelet` on operands with these layouts."""
    results = [layout.block for layout in result_layouts(codelet, operands)]
    return target.launch_cycles + codelet.cycles(target, [x.block for x in operands], results)


@memoised
def block_transfer_cycles(target: Target, *layouts: Layout) -> float:
    """The cycles to send or receive the largest block, in an exchange between these layouts."""
    size = max(math.prod(layout.block) * layout.dtype.itemsize for layout in layouts)
    run = min(_run_length(layout) * layout.dtype.itemsize for layout in layouts)
    return transfer_cycles(target, size, run)


def move_cycles(target: Target, source: Layout, result: Layout) -> float:
    """The cycles of the exchange that takes a tensor from one layout to another for a vertex."""
    if source == result:
        return 0
    return arrival_cycles(target, result) + block_transfer_cycles(target, source, result)


@memoised
def arrival_cycles(target: Target, layout: Layout) -> float:
    """The fixed cycles of an exchange into `layout`: its sync, and the start of the next vertex."""
    return float(step_cycles(target, layout.tile_count, layout.copies))


def _run_length(layout: Layout) -> int:
    run = 1
    for block, extent in zip(reversed(layout.block), reversed(layout.shape), strict=True):
        run *= block
        if block < extent:
            break
    return max(run, 1)
