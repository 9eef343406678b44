"""Elementwise ops. Operands broadcast as in numpy."""

from typing import ClassVar

import numpy as np
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    traits_def,
    var_operand_def,
)
from xdsl.utils.exceptions import VerifyException

from ...codelets.functions import Function, convert
from ...target.dtypes import Array, Shape
from ..attributes import DTypeAttr, Int, Ints
from ..base import require
from ..traits import SupportsFloat16
from ..types import Spec, spec_of
from .base import PureOp

DEFAULT_PRIORITY = 10
"""The in-place priority of each operand of an op without `inplace_priorities`."""


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Returns the shape that `shapes` broadcast to. Raises VerifyException if there is none."""
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise VerifyException(f"the shapes {listed} do not broadcast") from None


class ElementwiseOp(PureOp):
    """An op that computes each element of its result from the same element of each operand.

    `inplace` names the operand whose storage the result takes. `inplace_priorities` has a number
    for each operand: `ipu-inplace` prefers a higher one, and never takes 0 or less.
    """

    inplace = opt_prop_def(Int)
    inplace_priorities = opt_prop_def(Ints)
    traits = traits_def(SupportsFloat16())

    def priority(self, number: int) -> int:
        """Returns the in-place priority of operand `number`."""
        priorities = self.inplace_priorities
        return DEFAULT_PRIORITY if priorities is None else priorities.data[number]

    def verify(self, verify_nested_ops: bool = True) -> None:
        """Verifies the op for xDSL's tools, including that `inplace` is safe.

        That depends on the whole block, so the last op with an `inplace` checks them all.
        """
        super().verify(verify_nested_ops)
        if self.inplace is not None and self.parent is not None and self._is_last_in_place():
            from ..overwrites import verify_overwrites  # that analysis imports the ops

            verify_overwrites(self.parent)

    def _is_last_in_place(self) -> bool:
        op = self.next_op
        while op is not None and not (isinstance(op, ElementwiseOp) and op.inplace is not None):
            op = op.next_op
        return op is None

    def verify_(self) -> None:
        super().verify_()
        count = len(self.operands)
        if self.inplace is not None:
            number = self.inplace.data
            require(0 <= number < count, f"there is no operand {number} to overwrite")
        if self.inplace_priorities is not None:
            given = len(self.inplace_priorities.data)
            require(given == count, f"expected {count} in-place priorities, not {given}")


class MapOp(ElementwiseOp):
    """An op that applies the elementwise function `FUNCTION`. `maps.py` has a subclass for each."""

    FUNCTION: ClassVar[Function]
    inputs = var_operand_def()

    def infer(self) -> list[Spec]:
        function, specs = self.FUNCTION, [spec_of(operand) for operand in self.operands]
        require(
            len(specs) == function.arity, f"expected {function.arity} operands, not {len(specs)}"
        )
        dtype = specs[-1].dtype
        expected = function.operand_dtypes(dtype)
        if tuple(spec.dtype for spec in specs) != expected or not function.accepts(dtype):
            require(False, f"{function.name} cannot take {' and '.join(map(str, specs))}")
        shape = broadcast_shapes(*(spec.shape for spec in specs))
        return [Spec(shape, function.result_dtype(dtype))]

    def evaluate(self, *operands: Array) -> Array | None:
        if self.FUNCTION.divides_integers(operands[-1].dtype) and not operands[-1].all():
            return None  # left to fail when it runs
        return self.FUNCTION.evaluate(*operands)


@irdl_op_definition
class CastOp(ElementwiseOp):
    """Converts as C does: floats truncate to integers, integers wrap, nothing saturates."""

    name = "ipu.cast"
    input = operand_def()
    to = prop_def(DTypeAttr)

    def infer(self) -> list[Spec]:
        return [Spec(spec_of(self.input).shape, self.to.data)]

    def evaluate(self, *operands: Array) -> Array:
        return convert(operands[0], self.to.data)


__all__ = ["CastOp", "ElementwiseOp", "MapOp"]
