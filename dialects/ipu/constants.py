"""Questions about the constants of an `ipu` graph, which patterns and passes share."""

from typing import NamedTuple

from xdsl.ir import SSAValue

from ...target.dtypes import Array, DType, float_info
from ..dense import compact, raw_bytes
from .data import ConstantOp
from .movement import ViewOp
from .tensor import viewed_source

NEGLIGIBLE = 4096
"""A constant of up to this many elements, such as one for each channel, counts as no weight."""


class FloatLimits(NamedTuple):
    epsilon: float
    smallest_normal: float
    largest: float


def float_limits(dtype: DType) -> FloatLimits:
    info = float_info(dtype)
    return FloatLimits(float(info.eps), float(info.smallest_normal), float(info.max))


def stored_array(value: SSAValue) -> Array | None:
    """What is stored of the constant that `value` is, or is a view of."""
    source = viewed_source(value)[0].owner
    return compact(source.value.array) if isinstance(source, ConstantOp) else None


def uniform_value(value: SSAValue) -> float | None:
    """The element of a constant that has the same one throughout."""
    stored = stored_array(value)
    if stored is None or not 0 < stored.size <= NEGLIGIBLE:
        return None
    elements = raw_bytes(stored).reshape(stored.size, -1)
    return stored.item(0) if (elements == elements[0]).all() else None


def freed_bytes(value: SSAValue) -> int:
    """The bytes of constant data that are no longer needed once a reader of `value` is gone."""
    while len({use.operation for use in value.uses}) == 1:
        if isinstance(owner := value.owner, ConstantOp):
            return compact(owner.value.array).nbytes
        if not isinstance(owner, ViewOp):
            break
        value = owner.input
    return 0
