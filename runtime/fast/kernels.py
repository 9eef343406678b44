"""Chooses the numpy function with which the fast run computes a `vertex.run`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...codelets.base import Codelet, Site
from ...codelets.expression import Expression
from ...dialects.module import Node, node_of
from ...dialects.vertex import RunOp, layout_of
from ...target.dtypes import FLOAT16, Array, DType, Shape
from ..common import whole_origin
from ..overflow import OverflowCheck, QuarterWatch, Watch, watches_of
from .faults import with_overflow_check
from .halves import storage_dtype, with_float16_operands, with_half_rounding


class FastKernel(NamedTuple):
    """The function that computes one `vertex.run` on whole tensors."""

    function: Callable[..., Any]
    operands: Sequence[int]
    """The positions of the operands that it takes. The others are constants built into it."""


def kernel_for(
    op: RunOp, constants: Sequence[Array | None], overwritable: Sequence[int], check: OverflowCheck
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
        origin=whole_origin,
    )
    watches = [None] * len(op.term_nodes) if check == "none" else watches_of(op)
    if isinstance(codelet, Expression):
        nodes = op.term_nodes if check == "all" else None
        shapes = [layout.whole_shape for layout in operands]
        function = _ExpressionKernel(codelet, site, shapes, overwritable, watches, nodes)
        return FastKernel(function, range(len(operands)))
    dtypes = [layout.dtype for layout in operands], [layout.dtype for layout in results]
    kernel = _stored_kernel(codelet, site, *dtypes, constants, overwritable, watches[0])
    if check == "all":
        checked = with_overflow_check(kernel.function, codelet, results[0].dtype, node_of(op))
        return kernel._replace(function=checked)
    return kernel


class _ExpressionKernel:
    """Computes an expression term by term, each in the array of a value that is read no more.

    With `nodes`, it checks each term for any new infinity or NaN, and overwrites nothing.
    """

    def __init__(
        self,
        expression: Expression,
        site: Site,
        shapes: Sequence[Shape],
        overwritable: Sequence[int],
        watches: Sequence[Watch | None],
        nodes: Sequence[Node] | None,
    ) -> None:
        shapes, owned = list(shapes), set(overwritable)
        last_read = {value: n for n, term in enumerate(expression.terms) for value in term.reads}
        self._terms: list[tuple[Callable[..., Array], tuple[int, ...], list[int]]] = []
        for n, (term, codelet) in enumerate(
            zip(expression.terms, expression.codelets, strict=True)
        ):
            given, result = codelet.operand_dtypes, codelet.result_dtype
            shapes.append(np.broadcast_shapes(*(shapes[value] for value in term.reads)))
            dying = [value for value in term.reads if last_read[value] == n]
            reusable = [
                position
                for position, value in enumerate(term.reads)
                if nodes is None
                and value in owned
                and value in dying
                and shapes[value] == shapes[-1]
                if storage_dtype(given[position]) == storage_dtype(result)
            ]
            constants = [None] * len(given)
            function = _stored_kernel(
                codelet, site, given, [result], constants, reusable, watches[n]
            ).function
            if nodes is not None:
                function = with_overflow_check(function, codelet, result, nodes[n])
            self._terms.append((function, term.reads, dying))
            owned.add(len(shapes) - 1)

    def __call__(self, *operands: Array) -> Array:
        values: list[Any] = list(operands)
        for function, reads, dying in self._terms:
            values.append(function(*[values[value] for value in reads]))
            for value in dying:
                values[value] = None
        return values[-1]


def _stored_kernel(
    codelet: Codelet,
    site: Site,
    operands: Sequence[DType],
    results: Sequence[DType],
    constants: Sequence[Array | None],
    overwritable: Sequence[int],
    watch: Watch | None,
) -> FastKernel:
    """The kernel for operands and results of these types, each in its `storage_dtype`."""
    narrow = {dtype for dtype in (*operands, *results) if storage_dtype(dtype) != dtype}
    if not narrow:
        return _kernel(codelet, site, constants, overwritable)
    if narrow != {FLOAT16} or (single := codelet.in_float32()) is None:
        function = with_float16_operands(partial(codelet.run, site), operands, watch)
        return FastKernel(function, range(len(operands)))
    kernel = _kernel(single, site, constants, overwritable)
    if results[0] != FLOAT16 or codelet.is_exact:
        return kernel
    assert not isinstance(watch, QuarterWatch)
    return kernel._replace(function=with_half_rounding(kernel.function, watch))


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
