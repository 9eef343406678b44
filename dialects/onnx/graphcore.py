"""The op that stands for the nodes of PopART's own domain."""

from collections.abc import Set
from typing import ClassVar

from xdsl.dialects.builtin import DictionaryAttr
from xdsl.ir import Operation
from xdsl.irdl import (
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import EffectInstance

from ..attributes import Ints, Text
from ..effects import FreshResults
from .base import SchemalessOp


class _EffectsByOpType(FreshResults):
    """The effects of an `onnx.graphcore` op. Some are random, so none is merged with another."""

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance] | None:
        assert isinstance(op, GraphcoreOp)
        return None if op.has_effect else super().get_effects(op)


@irdl_op_definition
class GraphcoreOp(SchemalessOp):
    """A node of `ai.graphcore`, or a MatMul or Conv with PopART's attributes. It has no schema."""

    name = "onnx.graphcore"
    OP_TYPE: ClassVar[str] = "Graphcore"
    DOMAIN: ClassVar[str] = "ai.graphcore"
    OP_TYPES: ClassVar[frozenset[str]] = frozenset(
        """
        Atan2 BatchNormalization BitwiseAnd BitwiseNot BitwiseOr BitwiseXnor BitwiseXor Bucketize
        Conv CopyVarUpdate Ctc Detach DynamicAdd DynamicSlice DynamicUpdate DynamicZero Expm1 Fmod
        Gelu GeluErf GroupNormalization GroupedGather IdentityLoss IncrementMod Init L1 LSTM Log1p
        MatMul MultiConv NearbyInt Nll Nop NormalizeImage ReduceMedian Remainder
        ReplicatedAllReduce ReplicatedReduceScatter Reshape Reverse Round Scale ScaledAdd
        ScatterReduce SequenceSlice ShapedDropout Slice Sort Subsample Swish TensorRemap
        """.split()  # noqa: SIM905
    )
    """The op types that run on the tiles."""
    HOST_EFFECTS: ClassVar[tuple[str, ...]] = ("Abort", "PrintTensor")
    """The op types that have no results, and run on the host."""

    inputs = var_operand_def()
    outputs = var_result_def()
    op_type = prop_def(Text)
    attrs = opt_prop_def(DictionaryAttr)
    absent = opt_prop_def(Ints)
    """The positions of the inputs that the node leaves out."""
    traits = traits_def(_EffectsByOpType())

    @property
    def has_effect(self) -> bool:
        return self.op_type.data in (*self.HOST_EFFECTS, "CopyVarUpdate")
