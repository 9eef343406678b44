"""Ops that make a tensor, or store one."""

from collections.abc import Sequence

from ....dialects import ipu
from ....dialects.base import require
from ....dialects.ipu import GraphBuilder, Tensor
from ....target.dtypes import DType
from .table import meaning


@meaning("Init")
def init(
    *,
    shape: Sequence[int],
    dtype: DType,
    init_type: int = 0,
    batch_axis: int = -1,
    graph: GraphBuilder,
) -> Tensor:
    """Zeros, even where no value is asked for."""
    return graph.op(ipu.InitOp, shape=shape, dtype=dtype)


@meaning("CopyVarUpdate")
def copy_into(variable: Tensor, source: Tensor) -> Tensor:
    require(
        variable.constant is None,
        "its first input is a constant; compile with constant_weights=False",
    )
    return stored(variable, variable.builder.op(ipu.CopyVarUpdateOp, variable, source))


def stored(variable: Tensor, value: Tensor) -> Tensor:
    """Gives `value` back, and keeps it for the next run if `variable` is a parameter."""
    if isinstance(variable.value.owner, ipu.ParameterOp):
        variable.builder.assign(variable, value)
    return value
