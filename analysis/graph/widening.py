"""Finds the weights that are widened from quantised codes."""

from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ...dialects import ipu
from ...dialects.blobs import SMALL_ELEMENTS
from ...dialects.ipu.constants import stored_blob
from ...target.dtypes import kind

_STORED = ipu.ConstantOp | ipu.ParameterOp
_STEPS = ipu.ViewOp | ipu.ElementwiseOp | ipu.UnpackOp
_MAX_STEPS = 64
"""The most ops that one weight may take, as each of its readers repeats them."""


class _Formula(NamedTuple):
    """How a value follows from stored tensors alone."""

    steps: int
    widens: bool


def widened_weights(root: Operation) -> set[SSAValue]:
    """Returns the values within `root` that follow, element by element, from large stored codes.

    Here those are `%wide` and `%weights`:

        %wide = ipu.cast %constant_bytes {to = "f32"}
        %weights = ipu.mul %wide, %constant_scales
        %y = ipu.matmul %x, %weights
    """
    formulas: dict[SSAValue, _Formula] = {}
    for op in root.walk():
        if isinstance(op, _STORED):
            formulas[op.results[0]] = _Formula(0, False)
        elif isinstance(op, _STEPS) and all(x in formulas for x in op.operands):
            steps = 1 + sum(formulas[x].steps for x in op.operands)
            widens = _widens_codes(op) or any(formulas[x].widens for x in op.operands)
            if steps <= _MAX_STEPS:
                formulas[op.result] = _Formula(steps, widens)
    return {value for value, formula in formulas.items() if formula.widens}


def _widens_codes(op: Operation) -> bool:
    if not isinstance(op, ipu.UnpackOp | ipu.CastOp) or not (codes := stored_blob(op.input)):
        return False
    if isinstance(op, ipu.UnpackOp):
        return True
    widest = {"i": 2, "u": 2, "f": 1}.get(kind(codes.dtype), 0)
    is_narrow = codes.dtype.itemsize <= widest and codes.dtype.itemsize < op.to.data.itemsize
    return is_narrow and codes.size > SMALL_ELEMENTS
