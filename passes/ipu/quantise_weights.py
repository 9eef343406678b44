"""The `ipu-quantise-weights` pass."""

import warnings
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ...analysis.graph.trained import is_trained_weight, summed_axes
from ...dialects import ipu
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.quantised_blobs import BLOCK, quantised
from ...dialects.views import Transpose
from ...errors import CompileWarning, InvalidInputError
from ...target.dtypes import FLOAT32
from ..rewriting import erase_dead_ops, replace_op


def _block_axis(op: ipu.ConstantOp, order: dict[Operation, int]) -> int:
    """The axis that the first product sums, as later ones may be its gradient. Else the last."""
    found = [(order[product], axis) for product, axis in summed_axes(op.result)]
    return min(found)[1] if found else len(op.value.data.shape) - 1


def _from_codes(op: ipu.ConstantOp, axis: int, bits: int) -> Tensor | None:
    """Builds the weight from codes in blocks along `axis`, unless that would save nothing."""
    blob, graph = op.value.data, GraphBuilder.before(op)
    others = (other for other in range(len(blob.shape)) if other != axis)
    codes, scales = quantised(blob.view(Transpose((*others, axis))), bits)
    if blob.shape[axis] < BLOCK or codes.nbytes + scales.nbytes >= blob.nbytes:
        return None
    stored, blocks = graph.constant(codes).value, codes.shape[:-1]
    # Inserted as it is, as the builder would fold a small weight back into floats.
    widen = (
        ipu.CastOp.of(stored, to=FLOAT32) if bits == 8 else ipu.UnpackOp.of(stored, codes="uint4")
    )
    steps = graph.tensor(graph.insert(widen).result).reshape(*blocks, BLOCK) - 2 ** (bits - 1)
    weights = (steps * graph.constant(scales).widen()).astype(blob.dtype)
    return weights.reshape(*blocks[:-1], -1)[..., : blob.shape[axis]].moveaxis(-1, axis)


@dataclass(frozen=True)
class IpuQuantiseWeights(ModulePass):
    """Stores the constant weights of products and tables as codes of `weight_bits`, in blocks.

    The blocks run along the axis that is summed. Each weight becomes the ops that widen it, as in a
    file that was quantised before. The pass does nothing without `weight_bits`.
    """

    name = "ipu-quantise-weights"

    weight_bits: int | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if (bits := self.weight_bits) is None:
            return
        if bits not in (4, 8):
            raise InvalidInputError(f"weight_bits must be 4 or 8, not {bits}")
        erase_dead_ops(op)
        order = {inner: number for number, inner in enumerate(op.walk())}
        weights = [x for x in order if isinstance(x, ipu.ConstantOp) and is_trained_weight(x)]
        built = {
            x: y for x in weights if (y := _from_codes(x, _block_axis(x, order), bits)) is not None
        }
        for constant, widened in built.items():
            replace_op(constant, [widened.value])
        if not built:
            warnings.warn(
                "weight_bits (--weight-bits) has no effect: no product or table has constant float "
                f"weights that fill a block of {BLOCK}",
                CompileWarning,
                stacklevel=2,
            )
