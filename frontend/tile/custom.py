"""Custom vertices: primitives that a user declares with a numpy body and a cycle cost."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from ...codelets.custom import BODIES, Body, Custom, Setting, Shard
from ...dialects.limits import MAX_ELEMENTS
from ...dialects.literals import from_literal
from ...dialects.types import Spec
from ...errors import InvalidInputError, UnsupportedError
from ...target.dtypes import ELEMENTS, Array, on_tiles
from ..trace import current_trace
from ..values import as_array, check_size
from .errors import TileIndexError, TileKeyError, TileTypeError, tile_assert
from .placing import tile_constant_replicated
from .primitive import Primitive, Tiles, check_arguments, run_codelet, tracing_for_tiles

_MAX_CYCLES = 2**40
_MAX_WORKERS = 1024


class _VertexDescription(NamedTuple):
    """A user's unchecked description of a custom vertex, for given types of inputs."""

    outputs: Mapping[str, Any]
    constants: Mapping[str, Any]
    scratch: Sequence[Any]
    cost: Any


_Describe: TypeAlias = Callable[[Sequence[Shard], Mapping[str, Any]], _VertexDescription]


def _as_shard(what: str, descriptor: Any, inputs: Sequence[Shard]) -> Shard:
    """Returns the shard type that `descriptor` gives.

    It is the index of an input, a pair of a shape and a dtype, or an object that has both.
    """
    if isinstance(descriptor, int) and 0 <= descriptor < len(inputs):
        return inputs[descriptor]
    given = cast(Any, descriptor)
    try:
        shape, dtype = (given.shape, given.dtype) if hasattr(given, "shape") else given
        shard: Shard = from_literal({"shape": shape, "dtype": np.dtype(dtype)}, Shard)
    except (TypeError, ValueError):
        raise InvalidInputError(
            f"{what} must be the index of an input, or a shape and a dtype, not {descriptor!r}"
        ) from None
    if min(shard.shape, default=1) < 1 or not on_tiles(shard.dtype):
        raise InvalidInputError(f"{what}: a tile cannot hold {shard.dtype} of shape {shard.shape}")
    check_size(what, shard.shape)
    return shard


