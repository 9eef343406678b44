"""Builds `ipu` ops from Python: a builder, and a handle on a value with numpy's operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from xdsl.builder import Builder
from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ...target.dtypes import FLOAT32, INT32, Array, DType, Shape, compute_dtype, kind
from ...utils.xdsl_internals import QuickBlock
from .. import views
from ..base import require
from ..blobs import Blob
from ..types import Spec, spec_of, tensor_type
from .base import IpuOp
from .constants import blob_of, constant_of
from .control import CallOp, FunctionOp, IfOp, LoopOp, YieldOp
from .data import AssignOp, ConstantOp, InputOp, IotaOp, OutputOp, ParameterOp, SeedOp
from .elementwise import CastOp
from .indexing import GatherOp
from .linear import ConvOp, MatMulOp, PoolOp
from .maps import MAP_OPS
from .markers import DetachOp, SurrogateOp
from .movement import VIEW_OPS, ConcatOp, PadOp, ViewOp
from .reduction import NormaliseOp, ReduceOp, SoftmaxOp

_Op = TypeVar("_Op", bound=Operation)
Body: TypeAlias = Callable[..., Sequence["Tensor"]]
Operand: TypeAlias = "Tensor | Array | float"
"""An operand of an elementwise op. A Python number takes the other operands' element type."""
Axes: TypeAlias = int | Sequence[int] | None
Index: TypeAlias = int | slice | EllipsisType | None

MAX_FOLDED_ELEMENTS = 1024
"""The most elements that an op's operands and result may have for the builder to fold it."""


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

    def polynomial(self, coefficients: Sequence[float]) -> Tensor:
        """Returns the polynomial of each element, whose coefficients start with the highest."""
        total = self * coefficients[0]
        for coefficient in coefficients[1:-1]:
            total = (total + coefficient) * self
        return total + coefficients[-1]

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
        return kind(self.dtype) == "f" and blob_of(self.value) is None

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


