"""A handle on a value of the `ipu` dialect, with numpy's operators and methods."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from xdsl.ir import SSAValue

from ...target.dtypes import Array, DType, Shape, compute_dtype, kind
from .. import views
from ..base import require
from ..types import spec_of
from .data import ConstantOp
from .elementwise import CastOp
from .markers import DetachOp, SurrogateOp
from .movement import VIEW_OPS, ViewOp
from .reduction import ReduceOp

if TYPE_CHECKING:
    from .builder import GraphBuilder

Operand: TypeAlias = "Tensor | Array | float"
"""An operand of an elementwise op. A Python number takes the other operands' element type."""
Axes: TypeAlias = int | Sequence[int] | None
Index: TypeAlias = int | slice | EllipsisType | None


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


def _operator(function: str, reflected: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    def apply(self: Tensor, other: Operand) -> Tensor:
        return self.builder.map(function, *((other, self) if reflected else (self, other)))

    return apply


class Tensor:
    """A value of the `ipu` dialect, with numpy's operators and methods.

    Each method adds ops at the insertion point of `builder`. Negative axes count from the end.
    """

    __array_ufunc__ = None  # so that `array + tensor` comes here

    def __init__(self, builder: GraphBuilder, value: SSAValue) -> None:
        self.builder = builder
        self.value = value

    def __repr__(self) -> str:
        return f"Tensor({self.value.type})"

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no value at compile time; compare it with None instead")

    @property
    def shape(self) -> Shape:
        return spec_of(self.value).shape

    @property
    def dtype(self) -> DType:
        return spec_of(self.value).dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def constant(self) -> Array | None:
        """The elements, if the tensor is a constant or a view of one, or else None."""
        return constant_of(self.value)

    def axis(self, axis: int) -> int:
        """`axis` counted from the front."""
        rank = self.rank
        require(-rank <= axis < rank, f"axis {axis} is out of range for a tensor of rank {rank}")
        return int(axis) % rank

    def axes(self, axes: Axes) -> Shape:
        """`axes` in ascending order, counted from the front. None means all."""
        if axes is None:
            return tuple(range(self.rank))
        return tuple(sorted({*map(self.axis, [axes] if isinstance(axes, int) else axes)}))

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __mod__ = _operator("mod")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    equal, not_equal = _operator("equal"), _operator("not_equal")
    maximum, minimum = _operator("max"), _operator("min")

    def __neg__(self) -> Tensor:
        return self.map("neg")

    def __invert__(self) -> Tensor:
        return self.map("not")

    def __matmul__(self, other: Tensor) -> Tensor:
        return self.builder.matmul(self, other)

    def map(self, function: str, *others: Operand) -> Tensor:
        """Applies an elementwise function of `codelets.functions.FUNCTIONS`: `x.map("exp")`."""
        return self.builder.map(function, self, *others)

    def where(self, if_true: Operand, if_false: Operand) -> Tensor:
        """Selects from `if_true` where this bool tensor is true, and from `if_false` elsewhere."""
        return self.map("where", if_true, if_false)

    def astype(self, dtype: DTypeLike) -> Tensor:
        to = np.dtype(dtype)
        return self if to == self.dtype else self.builder.op(CastOp, self, to=to)

    def widen(self) -> Tensor:
        """Returns the tensor as float32 if it holds narrower floats, and otherwise unchanged."""
        return self.astype(compute_dtype(self.dtype))

    def detach(self) -> Tensor:
        """Returns the same elements, through which no gradient flows."""
        return self.builder.op(DetachOp, self) if self._may_have_gradient else self

    def with_gradient_of(self, stand_in: Tensor) -> Tensor:
        """Returns the same elements, which are differentiated as if they were `stand_in`."""
        return self.builder.op(SurrogateOp, self, stand_in) if self._may_have_gradient else self

    def with_slope(self, x: Tensor, slope: Tensor) -> Tensor:
        """Returns the same elements, an elementwise function of `x` whose derivative is `slope`."""
        return self.with_gradient_of(x * slope.detach())

    @property
    def _may_have_gradient(self) -> bool:
        return kind(self.dtype) == "f" and self.constant is None

    def view(self, *chain: views.View) -> Tensor:
        """Applies the views in turn, skipping those that change nothing."""
        tensor = self
        views.chain_shape(self.shape, chain)
        for view in chain:
            if not view.is_identity(tensor.shape):
                tensor = self.builder.op(VIEW_OPS[type(view)], tensor, **vars(view))
        return tensor

    def reshape(self, *shape: int) -> Tensor:
        """Returns the same elements with another shape, in which one extent may be -1."""
        if -1 in shape:
            known = -math.prod(shape)
            require(known > 0, f"cannot reshape {list(self.shape)} to {list(shape)}")
            shape = tuple(self.size // known if extent == -1 else extent for extent in shape)
        return self.view(views.Reshape(tuple(map(int, shape))))

    def transpose(self, *perm: int) -> Tensor:
        return self.view(views.Transpose(tuple(map(self.axis, perm))))

    def moveaxis(self, source: int, destination: int) -> Tensor:
        perm = [axis for axis in range(self.rank) if axis != self.axis(source)]
        perm.insert(self.axis(destination), source)
        return self.transpose(*perm)

    def flip(self, axes: Axes) -> Tensor:
        return self.view(views.Flip(self.axes(axes)))

    def broadcast_to(self, shape: Sequence[int]) -> Tensor:
        return self.view(views.Broadcast(tuple(map(int, shape))))

    def __getitem__(self, key: Index | tuple[Index, ...]) -> Tensor:
        """numpy's basic indexing."""
        keys: list[Any] = list(key) if isinstance(key, tuple) else [key]
        missing = self.rank - sum(k is not None and k is not ... for k in keys)
        require(missing >= 0, f"too many indices for a tensor of rank {self.rank}")
        at = keys.index(...) if ... in keys else len(keys)
        keys[at : at + 1] = [slice(None)] * missing
        taken: list[range] = []
        shape: list[int] = []
        for k in keys:
            if k is None:
                shape.append(1)
                continue
            extent = self.shape[len(taken)]
            if isinstance(k, slice):
                taken.append(range(extent)[k])
                shape.append(len(taken[-1]))
            else:
                require(-extent <= k < extent, f"index {k} is out of range for {extent} elements")
                taken.append(range(k % extent, k % extent + 1))
        forward = [(r if r.step > 0 else r[::-1]) or range(0) for r in taken]
        cut = views.Slice(
            tuple(r.start for r in forward),
            tuple(r[-1] + 1 if r else 0 for r in forward),
            tuple(r.step if len(r) > 1 else 1 for r in forward),
        )
        backward = tuple(axis for axis, r in enumerate(taken) if r.step < 0)
        return self.view(cut, views.Flip(backward), views.Reshape(tuple(shape)))

    def along(self, axis: int, key: int | slice) -> Tensor:
        """Indexes one axis."""
        return self[(*[slice(None)] * self.axis(axis), key)]

    def reduce(self, combiner: str, axes: Axes = None, keepdims: bool = False) -> Tensor:
        """Reduces over `axes`, or over all axes, with "add", "mul", "max" or "min"."""
        chosen = self.axes(axes)
        reduced = self
        if any(self.shape[axis] != 1 for axis in chosen):
            reduced = self.builder.op(ReduceOp, self, combiner=combiner, axes=chosen)
        if keepdims:
            return reduced
        return reduced.reshape(*(n for axis, n in enumerate(self.shape) if axis not in chosen))

    def sum(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return self.reduce("add", axes, keepdims)

    def max(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return self.reduce("max", axes, keepdims)

    def min(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return self.reduce("min", axes, keepdims)

    def mean(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        count = math.prod(self.shape[axis] for axis in self.axes(axes))
        return (self.widen().sum(axes, keepdims) / count).astype(self.dtype)
