"""`ipuc.jax.jit`: `ipuc.jit` for a function that JAX traces."""

# pyright: basic, reportMissingImports=false

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from ...driver.options.declarations import Options
from ...errors import InvalidInputError
from ...target import Target
from ..jit import BACKENDS, Jitted, positions
from ..tile.array import TileShardedArray, rebuild
from ..tile.device import Device, device_of
from ..trace import active_trace
from ..trees import Tree, register_container
from . import control, elementwise, indexing, movement, products, randomness, reductions  # noqa: F401
from .arrays import to_array, to_jax
from .binding import JAX, staging
from .recognition import recognise
from .translator import Translator

_SETTINGS = itemgetter(*jax.config.values)
"""Picks the settings that JAX has by now. A module that a trace imports may define more."""


class _Arguments(NamedTuple):
    """All of a call's arguments but their shapes and their data."""

    structure: Any
    types: tuple[tuple[Any, bool], ...]
    """The type of each leaf, and whether that is weak."""
    static: tuple[tuple[str, Hashable, str], ...]
    donated: tuple[int, ...]
    """The positions of the leaves that are donated."""
    settings: tuple[Any, ...]
    """JAX's own, of which some change what a function computes."""


class _Results(NamedTuple):
    leaves: list[Any]
    structure: Any
    avals: tuple[Any, ...]


def _from_program(described: Any, arrays: Sequence[Any]) -> Any:
    structure, avals = described
    return structure.unflatten(list(map(to_jax, arrays, avals)))


register_container(_Results, lambda x: (x.leaves, (x.structure, x.avals)), _from_program)


class _Shards(np.ndarray):
    """The data of a sharded result, which knows its device as TessellateIPU's arrays do."""

    placed_on: Device

    def device(self) -> Device:  # type: ignore[override]
        return self.placed_on

    def block_until_ready(self) -> "_Shards":
        return self

    def __array_finalize__(self, source: Any) -> None:
        self.placed_on = getattr(source, "placed_on", None) or devices()[0]


def _is_sharded(value: Any) -> bool:
    return isinstance(value, TileShardedArray)


def _on(device: Device, result: Any) -> Any:
    if not _is_sharded(result):
        return result
    (shards := np.asarray(result.array).view(_Shards)).placed_on = device
    return rebuild(result.tiles, [shards])