class GraphBuilder:
    """Builds `ipu` ops at an insertion point, giving each the same location and attributes."""

    def __init__(
        self,
        at: InsertPoint | Builder,
        location: LocationAttr = UNKNOWN_LOC,
        attributes: dict[str, Attribute] | None = None,
    ) -> None:
        self.inserter = at if isinstance(at, Builder) else Builder(at)
        self.location = location
        self.attributes: dict[str, Attribute] = attributes or {}

    @classmethod
    def before(cls, op: Operation) -> Self:
        """Returns a builder that inserts before `op`, with the location and attributes of `op`."""
        return cls(InsertPoint.before(op), op.location, op.attributes)

    @classmethod
    def after(cls, value: SSAValue, origin: Operation | None = None) -> Self:
        """Returns a builder that inserts just after the definition of `value`.

        New ops get the location and attributes of `origin`, by default the op that defines it.
        """
        owner = value.owner
        if isinstance(owner, Block):
            point, origin = InsertPoint.at_start(owner), origin or owner.parent_op()
        else:
            point, origin = InsertPoint.after(owner), origin or owner
        assert origin is not None
        return cls(point, origin.location, origin.attributes)

    def insert(self, op: _Op) -> _Op:
        """Inserts an op that is already built, and returns it."""
        op.location = self.location
        op.attributes.update(self.attributes)
        self.inserter.insert(op)
        return op

    def tensor(self, value: SSAValue) -> Tensor:
        """Wraps an existing value as a `Tensor` whose methods build here."""
        return Tensor(self, value)

    def op(self, op_class: type[IpuOp], *operands: Tensor | None, **properties: Any) -> Tensor:
        """Adds an op that has one result, or that result as a constant if it is small and known."""
        values = [None if operand is None else operand.value for operand in operands]
        op = op_class.of(*values, **properties)
        if (folded := _fold_if_small(op)) is not None:
            op.erase()
            op = ConstantOp.of(value=folded)
        return self.tensor(self.insert(op).results[0])

    def ops(
        self,
        op_class: type[IpuOp],
        *operands: Tensor | None,
        regions: Sequence[Region] = (),
        **properties: Any,
    ) -> list[Tensor]:
        """Adds an op that has any number of results."""
        values = [None if operand is None else operand.value for operand in operands]
        op = self.insert(op_class.of(*values, regions=regions, **properties))
        return [self.tensor(result) for result in op.results]

    def region(self, arguments: Sequence[Spec], body: Body) -> Region:
        """Returns a region that takes `arguments` and yields what `body` returns for them.

        While `body` runs, this builder, and so each of its tensors, inserts into the region.
        """
        block = QuickBlock(arg_types=[tensor_type(*spec) for spec in arguments])
        outer, self.inserter = self.inserter, Builder(InsertPoint.at_end(block))
        try:
            self.ops(YieldOp, *body(*map(self.tensor, block.args)))
        finally:
            self.inserter = outer
        return Region(block)

    def loop(
        self, count: int | None, initial: Sequence[Tensor], body: Body, conditional: bool = False
    ) -> list[Tensor]:
        """Adds an `ipu.loop`, and returns the final carried values.

        `body` takes the iteration and the carried values, and returns their next values.
        """
        region = self.region([Spec((), INT32), *(spec_of(x.value) for x in initial)], body)
        return self.ops(LoopOp, *initial, regions=[region], count=count, conditional=conditional)

    def branch(
        self, condition: Tensor, then: Body, otherwise: Body, *, odds: Sequence[int] | None = None
    ) -> list[Tensor]:
        """Adds an `ipu.if`, and returns the results of whichever body runs."""
        regions = [self.region([], then), self.region([], otherwise)]
        return self.ops(IfOp, condition, regions=regions, odds=odds)

    def function(self, arguments: Sequence[Spec], body: Body) -> SSAValue:
        """Adds an `ipu.function`, and returns the value that `call` takes."""
        return self.insert(FunctionOp.of(regions=[self.region(arguments, body)])).function

    def call(self, function: SSAValue, *arguments: Tensor) -> list[Tensor]:
        return self.ops(CallOp, self.tensor(function), *arguments)

    def parameter(self, name: str, value: ArrayLike | Blob) -> Tensor:
        return self.op(ParameterOp, tensor=name, value=value)

    def assign(self, parameter: Tensor, value: Tensor) -> None:
        self.ops(AssignOp, parameter, value)

    def seed(self, salt: int = 0) -> Tensor:
        return self.op(SeedOp, salt=salt)

    def input(self, name: str, shape: Sequence[int], dtype: DTypeLike = FLOAT32) -> Tensor:
        return self.op(InputOp, tensor=name, shape=shape, dtype=np.dtype(dtype))

    def output(self, name: str, x: Tensor) -> None:
        self.insert(OutputOp.of(x.value, tensor=name))

    def constant(self, value: ArrayLike | Blob, dtype: DTypeLike | None = None) -> Tensor:
        if isinstance(value, Blob):
            return self.op(ConstantOp, value=value.astype(np.dtype(dtype or value.dtype)))
        with np.errstate(all="ignore"):
            return self.op(ConstantOp, value=np.asarray(value, dtype))

    def full(self, shape: Sequence[int], value: float | Array, dtype: DTypeLike) -> Tensor:
        """Returns a constant of `shape` with `value` throughout, stored as one element."""
        return self.constant(value, dtype).broadcast_to(shape)

    def iota(self, count: int) -> Tensor:
        """Returns the int32 vector 0, 1, …, count - 1."""
        return self.op(IotaOp, count=count)

    def map(self, function: str, *operands: Operand) -> Tensor:
        """Applies the elementwise function of this name in `codelets.functions.FUNCTIONS`."""
        op_class = MAP_OPS[function]
        typed = [x for x in operands[function == "where" :] if isinstance(x, Tensor | np.ndarray)]
        dtypes = op_class.FUNCTION.operand_dtypes(typed[0].dtype if typed else FLOAT32)
        require(len(operands) == len(dtypes), f"{function} takes {len(dtypes)} operands")
        return self.op(op_class, *map(self._as_tensor, operands, dtypes))

    def _as_tensor(self, operand: Operand, dtype: DType) -> Tensor:
        if isinstance(operand, Tensor):
            return operand
        if isinstance(operand, np.ndarray):
            return self.constant(operand)
        exact = kind(dtype) == "f" or float(operand).is_integer()
        require(exact, f"{operand} cannot be combined with a tensor of {dtype}")
        return self.constant(operand, dtype)

    def concat(self, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        return self.op(ConcatOp, *parts, axis=parts[0].axis(axis))

    def stack(self, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
        return self.concat([part[None].moveaxis(0, axis) for part in parts], axis)

    def pad(
        self,
        x: Tensor,
        before: Sequence[int],
        after: Sequence[int],
        fill: float | Array = 0,
        strides: Sequence[int] | None = None,
    ) -> Tensor:
        """Pads the last `len(before)` axes, after spacing their elements `strides` apart.

        A negative amount crops the axis.
        """
        rest = x.rank - len(before)
        before, after = (0,) * rest + tuple(before), (0,) * rest + tuple(after)
        strides = (1,) * rest + tuple(strides or (1,) * (x.rank - rest))
        if max((*before, *after), default=0) > 0 or max(strides, default=1) > 1:
            low, high = [max(n, 0) for n in before], [max(n, 0) for n in after]
            value = np.asarray(fill, x.dtype).reshape(())
            x = self.op(PadOp, x, before=low, after=high, strides=strides, fill=value)
        edges = zip(before, after, strict=True)
        return x[tuple(slice(max(-low, 0), high if high < 0 else None) for low, high in edges)]

    def matmul(self, lhs: Tensor, rhs: Tensor, **options: Any) -> Tensor:
        """Multiplies as `np.matmul` does. `options` are the properties of a `ProductOp`."""
        require(lhs.rank and rhs.rank, "cannot multiply scalars as matrices")
        if rhs.rank == 1:
            return self.matmul(lhs, rhs[:, None], **options)[..., 0]
        if lhs.rank == 1:
            return self.matmul(lhs[None], rhs, **options)[..., 0, :]
        return self.op(MatMulOp, lhs, rhs, **options)

    def conv(
        self,
        x: Tensor,
        weights: Tensor,
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        groups: int = 1,
        **options: Any,
    ) -> Tensor:
        """Adds a convolution without padding. To pad, call `pad` on the input first."""
        ones = (1,) * (x.rank - 2)
        window = {"strides": strides or ones, "dilations": dilations or ones}
        return self.op(ConvOp, x, weights, groups=groups, **window, **options)

    def pool(
        self,
        combiner: str,
        x: Tensor,
        kernel: Sequence[int],
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
    ) -> Tensor:
        """Adds a pool without padding, whose `combiner` is "max" or "add"."""
        ones = (1,) * len(kernel)
        window = {"kernel": kernel, "strides": strides or ones, "dilations": dilations or ones}
        return self.op(PoolOp, x, combiner=combiner, **window)

    def gather(self, data: Tensor, indices: Tensor, axis: int = 0, **options: Any) -> Tensor:
        return self.op(GatherOp, data, indices, axis=data.axis(axis), **options)

    def softmax(self, x: Tensor, axis: int = -1) -> Tensor:
        return self.op(SoftmaxOp, x, axis=x.axis(axis))

    def normalise(self, x: Tensor, axis: int, epsilon: float, centre: bool = True) -> Tensor:
        """Returns (x - mean) / sqrt(variance + epsilon) along `axis`: see `NormaliseOp`."""
        return self.op(NormaliseOp, x, axis=x.axis(axis), epsilon=epsilon, centre=centre)


def _fold_if_small(op: IpuOp) -> Array | None:
    if isinstance(op, ViewOp) or type(op).evaluate is IpuOp.evaluate:
        return None
    if any(math.prod(spec_of(v).shape) > MAX_FOLDED_ELEMENTS for v in (*op.operands, *op.results)):
        return None
    return fold(op)


def fold(op: IpuOp) -> Array | None:
    """Returns the result of `op` if its operands are constant and it folds, or else None."""
    arrays: list[Array] = []
    for operand in op.operands:
        if (array := constant_of(operand)) is None:
            return None
        arrays.append(array)
    with np.errstate(all="ignore"):
        return op.evaluate(*arrays)
