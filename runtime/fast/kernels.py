"""The numpy function with which the fast run computes a compute set."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...codelets.base import Codelet, Site
from ...dialects.vertex import RunOp, layout_of
from ...target.dtypes import FLOAT16, Array
from .halves import rounding, with_true_halves


class Kernel(NamedTuple):
    function: Callable[..., Any]
    operands: Sequence[int]
    """Those that it takes. It has prepared the constants among the rest."""


def _origin(field: int, axis: int) -> Array:
    return np.zeros((), np.int64)


def kernel_for(op: RunOp, constants: Sequence[Array | None], spare: Sequence[int]) -> Kernel:
    """`spare` lists the operands that it may overwrite."""
    codelet = op.codelet.data
    operands, results = list(map(layout_of, op.operands)), list(map(layout_of, op.results))
    site = Site(
        shapes=tuple(layout.whole_shape for layout in results),
        tile_blocks=tuple(layout.block for layout in operands),
        origin=_origin,
    )
    if all(layout.dtype != FLOAT16 for layout in (*operands, *results)):
        return _kernel(codelet, site, constants, spare)
    if (single := codelet.in_float32()) is None:
        function = with_true_halves(partial(codelet.run, site), [x.dtype for x in operands])
        return Kernel(function, range(len(operands)))
    kernel = _kernel(single, site, constants, spare)
    rounds = results[0].dtype == FLOAT16 and not codelet.is_exact
    return kernel._replace(function=rounding(kernel.function)) if rounds else kernel


def _kernel(
    codelet: Codelet, site: Site, constants: Sequence[Array | None], spare: Sequence[int]
) -> Kernel:
    every = range(len(constants))
    for number in spare:
        if overwriter := codelet.overwriter(number):
            return Kernel(overwriter, every)
    if specialised := codelet.specialise(site, constants):
        return Kernel(specialised, [number for number in every if constants[number] is None])
    return Kernel(partial(codelet.run, site), every)
