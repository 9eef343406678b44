"""Builds `ipu` ops from Python, with inferred result types."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from xdsl.builder import Builder
from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ...target.dtypes import FLOAT32, INT32, Array, DType, kind
from ..base import require
from ..types import Spec, spec_of, tensor_type
from .base import IpuOp
from .control import CallOp, FunctionOp, IfOp, LoopOp, YieldOp
from .data import AssignOp, ConstantOp, InputOp, IotaOp, OutputOp, ParameterOp, SeedOp
from .indexing import GatherOp
from .linear import ConvOp, MatMulOp, PoolOp
from .maps import MAP_OPS
from .movement import ConcatOp, PadOp, ViewOp
from .reduction import NormaliseOp, SoftmaxOp
from .tensor import Operand, Tensor, constant_of

_Op = TypeVar("_Op", bound=Operation)
Body: TypeAlias = Callable[..., Sequence[Tensor]]

MAX_FOLDED_ELEMENTS = 1024
"""The most elements that an op's operands and result may have for the builder to fold it."""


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
        block = Block(arg_types=[tensor_type(*spec) for spec in arguments])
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

    def parameter(self, name: str, value: ArrayLike) -> Tensor:
        return self.op(ParameterOp, tensor=name, value=value)

    def assign(self, parameter: Tensor, value: Tensor) -> None:
        self.ops(AssignOp, parameter, value)

    def seed(self, salt: int = 0) -> Tensor:
        return self.op(SeedOp, salt=salt)

    def input(self, name: str, shape: Sequence[int], dtype: DTypeLike = FLOAT32) -> Tensor:
        return self.op(InputOp, tensor=name, shape=shape, dtype=np.dtype(dtype))

    def output(self, name: str, x: Tensor) -> None:
        self.insert(OutputOp.of(x.value, tensor=name))

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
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
