"""What `tile_map` maps, and how it reaches a codelet."""

import inspect
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from xdsl.utils.exceptions import VerifyException

from ...codelets.base import Codelet, Site
from ...dialects import tile
from ...dialects.types import Spec, tensor_type
from ...errors import ExecutionError, InvalidInputError
from ...target.dtypes import Array
from ...utils.xdsl_internals import set_result_types
from ..trace import Tracer, active_trace, current_trace
from ..values import as_tracer
from .errors import TileTypeError

Tiles: TypeAlias = tuple[int, ...]


def targets_tiles() -> bool:
    """Whether ops go to the tiles now. If not, numpy computes them, shard by shard."""
    trace = current_trace()
    return trace is not None and trace.backend == "ipu" and trace.host_scope is None


@contextmanager
def _refusing(name: str) -> Generator[None]:
    try:
        yield
    except VerifyException as error:
        raise InvalidInputError(f"{name}: {error}") from None


def add_op(
    kind: type[tile.TileOp | tile.BarrierOp],
    operands: Sequence[Any] = (),
    results: Sequence[Spec] = (),
    **properties: Any,
) -> list[Tracer]:
    """Appends a `tile` op to the trace. `results` is only for those that cannot be inferred."""
    trace, values = active_trace(), [as_tracer(operand).value for operand in operands]
    with _refusing(kind.name):
        op = kind.make(values, [tensor_type(*spec) for spec in results], **properties)
        try:
            types = [tensor_type(*spec) for spec in op.infer()]
        except VerifyException:
            op.drop_all_references()
            raise
    set_result_types(op, types)
    return list(map(trace.wrap, trace.add(op).results))


def _origin_of_whole(field: int, axis: int) -> Array:
    return np.zeros((), np.intp)


def run_codelet(
    codelet: Codelet,
    tiles: Sequence[int],
    operands: Sequence[Any],
    inplace: int | None = None,
    *,
    axes: Sequence[int] | None = None,
    results: Sequence[Spec] = (),
) -> list[Any]:
    """Runs `codelet` on each tile's shards, with the meaning of `tile.map`.

    A codelet without operands needs `results`. Away from the tiles, it runs on numpy at once.
    """
    if targets_tiles():
        settings = {"tiles": tiles, "codelet": codelet, "axes": axes, "inplace": inplace}
        return add_op(tile.MapOp, operands, results, **settings)
    with _refusing(codelet.NAME):
        layouts = tile.operand_layouts([Spec(x.shape, x.dtype) for x in operands], tiles, axes)
        if operands:
            results = [layout.spec for layout in tile.mapped_layouts(codelet, layouts)]
    fields = codelet.signature([x.shape for x in operands]).results
    shapes = (
        r.shape[len(r.shape) - len(f.indices) :] for r, f in zip(results, fields, strict=True)
    )
    blocks = tuple(layout.block for layout in layouts)
    site = Site(tuple(shapes), blocks, _origin_of_whole)
    try:
        made = codelet.run(site, *operands)
    except IndexError as error:
        raise ExecutionError(f"{codelet.NAME}: {error}") from None
    pairs = zip(made if isinstance(made, tuple) else (made,), results, strict=True)
    return [np.broadcast_to(array, spec.shape) for array, spec in pairs]


def check_call(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Refuses a missing or unknown attribute in the name of the primitive."""
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise TileTypeError(f"{name}: {error}") from None


class Primitive:
    """An operation on one tile's shards. Give it the two functions, or override the two methods.

    Without an `evaluate`, numpy runs the bodies of the codelets that `lower` picks.
    """

    def __init__(
        self,
        name: str,
        lower: Callable[..., Sequence[Any]] | None = None,
        evaluate: Callable[..., Any] | None = None,
    ) -> None:
        self.name = name
        self._lower, self._evaluate = lower, evaluate

    def __repr__(self) -> str:
        return self.name

    def lower(self, tiles: Tiles, operands: list[Any], /, **attributes: Any) -> Sequence[Any]:
        """The results `[T, *shard]`, for traced operands `[T, *shard]`."""
        assert self._lower is not None
        check_call(self.name, self._lower, tiles, operands, **attributes)
        return self._lower(tiles, operands, **attributes)

    def evaluate(self, *shards: Array, **attributes: Any) -> Any:
        """One tile's result, or a sequence of them."""
        if self._evaluate is not None:
            return self._evaluate(*shards, **attributes)
        return [x[0] for x in self.lower((0,), [shard[None] for shard in shards], **attributes)]
