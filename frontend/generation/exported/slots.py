"""Checks that a decoder's data does not depend on which slot of the cache a token lies in."""

from xdsl.ir import Operation, SSAValue

from ....dialects import onnx
from ....dialects.base import values_read_by
from ....dialects.module import node_of
from ..model import MASK, refuse
from .controls import MEASURES, Controls, element_sources
from .decoder import GROUP_QUERY_ATTENTION, op_type
from .extents import Extents

_ORDERLESS = """
    Abs Add And Cast CastLike Clip Concat DequantizeLinear Div Dropout DynamicQuantizeLinear Einsum
    Equal Erf Exp Expand Flatten FusedMatMul Gemm Greater GreaterOrEqual Identity If IsInf IsNaN
    Less LessOrEqual Log MatMul MatMulInteger MatMulIntegerToFloat MatMulNBits Max Min Mul Neg Not
    Or Pow QLinearMatMul QuantizeLinear Reciprocal ReduceMax ReduceSum Relu Reshape Sigmoid Sqrt
    Squeeze Sub Sum Tanh Tile Transpose Unsqueeze Where onnx.yield Constant
"""
_ANY_ORDER = frozenset(_ORDERLESS.split())
"""The ops that treat all the keys alike."""
_ATTENDING = ("Softmax", "LogSoftmax", "Attention", "MultiHeadAttention")
"""These do so too, and they mix the keys even where a result still has one place for each."""
_ALONG_AN_AXIS = {
    **dict.fromkeys(("Gather", "GatherElements", "Split"), 0),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"), -1),
}
"""The ops that do so unless the keys lie along their `axis`, with its default."""


def _treats_keys_alike(op: Operation, extents: Extents, context: int) -> bool:
    axes, shape = extents.key_axes(op.operands[0]), extents.of(op.operands[0]) or ()
    if isinstance(op, onnx.AttentionOp):
        return op.nonpad_kv_seqlen is None and not 0 <= op.left_window_size.data < context - 1
    if isinstance(op, onnx.RotaryEmbeddingOp) or op_type(op) == "RotaryEmbedding":
        return not axes or bool(extents.key_axes(op.operands[1]))
    if isinstance(op, onnx.SliceOp):
        # It may keep all the past, or only the new tokens.
        kept = extents.linear(op.results[0])
        return kept is not None and not any(kept[axis].is_fixed for axis in axes)
    if op_type(op) in _ALONG_AN_AXIS and isinstance(op, onnx.OnnxOp) and shape:
        settings = op.node_attributes if isinstance(op, onnx.CustomOp) else op.settings()
        return (
            settings.get("axis", _ALONG_AN_AXIS[op_type(op)]) % len(shape) - len(shape) not in axes
        )
    if op.regions:
        return all(op_type(inner) in _ANY_ORDER for inner in op.walk())
    return op_type(op) in (*_ANY_ORDER, *_ATTENDING)


def check_slots(controls: Controls, extents: Extents, context: int) -> None:
    """Refuses a model whose data could show where a key lies, or what an unused slot holds."""
    masked = set[SSAValue](controls.from_mask)
    for op in controls.data_ops:
        measures = any(isinstance(inner, MEASURES) for inner in op.walk())
        if measures and not all(map(extents.is_fixed, values_read_by(op))):
            refuse(f"a subgraph of {node_of(op)} reads a shape, which may be that of the cache")
        keyed = [value for value in element_sources(op) if extents.key_axes(value)]
        if not keyed or op_type(op) == GROUP_QUERY_ATTENTION:
            continue
        if not _treats_keys_alike(op, extents, context):
            refuse(
                f"{node_of(op)} depends on where in the cache a token lies, and not only on its "
                "position. If it has a sliding window, choose a context within the window"
            )
        keeps_keys = isinstance(op, onnx.SliceOp) or any(map(extents.key_axes, op.results))
        if not masked.isdisjoint(keyed):
            masked.update(op.results)
        elif op_type(op) in _ATTENDING or not keeps_keys:
            refuse(f"{node_of(op)} takes no notice of {MASK!r}, which must hide the unused slots")