class _CustomPrimitive(Primitive):
    """A primitive that runs a user's numpy body, which it registers under its name."""

    def __init__(
        self, name: str, vertex: str, inputs: Sequence[str], describe: _Describe, body: Body | None
    ) -> None:
        super().__init__(name)
        if unknown := set(re.findall(r"{(\w+)}", vertex)) - set(inputs):
            raise InvalidInputError(f"{name}: {vertex!r} names {min(unknown)!r}, which is no input")
        if name in BODIES:
            raise TileKeyError(f"a tile primitive named {name!r} is already declared")
        BODIES[name] = body or Body(self._run_reference)
        self._has_body = body is not None
        self._vertex, self._inputs, self._describe = vertex, list(inputs), describe

    def lower(self, tiles: Tiles, operands: list[Any], /, **attributes: Any) -> Sequence[Any]:
        codelet, constants, inplace = self._instantiate(operands, attributes)
        if not self._has_body:
            self._reference()
        results = [Spec((len(tiles), *s.shape), s.dtype) for s in codelet.outputs + codelet.scratch]
        if tracing_for_tiles():
            placed = [tile_constant_replicated(x, tiles).array for x in constants]
        elif current_trace() is None:
            placed = [np.broadcast_to(x, (len(tiles), *x.shape)) for x in constants]
        else:
            # Tracing for the host needs only result types, and the body might reject dummy data.
            return [np.zeros(*spec) for spec in results[: len(codelet.outputs)]]
        made = run_codelet(codelet, tiles, [*operands, *placed], inplace, results=results)
        return made[: len(codelet.outputs)]

    def _reference(self) -> Callable[..., Any]:
        if self._evaluate is None:
            raise UnsupportedError(
                f"{self._vertex}: ipuc cannot compile or run C++ source; give the vertex a numpy "
                "function, as `body` or through `def_impl`"
            )
        return self._evaluate

    def _run_reference(self, *shards: Array, **keywords: Any) -> Any:
        """Runs the reference in place of a body. It takes the attributes, but no constants."""
        attributes = {key: x for key, x in keywords.items() if not isinstance(x, np.ndarray)}
        return self._reference()(*shards, **attributes)

    def _instantiate(
        self, operands: Sequence[Any], attributes: Mapping[str, Any]
    ) -> tuple[Custom, list[Array], int | None]:
        """Returns the codelet, its constants, and which operand its first output overwrites."""
        name, count = self.name, len(self._inputs)
        tile_assert(len(operands) == count, f"{name} takes {count} operands, not {len(operands)}")
        inputs = [_as_shard(f"{name}: an operand", (x.shape[1:], x.dtype), ()) for x in operands]
        described = self._describe(inputs, attributes)
        outputs = {
            k: _as_shard(f"{name}: output {k!r}", v, inputs) for k, v in described.outputs.items()
        }
        constants = {key: as_array(value) for key, value in described.constants.items()}
        by_name = dict(zip(self._inputs, inputs, strict=True))
        if not outputs:
            raise InvalidInputError(f"{name}: a vertex needs an output")
        if changed := [key for key, shard in outputs.items() if by_name.get(key, shard) != shard]:
            raise InvalidInputError(f"{name}: the InOut {changed[0]!r} must keep its input's type")
        if clash := constants.keys() & attributes.keys():
            raise TileTypeError(f"{name}: {min(clash)!r} is both a constant and an attribute")
        codelet = Custom(
            name,
            re.sub(
                r"{(\w+)}", lambda m: ELEMENTS[by_name[m[1]].dtype].poplar_name or "", self._vertex
            ),
            (*inputs, *(_as_shard(f"{name}: constant {k!r}", x, ()) for k, x in constants.items())),
            tuple(outputs.values()),
            self._cost(described.cost),
            tuple(constants),
            tuple(self._setting(key, value) for key, value in attributes.items()),
            tuple(_as_shard(f"{name}: a temporary", x, inputs) for x in described.scratch),
        )
        first = next(iter(outputs))
        inplace = self._inputs.index(first) if first in by_name else None
        return codelet, list(constants.values()), inplace

    def _cost(self, cost: Any) -> int:
        if not isinstance(cost, int | float | np.integer | np.floating) or not 0 <= cost < np.inf:
            raise InvalidInputError(f"{self.name}: the estimate {cost!r} is no number of cycles")
        if cost > _MAX_CYCLES:
            raise InvalidInputError(f"{self.name}: an estimate is at most {_MAX_CYCLES:,} cycles")
        return int(np.ceil(cast(Any, cost)))

    def _setting(self, key: str, value: Any) -> Setting:
        try:
            return from_literal({"name": key, "value": value}, Setting)
        except (TypeError, ValueError):
            raise TileTypeError(
                f"{self.name}: the attribute {key!r} must be a number, a string or a list of "
                f"numbers, not {value!r}"
            ) from None


def _body(vertex: str, gp_filename: Any, function: Any, batched: bool) -> Body | None:
    if gp_filename is not None and function is None:
        return None
    if not callable(function):
        raise TileTypeError(f"{vertex}: `body` must be a numpy function, not {function!r}")
    return Body(function, batched)


def create_ipu_tile_primitive(
    pname: str,
    vname: str,
    inputs: Sequence[str],
    outputs: Mapping[str, Any],
    constants: Mapping[str, Any] | None = None,
    tmp_space: Any = None,
    gp_filename: Any = None,
    perf_estimate: int | Callable[..., int] = 0,
    *,
    body: Callable[..., Any] | None = None,
    batched: bool = False,
) -> Primitive:
    """Returns a primitive for `tile_map` that runs `body(*shards, **constants, **attributes)`.

    pname: unique in the process; a program finds the body by it.
    vname: the vertex's name, in which `{x}` becomes the type of the input x.
    outputs: each is the index of an input, or a shape and a dtype. An input's name makes an InOut.
    constants: arrays, or functions of the inputs' types, the outputs' types and the attributes.
    tmp_space: memory that the vertex takes while it runs, described as an output is.
    gp_filename: C++ source, which is never read. Without a `body`, the primitive's `def_impl` runs.
    perf_estimate: the cycles on one tile, or a function of the inputs' types that gives them.
    batched: whether the body takes and gives a leading axis of tiles, which is faster.
    """
    function = _body(vname, gp_filename, body, batched)
    if isinstance(inputs, str) or len(set(inputs)) != len(inputs):
        raise InvalidInputError(f"{pname}: the inputs must be a list of distinct names")
    if not (isinstance(cast(object, outputs), Mapping) and outputs):
        raise InvalidInputError(f"{pname}: the outputs must be a dict with at least one entry")
    scratch = [] if tmp_space is None else [tmp_space]

    def types(shards: Sequence[Shard]) -> dict[str, Shard]:
        return {k: _as_shard(f"{pname}: output {k!r}", v, shards) for k, v in outputs.items()}

    # A bad descriptor fails at the declaration, and not at the first use.
    stand_ins = [Shard((), np.dtype(np.float32))] * len(inputs)
    types(stand_ins)
    for descriptor in scratch:
        _as_shard(f"{pname}: tmp_space", descriptor, stand_ins)

    def describe(shards: Sequence[Shard], attributes: Mapping[str, Any]) -> _VertexDescription:
        output_types = types(shards)
        values = {
            key: value(shards, list(output_types.values()), attributes)
            if callable(value)
            else value
            for key, value in (constants or {}).items()
        }
        cost = perf_estimate(*shards) if callable(perf_estimate) else perf_estimate
        return _VertexDescription(output_types, values, scratch, cost)

    return _CustomPrimitive(pname, vname, inputs, describe, function)


