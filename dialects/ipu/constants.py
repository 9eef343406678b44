"""Queries on the constants of an `ipu` graph, which patterns and passes share."""

from typing import NamedTuple

from xdsl.ir import SSAValue

from ...target.dtypes import Array, DType, float_info
from .. import views
from ..dense import compact, raw_bytes
from .data import ConstantOp
from .movement import ViewOp

MAX_NEGLIGIBLE_ELEMENTS = 4096
"""The size up to which a constant, such as a bias, is cheap to scan or to store twice."""


class FloatLimits(NamedTuple):
    """The precision and the range of a float type."""

    epsilon: float
    smallest_normal: float
    largest: float


def float_limits(dtype: DType) -> FloatLimits:
    info = float_info(dtype)
    return FloatLimits(float(info.eps), float(info.smallest_normal), float(info.max))


def viewed_source(value: SSAValue) -> tuple[SSAValue, views.Chain]:
    """Returns the value that `value` is a view of, and the views, `views.MAX_CHAIN` at most."""
    chain: list[views.View] = []
    while isinstance(op := value.owner, ViewOp) and len(chain) < views.MAX_CHAIN:
        chain.append(op.view)
        value = op.input
    return value, tuple(reversed(chain))


def constant_of(value: SSAValue) -> Array | None:
    """Returns the elements of `value` if it is a constant or a view of one, or else None."""
    source, chain = viewed_source(value)
    op = source.owner
    return views.apply_chain(op.value.array, chain) if isinstance(op, ConstantOp) else None


def stored_array(value: SSAValue) -> Array | None:
    """Returns the stored elements of the constant that `value` is or views, or else None."""
    source = viewed_source(value)[0].owner
    return compact(source.value.array) if isinstance(source, ConstantOp) else None


def uniform_value(value: SSAValue) -> float | None:
    """Returns the element of a small constant whose elements are all the same, or else None."""
    stored = stored_array(value)
    if stored is None or not 0 < stored.size <= MAX_NEGLIGIBLE_ELEMENTS:
        return None
    elements = raw_bytes(stored).reshape(stored.size, -1)
    return stored.item(0) if (elements == elements[0]).all() else None


def freed_bytes(value: SSAValue) -> int:
    """Returns the bytes of constant data that removing a reader of `value` would free."""
    while len({use.operation for use in value.uses}) == 1:
        if isinstance(owner := value.owner, ConstantOp):
            return compact(owner.value.array).nbytes
        if not isinstance(owner, ViewOp):
            break
        value = owner.input
    return 0
