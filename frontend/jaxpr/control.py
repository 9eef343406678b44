"""Calls, loops, branches and callbacks."""

# pyright: basic, reportMissingImports=false

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ...dialects import ipu
from ...dialects.ipu import Tensor
from ...target.dtypes import INT32, Array
from .. import ops
from .arrays import spec_of, to_array, to_jax
from .translator import Translator, rule


@rule("closed_call custom_jvp_call custom_vjp_call jit remat2")
def call(t: Translator, *operands: Tensor, **params: Any) -> list[Tensor]:
    return t.inline(params.get("jaxpr") or params["call_jaxpr"], *operands)


@rule("while")
def repeat_while(
    t: Translator,
    *operands: Tensor,
    cond_jaxpr: Any,
    body_jaxpr: Any,
    cond_nconsts: int,
    body_nconsts: int,
) -> list[Tensor]:
    first = cond_nconsts + body_nconsts

    def holds(values: Sequence[Tensor]) -> Tensor:
        return t.inline(cond_jaxpr, *operands[:cond_nconsts], *values)[0]

    def step(_: Tensor, __: Tensor, each: Tensor, *values: Tensor) -> list[Tensor]:
        """Under `vmap` there is a condition for each element of a batch, and some have ended."""
        stepped = t.inline(body_jaxpr, *operands[cond_nconsts:first], *values)
        masks = (each.reshape(*each.shape, *[1] * (x.rank - each.rank)) for x in values)
        stepped = [*map(Tensor.where, masks, stepped, values)]
        return [(each := holds(stepped)).max(), each, *stepped]

    def plain_step(_: Tensor, __: Tensor, *values: Tensor) -> list[Tensor]:
        stepped = t.inline(body_jaxpr, *operands[cond_nconsts:first], *values)
        return [holds(stepped), *stepped]

    if (start := holds(initial := operands[first:])).rank:
        return t.loop(None, [start.max(), start, *initial], step, conditional=True)[2:]
    return t.loop(None, [start, *initial], plain_step, conditional=True)[1:]


@rule("scan")
def scan(
    t: Translator,
    *operands: Tensor,
    jaxpr: Any,
    length: int,
    reverse: bool,
    num_consts: int,
    num_carry: int,
) -> list[Tensor]:
    consts, initial = operands[:num_consts], operands[num_consts : num_consts + num_carry]
    specs = (spec_of(var.aval) for var in t.equation.outvars[num_carry:])
    carried = [*initial, *(t.full(shape, 0, dtype) for shape, dtype in specs)]

    def step(count: Tensor, *values: Tensor) -> list[Tensor]:
        at = (length - 1 - count if reverse else count).reshape(1)
        scanned = operands[num_consts + num_carry :]
        rows = (t.op(ipu.DynamicSliceOp, x, at, axes=[0], sizes=[1])[0] for x in scanned)
        made = t.inline(jaxpr, *consts, *values[:num_carry], *rows)
        pairs = zip(values[num_carry:], made[num_carry:], strict=True)
        stacked = [t.op(ipu.DynamicUpdateOp, x, at, row[None], axes=[0]) for x, row in pairs]
        return made[:num_carry] + stacked

    return t.loop(length, carried, step) if length else carried


@rule("cond")
def choose(
    t: Translator,
    index: Tensor,
    *operands: Tensor,
    branches: Sequence[Any],
    branches_platforms: Any = None,
) -> list[Tensor]:
    def among(low: int, high: int) -> list[Tensor]:
        if high - low == 1:
            return t.inline(branches[low], *operands)
        middle = (low + high) // 2
        sides = lambda: among(low, middle), lambda: among(middle, high)
        if (known := index.constant) is not None:
            return sides[int(known >= middle)]()
        return t.branch(index < middle, *sides)

    return among(0, len(branches))


@rule("platform_index")
def platform(t: Translator, *, platforms: Sequence[Any]) -> Tensor:
    """Chooses the default implementation, or else the CPU's."""
    suited = [n for n, names in enumerate(platforms) if names is None or "cpu" in names]
    return t.constant(suited[-1] if suited else 0, INT32)


@rule("debug_callback debug_print io_callback pure_callback")
def call_the_host(t: Translator, *operands: Tensor, **params: Any) -> list[Tensor]:
    """JAX itself evaluates the equation, in a host region."""
    primitive = t.equation.primitive
    taken, given = ([x.aval for x in each] for each in (t.equation.invars, t.equation.outvars))

    def evaluate(*arrays: Array) -> tuple[Array, ...]:
        results = primitive.bind(*map(to_jax, arrays, taken), **params)
        jax.effects_barrier()
        return tuple(map(to_array, results, given))

    evaluate.__name__ = primitive.name
    returns = [np.broadcast_to(np.zeros((), dtype), shape) for shape, dtype in map(spec_of, given)]
    made: Any = ops.callback(evaluate, *(t.trace.wrap(x.value) for x in operands), returns=returns)
    return [t.tensor(x.value) for x in made or ()]