def _check_inouts(name: str, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Checks that the InOut arguments come first, in one order, among inputs and outputs."""
    inouts = [key for key in inputs if key in outputs]
    if inouts != list(inputs[: len(inouts)]):
        raise InvalidInputError(f"{name}: the InOut arguments {inouts} must come first")
    if inouts != list(outputs[: len(inouts)]):
        raise TileIndexError(f"{name}: the outputs must begin with the InOut arguments {inouts}")


def declare_ipu_tile_primitive(
    vname: str,
    gp_filename: Any = None,
    *,
    body: Callable[..., Any] | None = None,
    batched: bool = False,
) -> Callable[[Callable[..., Any]], Primitive]:
    """Returns a decorator that declares a primitive whose outputs depend on its inputs' types.

    The arguments are those of `create_ipu_tile_primitive`. The decorated function, whose name must
    end in `_p`, takes the type of each input's shard, and any attributes that it needs as
    keyword-only arguments. It returns (outputs, constants, temporaries, cycles).
    """
    function = _body(vname, gp_filename, body, batched)

    def declare(declaration: Callable[..., Any]) -> Primitive:
        name = declaration.__name__.removesuffix("_p")
        if name == declaration.__name__:
            raise InvalidInputError(f"the name of the primitive {name!r} must end in _p")
        parameters = inspect.signature(declaration).parameters.values()
        inputs = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
        keywords = {p.name for p in parameters if p.kind == p.KEYWORD_ONLY}
        takes_all = any(p.kind == p.VAR_KEYWORD for p in parameters)

        def describe(shards: Sequence[Shard], attributes: Mapping[str, Any]) -> _VertexDescription:
            wanted = {k: v for k, v in attributes.items() if takes_all or k in keywords}
            check_arguments(name, declaration, *shards, **wanted)
            returned = declaration(*shards, **wanted)
            try:
                *tables, cost = returned
                outputs, constants, temporaries = (dict[str, Any](t or {}) for t in tables)
            except (TypeError, ValueError):
                raise InvalidInputError(
                    f"{name}_p must return dicts of outputs, constants and temporaries, and cycles"
                ) from None
            _check_inouts(name, inputs, list(outputs))
            return _VertexDescription(outputs, constants, list(temporaries.values()), cost)

        return _CustomPrimitive(name, vname, inputs, describe, function)

    return declare


def make_ipu_vector1d_worker_offsets(
    size: int, vector_size: int = 2, num_workers: int = 6, wdtype: Any = np.uint16
) -> Array:
    """Returns where each worker's share of `size` elements starts, in vectors, and then the end."""
    tile_assert(
        size >= 0 and vector_size > 0 and num_workers > 0 and size % vector_size == 0,
        f"{size} elements are no whole vectors of {vector_size} for {num_workers} workers",
    )
    tile_assert(
        size <= MAX_ELEMENTS and num_workers <= _MAX_WORKERS,
        f"the limits are {MAX_ELEMENTS:,} elements and {_MAX_WORKERS:,} workers",
    )
    vectors = size // vector_size
    starts = np.arange(num_workers + 1) * math.ceil(vectors / num_workers)
    return as_array(np.minimum(starts, vectors), np.dtype(wdtype))