class JaxJitted(Jitted):
    """A function wrapped by `ipuc.jax.jit`. Its arguments and results are pytrees."""

    def __init__(
        self,
        function: Callable[..., Any],
        backend: str,
        static: tuple[Sequence[int], Sequence[str]],
        donated: tuple[Sequence[int], Sequence[str]],
        checked: bool,
        options: Options,
    ) -> None:
        """`static` and `donated` have the positions and the names of such arguments."""
        super().__init__(function, backend, static[0], checked, options)
        self._static_names, self._donated = static[1], donated
        self._on_cpu = jax.jit(function, static_argnums=static[0], static_argnames=static[1])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if JAX.claims(leaves := jax.tree.leaves((args, kwargs))):
            return self._function(*args, **kwargs)
        if any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in leaves):
            raise InvalidInputError(f"{self.name}: a ShapeDtypeStruct has no data to run on")
        results = (self._on_cpu if self.backend == "cpu" else self._run)(*args, **kwargs)
        device = device_of(self.backend, self.options.target or Target())
        return jax.tree.map(partial(_on, device), results, is_leaf=_is_sharded)

    def _split_arguments(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Any], Tree, dict[int, Any]]:
        static = self._static_arguments(args)
        fixed = tuple((key, x, repr(x)) for key, x in kwargs.items() if key in self._static_names)
        dynamic = [None if n in static else x for n, x in enumerate(args)]
        named = {key: x for key, x in kwargs.items() if key not in self._static_names}
        found, structure = jax.tree.flatten_with_path((dynamic, named))
        try:
            avals = [jax.typeof(leaf) for _, leaf in found]
        except TypeError as error:
            raise InvalidInputError(f"{self.name}: {error}. Make such an argument static") from None
        given = {*(n % max(len(args), 1) for n in self._donated[0]), *self._donated[1]}
        keys = (getattr(path[1], "idx", getattr(path[1], "key", None)) for path, _ in found)
        donated = tuple(n for n, key in enumerate(keys) if key in given)
        types = tuple((aval.dtype, aval.weak_type) for aval in avals)
        arrays = [to_array(leaf, aval) for (_, leaf), aval in zip(found, avals, strict=True)]
        described = _Arguments(structure, types, fixed, donated, _SETTINGS(jax.config.values))
        return arrays, Tree(description=described), static

    def _call(self, tree: Tree, static: Mapping[int, Any], leaves: Sequence[Any]) -> Any:
        described: Any = tree.description

        def flat(*tracers: Any) -> Any:
            args, kwargs = described.structure.unflatten(tracers)
            kwargs |= {key: value for key, value, _ in described.static}
            return self._function(*(static.get(n, x) for n, x in enumerate(args)), **kwargs)

        pairs = zip(leaves, described.types, strict=True)
        types = [jax.ShapeDtypeStruct(x.shape, dtype, weak_type=weak) for x, (dtype, weak) in pairs]
        with staging():
            jaxpr, returned = jax.make_jaxpr(flat, return_shape=True)(*types)
        translator = Translator(trace := active_trace())
        results = translator.inline(jaxpr, *(translator.tensor(x.value) for x in leaves))
        tracers = [trace.wrap(result.value) for result in results]
        return _Results(tracers, jax.tree.structure(returned), tuple(jaxpr.out_avals))

    def finish(self, block: Any, tree: Tree) -> dict[int, int]:
        """As XLA does, it pairs each donated argument with the first free result of its type."""
        recognise(block)
        described: Any = tree.description
        free, pairs = dict(enumerate(block.last_op.operand_types)), dict[int, int]()
        for number in described.donated:
            if alike := [n for n, type_ in free.items() if type_ == block.args[number].type]:
                del free[pairs.setdefault(number, alike[0])]
        return pairs


def _both_ways(function: Any, what: str, numbers: Any, names: Any) -> tuple[list[int], list[str]]:
    """Returns the positions and the names of arguments that are given by either."""
    numbers, names = (
        positions(what, numbers),
        [names] if isinstance(names, str) else list(names or ()),
    )
    formals = inspect.signature(function).parameters.values() if numbers or names else ()
    known = {n: x.name for n, x in enumerate(formals) if x.kind == x.POSITIONAL_OR_KEYWORD}
    chosen = {n: name for n, name in known.items() if n in numbers or name in names}
    return sorted({*numbers, *chosen}), sorted({*names, *chosen.values()})


def devices(backend: str = "ipu") -> list[Device]:
    """Returns the one device of a backend: "ipu", which is a model of the mk2, or "cpu"."""
    if backend not in BACKENDS:
        raise InvalidInputError(f"the backend must be 'ipu' or 'cpu', not {backend!r}")
    return [device_of(backend, Target())]


def jit(
    function: Callable[..., Any] | None = None,
    backend: str | None = "ipu",
    device: Any = None,
    static_argnums: int | Sequence[int] | None = (),
    checked: bool = False,
    *,
    static_argnames: str | Sequence[str] | None = (),
    donate_argnums: int | Sequence[int] | None = (),
    donate_argnames: str | Sequence[str] | None = (),
    **options: Any,
) -> Any:
    """Compiles a function of JAX's for the IPU, once for each set of shapes and types.

    backend, device: "cpu", or its device, leaves the function to XLA.
    donate_argnums, donate_argnames: arguments that stay on the chip if a result has their type.
    checked: whether calls use the checked run.

    The other options are those of `ipuc.compile`, but for `micro_batches`.
    """
    (chosen,) = devices(getattr(device, "platform", backend or "ipu"))
    settings = Options.of(options)

    def decorate(function: Callable[..., Any]) -> JaxJitted:
        if not callable(function):
            raise InvalidInputError(f"jit takes a function, not {function!r}")
        static = _both_ways(function, "static_argnums", static_argnums, static_argnames)
        donated = _both_ways(function, "donate_argnums", donate_argnums, donate_argnames)
        return JaxJitted(function, chosen.platform, static, donated, checked, settings)

    return decorate if function is None else decorate(function)
