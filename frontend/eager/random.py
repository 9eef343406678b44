"""Eager ops that draw random tensors from the context's seed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

from ...codelets.bits import SEED, Distribution
from ...dialects.ipu import GraphBuilder
from ...dialects.ipu.random import RandomOp
from ...dialects.types import Spec
from ...driver.compiler import compile
from ...errors import InvalidInputError, UnsupportedError
from ...target.dtypes import ELEMENTS, FLOAT32, Array, DType, Shape, compute_dtype, kind
from ...utils.memo import RecentCache
from .. import ops
from ..values import as_array, check_size, check_spread, read_integers
from .current import context, device
from .devices import IPU
from .dispatch import schedule
from .placement import place, unsupported_dtype
from .tensor import Tensor
from .traced_op import CACHE_SIZE, Runner, with_lock


def random_uniform(
    shape: Sequence[int], minval: float = 0, maxval: float = 1, dtype: DTypeLike = FLOAT32
) -> Tensor:
    """Returns a tensor of floats that are uniformly distributed in [minval, maxval)."""
    if not minval < maxval:
        raise InvalidInputError(f"random_uniform: minval {minval} must be below maxval {maxval}")
    drawn = _draw("uniform", shape, dtype, maxval - minval, minval)
    low, high = as_array([minval, maxval], drawn.dtype)
    # Rounding could reach the bound.
    highest = np.nextafter(high, low)
    with device(drawn.device):
        return ops.minimum(drawn, np.asarray(highest))


def random_normal(
    shape: Sequence[int], mean: float = 0, stddev: float = 1, dtype: DTypeLike = FLOAT32
) -> Tensor:
    """Returns a tensor of normally distributed floats."""
    return _draw("normal", shape, dtype, stddev, mean)


def _draw(
    distribution: Distribution, shape: Sequence[int], dtype: DTypeLike, scale: float, offset: float
) -> Tensor:
    """Returns `scale` times a draw from the standard form of `distribution`, plus `offset`."""
    name, active = f"random_{distribution}", context()
    if active.in_graph_mode():
        raise UnsupportedError(
            f"{name} would be drawn only once in a traced function: pass its result as an argument"
        )
    extents, wanted = _check_shape_and_dtype(name, shape, dtype)
    check_spread(name, scale, offset, wanted)
    chosen = place(active, active.device_spec, name, unsupported_dtype([wanted]))
    spec, seed = Spec(extents, compute_dtype(wanted)), active.next_op_seed()

    def task() -> list[Array]:
        if chosen.device_type == IPU:
            return _compiled_generator(distribution, extents)([np.array(seed, SEED)])
        host = np.random.default_rng(seed)
        draw = host.random if distribution == "uniform" else host.standard_normal
        return [np.asarray(draw(extents, spec.dtype))]

    standard: Any = Tensor(schedule(active, task), 0, spec, chosen)
    with device(chosen):
        return ops.cast(standard * float(scale) + float(offset), wanted)


def _check_shape_and_dtype(
    name: str, shape: Sequence[int], dtype: DTypeLike
) -> tuple[Shape, DType]:
    try:
        extents, wanted = read_integers(f"the shape of {name}", shape), np.dtype(dtype)
    except TypeError as error:
        raise InvalidInputError(f"{name}: expected a shape and a type: {error}") from None
    if min(extents, default=0) < 0:
        raise InvalidInputError(f"{name}: the shape {extents} has a negative extent")
    check_size(name, extents)
    if wanted not in ELEMENTS or kind(wanted) != "f":
        raise InvalidInputError(f"{name}: expected a floating-point type, not {wanted}")
    return extents, wanted


@RecentCache[Runner](CACHE_SIZE).of
def _compiled_generator(distribution: Distribution, shape: Shape) -> Runner:
    """Returns a program that draws on the tiles. Its input is the seed, so it serves every draw."""
    module = ModuleOp([])
    graph = GraphBuilder(InsertPoint.at_end(module.body.block))
    seed = graph.input("seed", (), SEED)
    graph.output("drawn", graph.op(RandomOp, seed, shape=shape, distribution=distribution))
    executable = compile(module)
    return with_lock(lambda arrays: [executable.run({"seed": arrays[0]})["drawn"]])
