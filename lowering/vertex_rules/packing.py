"""The vertex rule for unpacking, which runs where the bytes lie."""

from ...codelets.bits import Unpack
from ...dialects.ipu import UnpackOp
from ..emitter import Emitter, lowers
from ..tiling.lazy_tensor import LazyTensor


@lowers(UnpackOp)
def lower_unpack(emit: Emitter, op: UnpackOp) -> LazyTensor:
    # The bytes keep their own axes, so that a scale for each block can follow them to the tiles.
    packed = emit[op.input]
    variable = emit.place(packed, emit.spread(packed.spec))
    return LazyTensor.of(emit.run(Unpack(op.codes.data), variable))
