"""Loops and branches that become ops of the program, where Python's own run only while tracing."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Region, SSAValue

from ...dialects import onnx
from ...dialects.types import spec_of, tensor_type
from ...errors import InvalidInputError
from ...target.dtypes import BOOL, INT32, INT64, kind
from ..trace import Tracer, active_trace
from ..trees import Tree, flatten
from ..values import as_tracer, common_dtype, convert, is_weak
from .dispatch import operation
from .shapes import reshape


def _matching_leaves(
    what: str, result: Any, tree: Tree, like: Sequence[SSAValue]
) -> list[SSAValue]:
    """Returns the leaves of `result`, checked against `tree` and the types of `like`."""
    specs = list(map(spec_of, like))
    expected = f"{what}: {tree.fill(map(str, specs))}"
    if (leaves := tree.leaves_of(result)) is None:
        raise InvalidInputError(f"{expected}, not {result}")
    values: list[SSAValue] = []
    for leaf, spec in zip(leaves, specs, strict=True):
        adapts = is_weak(leaf) and common_dtype(what, [leaf, spec.dtype.type(0)]) == spec.dtype
        x = convert(leaf, spec.dtype) if adapts else as_tracer(leaf)
        if x.spec != spec:
            raise InvalidInputError(f"{expected}, but a {x.spec} stands in place of a {spec}")
        values.append(x.value)
    return values


@operation
def repeat(n: Any, body: Callable[..., Any], inputs: Any = ()) -> Any:
    """Runs `inputs = body(*inputs)` n times, and returns the result of the last iteration.

    The body must keep the shapes and types. `n` may be a traced integer.
    """

    def step(_: Tracer, *values: Any) -> Any:
        return body(*values)

    return counted_loop(n, step, inputs)


def _outgrows(start: Any, result: Any) -> bool:
    """Whether a loop began with a Python integer, and its body made an int64 tensor of that."""
    is_wide = isinstance(result, Tracer) and result.dtype == INT64
    return is_wide and is_weak(start) and as_tracer(start).dtype == INT32


def counted_loop(
    n: Any, body: Callable[..., Any], inputs: Any, goes_on: Callable[[Any], Tracer] | None = None
) -> Any:
    """As `repeat`, for a body whose first argument is the number of the iteration, as int64.

    The loop ends early once `goes_on` is false for what the body returned.
    """
    trace, count = active_trace(), as_tracer(n)
    if kind(count.dtype) not in "iu" or count.shape:
        raise InvalidInputError(f"repeat: the count must be one integer, not a {count.spec}")
    # A number must fit in int32, which refuses a count that could never end.
    count = convert(convert(n, INT32) if is_weak(n) or isinstance(n, np.integer) else n, INT64)
    leaves, taken = flatten(tuple(inputs) if type(inputs) in (list, tuple) else (inputs,))
    initial = [as_tracer(leaf).value for leaf in leaves]
    types, scopes = [value.type for value in initial], len(trace.host_scopes)
    control = [tensor_type((), dtype) for dtype in (INT64, BOOL)]
    with trace.body("the body of ops.repeat", [*control, *types]) as inner:
        iteration, again, *carried = inner.block.args
        result, tree = body(trace.wrap(iteration), *taken.fill(map(trace.wrap, carried))), taken
        if len(tree.children) == 1 and tree.children[0].leaves_of(result) is not None:
            tree = tree.children[0]
        elif result is None and not tree.children:
            tree = flatten(None)[1]
        grown = list(map(_outgrows, leaves, tree.leaves_of(result) or ()))
        if not any(grown):
            values = _matching_leaves(
                "repeat: the body must return what it takes", result, tree, initial
            )
            trace.add(onnx.YieldOp.make([goes_on(result).value if goes_on else again, *values]))
    if any(grown):  # as in `total + x.sum()` from 0. JAX too traces such a body again.
        inner.block.drop_all_references()
        del trace.host_scopes[scopes:]
        wider = (convert(x, INT64) if grew else x for x, grew in zip(leaves, grown, strict=True))
        return counted_loop(n, body, taken.fill(wider), goes_on)
    first = as_tracer(True).value if goes_on else None
    loop = onnx.LoopOp.make([count.value, first, *initial], types, [Region(inner.block)])
    return tree.fill(map(trace.wrap, trace.add(loop).results))


@operation
def cond(
    predicate: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], *operands: Any
) -> Any:
    """Returns `true_fn(*operands)` or `false_fn(*operands)`, as `predicate` decides at run time.

    Both functions are traced, and must return the same shapes and types.
    """
    trace, flag = active_trace(), convert(predicate, BOOL)
    if flag.size != 1:
        raise InvalidInputError(
            f"cond: the predicate must be one value, not a {flag.spec}; ops.where takes many"
        )
    flag = reshape(flag, ())
    with trace.body("a branch of ops.cond") as first:
        leaves, tree = flatten(true_fn(*operands))
        values = [as_tracer(leaf).value for leaf in leaves]
        trace.add(onnx.YieldOp.make(values))
    with trace.body("a branch of ops.cond") as second:
        what = "cond: the second branch must return what the first does"
        trace.add(onnx.YieldOp.make(_matching_leaves(what, false_fn(*operands), tree, values)))
    regions = [Region(first.block), Region(second.block)]
    branch = onnx.IfOp.make([flag.value], [value.type for value in values], regions)
    return tree.fill(map(trace.wrap, trace.add(branch).results))
