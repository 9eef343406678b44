"""A rough estimate of the cycles of an `ipu` op, for decisions that come before any layout."""

import math

from xdsl.ir import Operation

from ..codelets.conv import Work
from ..codelets.conv.amp import peak_macs
from ..dialects import ipu
from ..dialects.ipu.product import Product
from ..dialects.overwrites import is_alias
from ..dialects.types import bytes_of
from ..target import Target
from .starts import step_cycles


def rough_cycles(op: Operation, target: Target) -> float:
    """Returns the cycles of `op` and of its regions, if all tiles have an even share of the work.

    An op starts a vertex that streams its operands and results. Unless it is elementwise, they also
    pass through an exchange.
    """
    if is_alias(op):
        return 0
    inner = sum(rough_cycles(each, target) for region in op.regions for each in region.ops)
    if isinstance(op, ipu.LoopOp) and op.count:
        return inner * op.count.data
    traffic = sum(map(bytes_of, (*op.operands, *op.results))) / target.tiles
    cycles = inner + target.launch_cycles + traffic / target.vector_bytes
    if not isinstance(op, ipu.ElementwiseOp):
        cycles += step_cycles(target, target.tiles) + traffic / target.exchange_bytes_per_cycle
    if isinstance(op, ipu.ProductOp):
        cycles += _product_cycles(op.product, target)
    if isinstance(op, ipu.PackedMatMulOp):
        groups, rows, blocks, outputs = op.product.extents
        work = Work(groups, rows, (), blocks * op.block, outputs)
        alone = min(op.vertex(engine).estimate(target, work, op.block) for engine in (False, True))
        cycles += _second_step_cycles(target) + alone / target.tiles
    return cycles


def _product_cycles(product: Product, target: Target) -> float:
    """Returns the cycles of a tile whose share of the multiply-adds is a cube, which moves least.

    The tile receives a face of the cube for each operand, multiplies at the matrix engine's peak
    rate, and sends a face of partial sums in a second exchange.
    """
    macs = math.prod(product.extents) * product.taps / target.tiles
    moved = macs ** (2 / 3) * (2 * product.dtype.itemsize + product.partials.itemsize)
    # A chip with no units for these types is refused later, by name.
    rate = max(peak_macs(target, product.dtype, product.partials), 1)
    return _second_step_cycles(target) + macs / rate + moved / target.exchange_bytes_per_cycle


def _second_step_cycles(target: Target) -> float:
    """Returns a product's fixed cycles beyond any op's: one more step, and a row's multicast."""
    return step_cycles(target, target.tiles, math.sqrt(target.tiles))
