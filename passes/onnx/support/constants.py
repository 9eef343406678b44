"""Constant folding for `onnx` ops."""

import math
from collections.abc import Hashable
from functools import cache
from typing import Any

from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.traits import Pure

from ....codelets.bits import CODES
from ....dialects import ipu, onnx
from ....dialects.limits import check_folded
from ....dialects.onnx import OnnxOp
from ....dialects.onnx.types import dtype_of
from ....dialects.types import bytes_of, is_static, spec_of, type_key
from ....errors import ExecutionError
from ....evaluator import evaluate
from ....onnx_io.inference import SMALL_ELEMENTS
from ....target.dtypes import Array, DType, on_tiles

_NEVER_FOLDED = frozenset(
    (
        *(onnx.AveragePoolOp, onnx.LpPoolOp, onnx.MaxPoolOp, onnx.MaxUnpoolOp, onnx.LRNOp),
        *(onnx.ConvTransposeOp, onnx.ResizeOp, onnx.BatchNormalizationOp),
        *(onnx.GlobalMaxPoolOp, onnx.LpNormalizationOp, onnx.GRUOp, onnx.LSTMOp, onnx.RNNOp),
    )
)
"""Ops that are left to the tiles, whose rounding the user asks about. No shape depends on them."""


def _size(type: Attribute) -> int:
    return math.prod(spec_of(type).shape) if is_static(type) else 0


def _fits_tiles(type: Attribute) -> bool:
    dtype = dtype_of(type)
    return dtype is not None and is_static(type) and on_tiles(dtype)


def _is_packable(type: Attribute) -> bool:
    return is_static(type) and _is_code(spec_of(type).dtype)


@cache
def _is_code(dtype: DType) -> bool:
    return dtype.name in CODES  # numpy works out a type's name each time


def _is_small_tensor(value: Any) -> bool:
    """Whether a host value is a tensor of a few numbers, which its bytes identify."""
    return getattr(value, "size", math.inf) <= SMALL_ELEMENTS and value.dtype != object


def stays_packed(value: SSAValue) -> bool:
    """Whether `value` is a constant of a type under 8 bits, and all its readers unpack it."""
    return (
        isinstance(value.owner, onnx.ConstantOp | ipu.ConstantOp)
        and _is_packable(value.type)
        and all(_unpacks(use.operation) for use in value.uses)
    )


def _unpacks(op: Operation) -> bool:
    if isinstance(op, onnx.CustomOp):  # one that has yet to be spelled
        return op.op_type.data in ("DequantizeLinear", "GatherBlockQuantized")
    return isinstance(op, onnx.DequantizeLinearOp)


class ConstantFolder:
    """Tracks which values are known at compile time, and which are worth making constants.

    Call `fold` on each op in program order. Values are computed on demand.
    """

    def __init__(self) -> None:
        self._computable: dict[SSAValue, OnnxOp] = {}
        self._values: dict[SSAValue, Any] = {}
        self._evaluated: dict[Hashable, list[Any]] = {}
        """The results of small ops, by all that decides them, as a model repeats its layers."""
        self._folded_bytes = 0

    def fold(self, op: OnnxOp) -> list[Array] | None:
        """The results of `op`, if constants should replace it."""
        if not op.has_trait(Pure) or type(op) in _NEVER_FOLDED:
            return None
        if not all(self.is_known(operand) for operand in op.operands):
            return None
        self._computable.update(dict.fromkeys(op.results, op))
        if any(dtype_of(result.type) is None for result in op.results):
            return None
        small = all(_size(result.type) <= SMALL_ELEMENTS for result in op.results)
        # A large result is folded only where it leaves the host's types for the tiles'.
        # Codes under 8 bits reach the tiles only as constants.
        leaves_host = not all(_fits_tiles(x.type) or stays_packed(x) for x in op.operands)
        is_codes = all(map(_is_packable, op.result_types))
        if not (small or is_codes or (leaves_host and all(map(_fits_tiles, op.result_types)))):
            return None
        try:
            self._compute(op)
        except ExecutionError:
            # It may never run, and if it does, it fails there with its own message.
            for result in op.results:
                self._computable.pop(result, None)
            return None
        return [self._values[result] for result in op.results]

    def is_known(self, value: SSAValue) -> bool:
        """Whether a value follows from constants alone."""
        return value in self._computable or isinstance(value.owner, onnx.ConstantOp)

    def _compute(self, root: OnnxOp) -> None:
        """Evaluates `root`, after those of the ops before it whose values it still needs."""
        worklist: list[Any] = [root]
        while worklist:
            op = worklist[-1]
            if isinstance(op, onnx.ConstantOp):
                self._values[worklist.pop().results[0]] = op.value.array
            elif missing := [v.owner for v in op.operands if v not in self._values]:
                worklist += missing
            elif worklist.pop().results[0] not in self._values:
                self._folded_bytes += sum(map(bytes_of, op.results))
                check_folded(self._folded_bytes)
                self._values.update(zip(op.results, self._evaluate(op), strict=True))

    def _evaluate(self, op: OnnxOp) -> list[Any]:
        operands = [self._values[operand] for operand in op.operands]
        if op.regions or not all(map(_is_small_tensor, operands)):
            return evaluate(op, operands)
        contents = tuple((x.dtype, x.shape, x.strides, x.tobytes()) for x in operands)
        types = tuple(map(type_key, op.result_types))
        key = type(op), tuple(op.properties.items()), types, contents
        if (results := self._evaluated.get(key)) is None:
            results = self._evaluated[key] = evaluate(op, operands)
        return results
