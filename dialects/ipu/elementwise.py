"""Elementwise ops. Operands broadcast as in numpy."""

from functools import lru_cache
from typing import ClassVar

import numpy as np
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
    traits_def,
    var_operand_def,
)
from xdsl.utils.exceptions import VerifyException

from ...codelets.functions import Function, convert
from ...target.dtypes import Array, Shape
from ..attributes import DTypeAttr
from ..base import require
from ..overwrites import OverwritingOp
from ..traits import SupportsFloat16
from ..types import Spec, spec_of
from .base import PureOp


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Returns the shape that `shapes` broadcast to. Raises VerifyException if there is none."""
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise VerifyException(f"the shapes {listed} do not broadcast") from None


class ElementwiseOp(OverwritingOp, PureOp):
    """An op that computes each element of its result from the same element of each operand."""

    traits = traits_def(SupportsFloat16())


class MapOp(ElementwiseOp):
    """An op that applies the elementwise function `FUNCTION`. `maps.py` has a subclass for each."""

    FUNCTION: ClassVar[Function]
    inputs = var_operand_def()

    def infer(self) -> list[Spec]:
        return [_mapped(type(self), *map(spec_of, self.operands))]

    def evaluate(self, *operands: Array) -> Array | None:
        if self.FUNCTION.divides_integers(operands[-1].dtype) and not operands[-1].all():
            return None  # left to fail when it runs
        return self.FUNCTION.evaluate(*operands)


@lru_cache(maxsize=4096)
def _mapped(cls: type[MapOp], *specs: Spec) -> Spec:
    """The type of the result of an op of this class, for operands of these types."""
    function = cls.FUNCTION
    require(len(specs) == function.arity, f"expected {function.arity} operands, not {len(specs)}")
    dtype = specs[-1].dtype
    expected = function.operand_dtypes(dtype)
    if tuple(spec.dtype for spec in specs) != expected or not function.accepts(dtype):
        require(False, f"{function.name} cannot take {' and '.join(map(str, specs))}")
    return Spec(broadcast_shapes(*(spec.shape for spec in specs)), function.result_dtype(dtype))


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
