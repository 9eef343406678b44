"""The entry points of the host evaluator: run a block, or evaluate one op."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Block, Operation
from xdsl.traits import IsTerminator

from ..dialects.onnx import CustomOp, GraphcoreOp, OnnxOp
from ..target.dtypes import Array
from ..utils.memo import cached_on
from .functions import lookup_op
from .prepared import NodeError, PreparedBlock, node_error, prepare, preparer_of
from .random_ops import GENERATOR
from .standard import is_implemented, prepare_standard
from .values import as_tensor, map_arrays, read_only


def run_block(
    block: Block, arguments: Sequence[Any], random: np.random.Generator | None = None
) -> list[Any]:
    """Runs `block`, and returns what it yields, in arrays that the caller owns.

    Random ops draw from `random`. Without it, those that have no `seed` attribute use fresh
    entropy. The block is prepared on its first run, and must not change after that.
    """
    prepared = cached_on(block, "_prepared", PreparedBlock)
    inputs: list[Any] = [as_tensor(value) if np.isscalar(value) else value for value in arguments]
    token = GENERATOR.set(random)
    try:
        results = prepared.run(map_arrays(read_only, inputs), {})
    finally:
        GENERATOR.reset(token)
    handed_out: set[int] = set()

    def owned(array: Array) -> Array:
        # Arguments and constants are read-only, and so is every view of them.
        storage = id(array if array.base is None else array.base)
        if not array.flags.writeable or storage in handed_out:
            return array.copy()
        handed_out.add(storage)
        return array

    return map_arrays(owned, results)


def evaluate(op: OnnxOp, operands: Sequence[Any]) -> list[Any]:
    """Returns the value of each result of `op`, which may be a view of an operand.

    The op's regions must use no value from outside.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(prepare(op)(operands, {}))
    except NodeError:
        raise
    except Exception as error:  # The reference raises whatever numpy does.
        raise node_error(op, error) from error


def can_evaluate(op: Operation) -> bool:
    """Returns whether the host can run `op` and every op in its regions."""

    def is_known(inner: Operation) -> bool:
        if isinstance(inner, CustomOp):
            return lookup_op(inner) is not None
        if isinstance(inner, GraphcoreOp):
            return inner.op_type.data in inner.HOST_EFFECTS
        preparer = preparer_of(inner)
        if isinstance(inner, OnnxOp) and preparer is prepare_standard:
            return is_implemented(type(inner))
        return preparer is not None or inner.has_trait(IsTerminator)

    return all(map(is_known, op.walk()))
