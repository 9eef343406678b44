"""Chooses the numpy function with which the fast run computes a `vertex.run`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...codelets.base import Codelet, Site
from ...dialects.vertex import RunOp, layout_of
from ...target.dtypes import FLOAT16, Array
from .halves import with_float16_operands, with_half_rounding


class FastKernel(NamedTuple):
    """The function that computes one `vertex.run` on whole tensors."""

    function: Callable[..., Any]
    operands: Sequence[int]
    """The positions of the operands that it takes. The others are constants built into it."""


def _origin(field: int, axis: int) -> Array:
    return np.zeros((), np.int64)


def kernel_for(
    op: RunOp, constants: Sequence[Array | None], overwritable: Sequence[int]
) -> FastKernel:
    """Returns the fastest kernel for `op`.

    `constants` has the value of each operand that is constant, and None for the others.
    `overwritable` has the positions of the operands in which the kernel may leave its result.
    """
    codelet = op.codelet.data
    operands, results = list(map(layout_of, op.operands)), list(map(layout_of, op.results))
    site = Site(
        shapes=tuple(layout.whole_shape for layout in results),
        tile_blocks=tuple(layout.block for layout in operands),
        origin=_origin,
    )
    if all(layout.dtype != FLOAT16 for layout in (*operands, *results)):
        return _kernel(codelet, site, constants, overwritable)
    if (single := codelet.in_float32()) is None:
        function = with_float16_operands(partial(codelet.run, site), [x.dtype for x in operands])
        return FastKernel(function, range(len(operands)))
    kernel = _kernel(single, site, constants, overwritable)
    rounds = results[0].dtype == FLOAT16 and not codelet.is_exact
    return kernel._replace(function=with_half_rounding(kernel.function)) if rounds else kernel


def _kernel(
    codelet: Codelet, site: Site, constants: Sequence[Array | None], overwritable: Sequence[int]
) -> FastKernel:
    every = range(len(constants))
    for number in overwritable:
        if overwriter := codelet.overwriter(number):
            return FastKernel(overwriter, every)
    if specialised := codelet.specialise(site, constants):
        return FastKernel(specialised, [number for number in every if constants[number] is None])
    return FastKernel(partial(codelet.run, site), every)
