"""Vertex rules for the ops on raw bits: random numbers, what draws them, and bit casts."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ...codelets.bits import SEED, BitCast, Random
from ...codelets.chance import Draws, Dropout, Reordering, StochasticCast
from ...dialects.ipu.random import BitCastOp, DropOp, RandomOp, StochasticCastOp
from ...dialects.types import Spec
from ...dialects.views import Chain, Flip, Reshape, Transpose
from ...target.dtypes import FLOAT32, Shape
from ..emitter import Emitter, lowers
from ..tiling.lazy_tensor import LazyTensor
from .elementwise import work_from
from .working_layout import elementwise, even_layout, existing_layout


@lowers(RandomOp)
def lower_random(emit: Emitter, op: RandomOp) -> LazyTensor:
    layout = emit.spread(Spec((math.prod(op.shape.data),), FLOAT32))
    seed = emit.place(emit[op.seed], layout.scalar(SEED))
    blank = emit.exchange(layout, fill=np.zeros((), FLOAT32))
    drawn = emit.run(Random(op.draws_from), seed, blank, inplace=1)
    return emit.view(LazyTensor.of(drawn), Reshape(op.shape.data))


def _reorderings(shape: Shape, views: Chain) -> Iterator[Reordering]:
    """Yields the steps that lead from a tensor of `shape` through `views`, which only reorder."""
    for view in views:
        if isinstance(view, Transpose):
            yield Reordering(shape, perm=view.perm)
        elif isinstance(view, Flip):
            yield Reordering(shape, flipped=view.axes)
        shape = view.shape_after(shape)
    yield Reordering(shape)


@lowers(StochasticCastOp, DropOp)
def lower_by_chance(emit: Emitter, op: StochasticCastOp | DropOp) -> LazyTensor:
    x = emit[op.input]
    working = existing_layout(emit, x) or even_layout(emit, x.spec, x.axis_order)
    order = tuple(_reorderings(x.shape, working.views))
    if isinstance(op, DropOp):
        codelet = Dropout(x.spec.dtype, Draws(order), op.ratio.data, op.scale.data)
    else:
        codelet = StochasticCast.to(op.to.data, Draws(order, op.salt.data))
    seed = emit.view(emit[op.seed], Reshape((1,) * len(x.shape)))
    operands = working.place_operand(emit, x), working.place_operand(emit, seed)
    return working.wrap_result(emit, emit.run(codelet, *operands))


@lowers(BitCastOp)
def lower_bit_cast(emit: Emitter, op: BitCastOp) -> LazyTensor:
    operand = emit[op.input]
    codelet = BitCast(operand.spec.dtype, op.to.data)
    work = partial(work_from, emit.target, op)
    return elementwise(emit, [operand], operand.shape, partial(emit.run, codelet), work=work)
