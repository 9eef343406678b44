"""The `ipu-fold-constants` pass."""

import math
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects.blobs import SMALL_ELEMENTS, Blob
from ...dialects.ipu import CastOp, ElementwiseOp, GraphBuilder, IpuOp, MapOp, Tensor, ViewOp
from ...dialects.ipu.constants import blob_of, freed_bytes
from ...dialects.limits import MAX_FOLDED_BYTES
from ...dialects.types import spec_of
from ...target.dtypes import Array, kind
from ..rewriting import apply_rules, erase_dead_ops


@dataclass(frozen=True)
class IpuFoldConstants(ModulePass):
    """Computes ops on constants at compile time, unless the result would take more memory.

    Views and splats are not expanded, and no weight is duplicated or widened.
    """

    name = "ipu-fold-constants"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        erase_dead_ops(op)  # a dead reader would make a weight look shared
        apply_rules(op, {IpuOp: [_fold]})


def _fold(op: IpuOp, builder: GraphBuilder) -> Tensor | None:
    if isinstance(op, ViewOp) or type(op).evaluate is IpuOp.evaluate:
        return None
    operands = [blob for x in op.operands if (blob := blob_of(x)) is not None]
    if len(operands) < len(op.operands):
        return None
    shape, dtype = spec_of(op.results[0])
    size = math.prod(shape)
    if isinstance(op, ElementwiseOp):
        # Repeats along broadcast axes are computed and stored once.
        operands = [operand.compact() for operand in operands]
        size = math.prod(np.broadcast_shapes(*(operand.shape for operand in operands)))
    if size > SMALL_ELEMENTS and size * dtype.itemsize > sum(map(freed_bytes, set(op.operands))):
        return None
    if sum(operand.nbytes for operand in operands) > MAX_FOLDED_BYTES:
        return None
    result = _result(op, operands)
    return None if result is None else builder.constant(result).broadcast_to(shape)


def _result(op: IpuOp, operands: list[Blob]) -> Blob | Array | None:
    """Returns a recipe for a cast or a function of floats, and else the computed result."""
    dtype = spec_of(op.results[0]).dtype
    if isinstance(op, CastOp):
        return operands[0].astype(dtype)
    if isinstance(op, MapOp) and kind(dtype) == "f":
        return Blob.map(op.FUNCTION.evaluate, dtype, *operands)
    with np.errstate(all="ignore"):
        return op.evaluate(*(operand.read() for operand in operands))
