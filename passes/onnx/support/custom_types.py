"""Type inference for custom ops."""

from typing import Any

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Attribute, SSAValue
from xdsl.utils.exceptions import VerifyException

from ....dialects import onnx
from ....dialects.base import require
from ....dialects.onnx.types import tensor_of
from ....dialects.types import is_static, spec_of
from ....evaluator.functions import attributes_of, lookup_op
from ....target.dtypes import ELEMENTS


def custom_result_types(op: onnx.CustomOp) -> list[Attribute]:
    """The result types of `op`: from its registered `infer`, or else as the model declares them."""
    entry = lookup_op(op)
    if entry is None or entry.infer is None or not all(map(is_static, op.operand_types)):
        return [declared_type(result) for result in op.results]
    specs = [value and spec_of(value) for value in op.node_inputs]
    try:
        answer: Any = entry.infer(*specs, **attributes_of(op))
        is_pair = len(answer) == 2 and not isinstance(answer[1], tuple | list)
        types = [_type(*pair) for pair in ([answer] if is_pair else answer)]
    except Exception as error:  # It is the user's code.
        raise VerifyException(f"its infer function failed: {error!r}") from error
    count = len(op.results)
    require(len(types) == count, f"it has {count} outputs, but infer gives {len(types)} types")
    return types


def _type(shape: Any, dtype: Any) -> Attribute:
    """A tensor type from the user's `infer`, in which None is an unknown extent or shape."""
    if np.dtype(dtype) not in ELEMENTS:
        raise ValueError(f"ONNX has no type {dtype}")
    if shape is not None:
        shape = tuple(DYNAMIC_INDEX if n is None or n < 0 else int(n) for n in shape)
    return tensor_of(shape, np.dtype(dtype))


def declared_type(result: SSAValue) -> Attribute:
    """The type that the model states for a result of a custom op, which may be unknown."""
    readers = (use.operation for use in result.uses)
    stated = (op.declared for op in readers if isinstance(op, onnx.OutputOp) and op.declared)
    return next(stated, result.type) if result.type == onnx.UNKNOWN else result.type
