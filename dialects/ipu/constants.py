"""Queries on the constants of an `ipu` graph, which patterns and passes share."""

from typing import NamedTuple

from xdsl.ir import SSAValue

from ...target.dtypes import Array, DType, float_info
from .. import views
from ..blobs import SMALL_ELEMENTS, Blob, Sliced, raw_bytes
from .data import ConstantOp
from .movement import ViewOp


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


def blob_of(value: SSAValue) -> Blob | None:
    """Returns what `value` holds if it is a constant or a view of one. Nothing is computed."""
    source, chain = viewed_source(value)
    return source.owner.value.data.view(*chain) if isinstance(source.owner, ConstantOp) else None


def constant_of(value: SSAValue) -> Array | None:
    """Returns the elements of `blob_of(value)`, unless they differ from slice to slice."""
    return None if isinstance(blob := blob_of(value), Sliced | None) else blob.array


def stored_blob(value: SSAValue) -> Blob | None:
    """Returns the constant that `value` is or views, without its repeats, or else None."""
    source = viewed_source(value)[0].owner
    return source.value.data.compact() if isinstance(source, ConstantOp) else None


def uniform_value(value: SSAValue) -> float | None:
    """Returns the element of a small constant whose elements are all the same, or else None."""
    if isinstance(blob := stored_blob(value), Sliced | None) or not 0 < blob.size <= SMALL_ELEMENTS:
        return None
    elements = raw_bytes(blob.array).reshape(blob.size, -1)
    return blob.array.item(0) if (elements == elements[0]).all() else None


def freed_bytes(value: SSAValue) -> int:
    """Returns the bytes of constant data that removing a reader of `value` would free."""
    while len({use.operation for use in value.uses}) == 1:
        if isinstance(owner := value.owner, ConstantOp):
            return owner.value.data.compact().nbytes
        if not isinstance(owner, ViewOp):
            break
        value = owner.input
    return 0
