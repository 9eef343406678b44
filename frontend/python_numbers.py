"""Keeps Python's numbers from wrapping or rounding before they meet a tensor.

Arithmetic among numbers alone has 64 bits. It is done while tracing if they are literals, and on
the host if one is an argument. The checks are ops of the program, so a saved one keeps them.
Under an `ipu_scope` the tiles do it as asked, with 32 bits, and the host checks the integers.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from xdsl.ir import Block, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from .. import evaluator
from ..dialects import host, onnx
from ..dialects.attributes import Text
from ..dialects.types import spec_of, tensor_type
from ..evaluator.number_checks import CHECK_CAST, CHECK_DIVISOR, CHECK_INTEGER
from ..target.dtypes import BOOL, INT64, DType, finite_range, kind
from ..utils.device_scope import current_device
from .scopes import outside_compilation_scope_if_needed
from .trace import Trace, Tracer, active_trace
from .values import FLOAT64, Number, RoundedNumber, as_tracer, convert, promotion_level, unify


def _doubled(x: Tracer, times: Tracer) -> Tracer:
    return x * 2**times


_EXACT_DTYPES = (BOOL, INT64, FLOAT64)
_DIVISIONS = ("floor_divide", "remainder")
_GROWING: dict[str, Callable[..., Any]] = {
    "abs": operator.abs,
    "negative": operator.neg,
    "square": partial(pow, exp=2),
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "power": pow,
    "left_shift": _doubled,
}
"""The ops whose result on integers may be no int64, each with its counterpart on floats."""


def compute_exactly(
    name: str, definition: Callable[..., Tracer], operands: Sequence[Any]
) -> Number:
    """Returns the result of the elementwise op `name`, all of whose operands are weak."""
    trace = active_trace()
    exact = [x.exact for x in map(as_tracer, operands) if isinstance(x, Number)]
    dtype = _EXACT_DTYPES[max(promotion_level(x.dtype) for x in exact)]
    if dtype == INT64 and name in _DIVISIONS and trace.is_nested and isinstance(exact[1], Tracer):
        exact[1] = _divisor_for_a_branch(exact[1])

    def compute() -> Tracer:
        with active_trace().in_prologue():
            wide = [convert(x, dtype) for x in exact]
            if dtype == INT64 and name in _GROWING:
                estimate = _GROWING[name](*(convert(x, FLOAT64) for x in wide))
                _add_check(CHECK_INTEGER, estimate.value)
            return definition(*wide)

    if not any(isinstance(x, Tracer) for x in exact):
        with Trace("cpu").body(name) as body:
            body.block.add_op(host.YieldOp.make([compute().value]))
        return Number(np.asarray(evaluator.run_block(body.block, [])[0]), trace.innermost)
    is_placed = current_device.get() is not None
    if (is_placed and dtype == FLOAT64) or any(isinstance(x, RoundedNumber) for x in operands):
        return RoundedNumber(definition(*unify(name, operands)), trace.innermost)
    result = Number(compute(), trace.innermost)
    if is_placed:
        result.stand_for(definition(*unify(name, operands)))
    return result


def _divisor_for_a_branch(divisor: Tracer) -> Tracer:
    """Returns a divisor that is never 0, as the prologue also runs for a branch that is not taken.

    The branch itself stops the run if it is.
    """
    with outside_compilation_scope_if_needed("check"):
        _add_check(CHECK_DIVISOR, divisor.value)
    with active_trace().in_prologue():
        wide = convert(divisor, INT64)
        return wide + convert(wide == np.int64(0), INT64)


def _add_check(function: str, *values: SSAValue) -> host.PythonOp:
    return active_trace().add(host.PythonOp.make(values, [], function=function))


def _always_fits(source: DType, target: DType) -> bool:
    """Whether a cast from `source` to `target` can neither wrap nor overflow."""
    (low, high), (lowest, highest) = finite_range(source), finite_range(target)
    is_lower = promotion_level(target) < promotion_level(source)
    return target == BOOL or (not is_lower and lowest <= low and high <= highest)


def checked_convert(x: Tracer, dtype: DType) -> Tracer:
    """Returns `x` as `dtype`. If it might not fit, the host checks, and stops the run if not."""
    if _always_fits(x.dtype, dtype):
        return convert(x, dtype)
    with outside_compilation_scope_if_needed("check"):
        _add_check(CHECK_CAST, x.value, (result := convert(x, dtype)).value)
    return result


def finish_numbers(block: Block, numbers: Sequence[Number]) -> None:
    """Completes the prologue of the open trace, and moves it to the start of the function's block.

    `numbers` are the function's number arguments.
    """
    trace = active_trace()
    prologue, order = trace.prologue, list(trace.prologue.ops)
    for number in numbers:
        _type_argument(number)
    unchecked = [op for op in order if op not in prologue.ops and op.parent is not None]
    with trace.in_prologue():
        for cast in [op for op in prologue.ops if isinstance(op, onnx.CastOp)]:
            values = *cast.operands, cast.output
            if not _always_fits(*(spec_of(value).dtype for value in values)):
                _add_check(CHECK_CAST, *values).location = cast.location
    for op in prologue.ops:
        op.attributes[host.REASON] = Text("Python's numbers have 64 bits, and are checked")
    ops = [*unchecked, *prologue.ops]
    for op in ops:
        op.detach()
    Rewriter.insert_op(ops, InsertPoint.at_start(block))
    if prologue.ops:
        trace.host_scopes.insert(0, prologue)


def _type_argument(number: Number) -> None:
    """Gives an argument the type in which it is used, if there is one that serves all its uses.

    An integer that meets int8 and float32 tensors thus enters as int8. The call then checks it,
    and its casts leave the prologue, so the host has no work to do.
    """
    assert isinstance(number.exact, Tracer)
    argument, source = number.exact.value, number.exact.dtype
    users = [use.operation for use in argument.uses]
    casts = {op: spec_of(op.output).dtype for op in users if isinstance(op, onnx.CastOp)}
    prologue = active_trace().prologue.ops
    read = {use.operation for op in casts for use in op.output.uses}
    if len(casts) < len(users) or not read.isdisjoint(prologue):
        return

    def serves(dtype: DType) -> bool:
        level, own = promotion_level(dtype), promotion_level(source)
        # Several uses must each start from the exact value, which no narrower float holds.
        keeps_value = level >= own if len(casts) <= 1 else level == own and kind(dtype) != "f"
        return keeps_value and all(_always_fits(dtype, other) for other in casts.values())

    if (dtype := next(filter(serves, [*casts.values()] or [number.dtype]), None)) is None:
        return
    argument = Rewriter.replace_value_with_new_type(argument, tensor_type((), dtype))
    for cast, target in casts.items():
        prologue.remove(cast)
        if target == dtype:
            Rewriter.replace_op(cast, [], [argument])
