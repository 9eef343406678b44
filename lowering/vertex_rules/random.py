"""Vertex rules for the ops on raw bits: random numbers and bit casts."""

import math
from functools import partial

import numpy as np

from ...codelets.bits import SEED, BitCast, Random
from ...dialects.ipu.random import BitCastOp, RandomOp
from ...dialects.types import Spec
from ...dialects.views import Reshape
from ...target.dtypes import FLOAT32
from ..emitter import Emitter, lowers
from ..tiling.lazy_tensor import LazyTensor
from .elementwise import work_from
from .working_layout import elementwise


@lowers(RandomOp)
def lower_random(emit: Emitter, op: RandomOp) -> LazyTensor:
    layout = emit.spread(Spec((math.prod(op.shape.data),), FLOAT32))
    seed = emit.place(emit[op.seed], layout.scalar(SEED))
    blank = emit.exchange(layout, fill=np.zeros((), FLOAT32))
    drawn = emit.run(Random(op.draws_from), seed, blank, inplace=1)
    return emit.view(LazyTensor.of(drawn), Reshape(op.shape.data))


@lowers(BitCastOp)
def lower_bit_cast(emit: Emitter, op: BitCastOp) -> LazyTensor:
    operand = emit[op.input]
    codelet = BitCast(operand.spec.dtype, op.to.data)
    work = partial(work_from, emit.target, op)
    return elementwise(emit, [operand], operand.shape, partial(emit.run, codelet), work=work)
