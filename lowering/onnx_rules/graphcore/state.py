"""Ops that make a tensor, or store one."""

from collections.abc import Sequence

from ....dialects import ipu
from ....dialects.base import require
from ....dialects.ipu import GraphBuilder, Tensor
from ....target.dtypes import DType
from .table import graphcore_rule


@graphcore_rule("Init")
def init(
    *,
    shape: Sequence[int],
    dtype: DType,
    init_type: int = 0,
    batch_axis: int = -1,
    graph: GraphBuilder,
) -> Tensor:
    """A tensor of zeros, even where `init_type` asks for no particular value."""
    return graph.op(ipu.InitOp, shape=shape, dtype=dtype)


@graphcore_rule("CopyVarUpdate")
def copy_into(variable: Tensor, source: Tensor) -> Tensor:
    require(
        variable.constant is None,
        "its first input is a constant; compile with constant_weights=False",
    )
    return assign_if_parameter(variable, variable.builder.op(ipu.CopyVarUpdateOp, variable, source))


def assign_if_parameter(variable: Tensor, value: Tensor) -> Tensor:
    """Returns `value`, and stores it in `variable` for the next run if that is a parameter."""
    if isinstance(variable.value.owner, ipu.ParameterOp):
        variable.builder.assign(variable, value)
    return value
