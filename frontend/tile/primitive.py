"""`Primitive`, the operation that `tile_map` maps, and the functions that run its codelets."""

import inspect
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar, cast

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
_Function = TypeVar("_Function", bound=Callable[..., Any])


def tracing_for_tiles() -> bool:
    """Whether ops are being traced for the tiles. If not, numpy computes them shard by shard."""
    trace = current_trace()
    return trace is not None and trace.backend == "ipu" and trace.host_scope is None


@contextmanager
def _verifier_errors(name: str) -> Generator[None]:
    """Turns a verifier's exception into an `InvalidInputError` that starts with `name`."""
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
    """Appends a `tile` op to the trace, and returns its results.

    `results` is needed only where the op cannot infer their types.
    """
    trace, values = active_trace(), [as_tracer(operand).value for operand in operands]
    with _verifier_errors(kind.name):
        op = kind.make(values, [tensor_type(*spec) for spec in results], **properties)
        try:
            types = [tensor_type(*spec) for spec in op.infer()]
        except VerifyException:
            op.drop_all_references()
            raise
    set_result_types(op, types)
    return list(map(trace.wrap, trace.add(op).results))


def _zero_origin(field: int, axis: int) -> Array:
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
    """Runs `codelet` on each tile's shards, as `tile.map` does, and returns the results.

    A codelet without operands needs `results`. Unless ops are being traced for the tiles, it runs
    on numpy at once.
    """
    if tracing_for_tiles():
        settings = {"tiles": tiles, "codelet": codelet, "axes": axes, "inplace": inplace}
        return add_op(tile.MapOp, operands, results, **settings)
    with _verifier_errors(codelet.NAME):
        layouts = tile.operand_layouts([Spec(x.shape, x.dtype) for x in operands], tiles, axes)
        if operands:
            results = [layout.spec for layout in tile.mapped_layouts(codelet, layouts)]
    fields = codelet.signature([x.shape for x in operands]).results
    shapes = (
        r.shape[len(r.shape) - len(f.indices) :] for r, f in zip(results, fields, strict=True)
    )
    blocks = tuple(layout.block for layout in layouts)
    site = Site(tuple(shapes), blocks, _zero_origin)
    try:
        made = codelet.run(site, *operands)
    except IndexError as error:
        raise ExecutionError(f"{codelet.NAME}: {error}") from None
    pairs = zip(made if isinstance(made, tuple) else (made,), results, strict=True)
    return [np.broadcast_to(array, spec.shape) for array, spec in pairs]


def check_arguments(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Raises an error in the name of the primitive unless `function` accepts these arguments."""
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise TileTypeError(f"{name}: {error}") from None


class Primitive:
    """An operation on one tile's shards, which `tile_map` runs on many tiles.

    Pass `lower` and `evaluate` as functions, or override the methods. Without an `evaluate`, numpy
    runs the codelets that `lower` picks.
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
        """Traces the operation, and returns its results. All arrays have a first axis of tiles."""
        assert self._lower is not None
        check_arguments(self.name, self._lower, tiles, operands, **attributes)
        return self._lower(tiles, operands, **attributes)

    def def_impl(self, function: _Function) -> _Function:
        """Makes `function(*shards, **attributes)` the reference that `evaluate` calls."""
        self._evaluate = function
        return function

    def impl(self, *shards: Array, **attributes: Any) -> Any:
        """JAX's name for `evaluate`. A single result is not put in a sequence."""
        made = self.evaluate(*map(np.asarray, shards), **attributes)
        several = cast(Sequence[Any], made) if isinstance(made, list) else ()
        return several[0] if len(several) == 1 else cast(Any, made)

    def evaluate(self, *shards: Array, **attributes: Any) -> Any:
        """Returns one tile's result, or a sequence of results, computed on numpy."""
        if self._evaluate is not None:
            return self._evaluate(*shards, **attributes)
        return [x[0] for x in self.lower((0,), [shard[None] for shard in shards], **attributes)]
