"""`ipuc.jit`: traces a function once for each kind of arguments, compiles it and runs it."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from types import MethodType
from typing import Any, NamedTuple, overload

import numpy as np
from xdsl.ir import Block
from xdsl.rewriter import Rewriter

from ..dialects import host, onnx, tile
from ..dialects.types import Spec, spec_of, tensor_type
from ..driver.executable.executable import Executable
from ..driver.files.ir_text import format_module
from ..driver.options.declarations import Options
from ..errors import InvalidInputError
from ..runtime.mpi import job_for
from ..target.dtypes import FLOAT32, Array
from ..utils.device_scope import current_device
from ..utils.memo import RecentCache
from .outline import outline
from .python_numbers import finish_numbers
from .scopes import outside_compilation_scope_if_needed
from .staging import stager_for
from .trace import Trace, current_trace
from .traced_program import TracedProgram
from .trees import Tree, flatten
from .values import Number, as_array, as_tracer, exact_array, is_number, read_integers

BACKENDS = ("ipu", "cpu")
CACHED_TRACES = 64
"""How many traces, each with its program, a jitted function keeps."""
_MAX_STATIC = 1024


class _Signature(NamedTuple):
    """The key of the cache of traces: everything about the arguments that a trace can depend on."""

    tree: Tree
    specs: tuple[Spec, ...]
    weak: tuple[bool, ...]
    static: Hashable
    device: int | None


def _narrow_arguments(block: Block) -> None:
    """Makes each float64 argument of a tile program float32, if it is only ever cast to that.

    The call then converts it, and the program needs no work on the host.
    """
    if not any(isinstance(op, tile.TileOp) for op in block.walk()):
        return
    for argument in block.args:
        (shape, dtype), users = spec_of(argument), [use.operation for use in argument.uses]
        narrow = tensor_type(shape, FLOAT32)
        casts = [op for op in users if isinstance(op, onnx.CastOp) and op.output.type == narrow]
        if dtype == np.float64 and users and casts == users:
            Rewriter.replace_value_with_new_type(argument, narrow)


class _TracedFunction:
    """The trace of a function for one signature, and the program that is compiled from it."""

    def __init__(
        self, call: Callable[[Sequence[Any]], Any], signature: _Signature, jitted: "Jitted"
    ) -> None:
        self._name, self._backend = jitted.name, jitted.backend
        trace = Trace(jitted.backend, jitted.options.target)
        types = [tensor_type(*spec) for spec in signature.specs]
        with trace.body(f"the trace of {jitted.name}", types) as body:
            pairs = zip(map(trace.wrap, body.block.args), signature.weak, strict=True)
            arguments = [Number(x, body) if is_weak else x for x, is_weak in pairs]
            leaves, self._results = flatten(call(arguments))
            # A program needs an output, even if it only prints.
            results = [as_tracer(leaf).value for leaf in leaves or [np.True_]]
            body.block.add_op(host.YieldOp.make(results))
            finish_numbers(body.block, [x for x in arguments if isinstance(x, Number)])
        if jitted.backend == "ipu":
            for scope in trace.host_scopes:
                outline(scope)
            _narrow_arguments(body.block)
        resident = jitted.finish(body.block, signature.tree)
        self._program = TracedProgram(body.block, jitted.options, resident)

    @property
    def executable(self) -> Executable:
        if self._backend != "ipu":
            raise InvalidInputError(
                'backend="cpu" compiles nothing: it has no executable or report, and only onnx IR'
            )
        return self._program.executable

    def ir(self, phase: str | None) -> str:
        if self._backend == "cpu" and phase in (None, "onnx"):
            return format_module(self._program.module())
        return self.executable.ir() if phase is None else self.executable.ir(phase)

    def runner(self, checked: bool) -> Callable[[Sequence[Array]], Any]:
        """Returns the function from the arguments' arrays to the results, compiled if need be."""
        program, fill = self._program, self._results.fill
        if self._backend == "cpu":
            return lambda arrays: fill(map(np.array, program.on_host(self._conform(arrays))))
        _ = program.executable  # an error in compiling comes now, and not from the call
        return lambda arrays: fill(program.on_tiles(self._conform(arrays), checked))

    def _conform(self, arrays: Sequence[Array]) -> list[Array]:
        """Returns the arguments in the types in which the function uses them."""
        conformed, program = list[Array](), self._program
        for name, array, argument in zip(program.inputs, arrays, program.block.args, strict=True):
            try:
                conformed.append(as_array(array, spec_of(argument).dtype))
            except InvalidInputError as error:
                raise InvalidInputError(f"{name} of {self._name}: {error}") from None
        return conformed


class Jitted:
    """A function wrapped by `ipuc.jit`. Calling it runs the program for its arguments' types."""

    def __init__(
        self,
        function: Callable[..., Any],
        backend: str,
        static_argnums: Sequence[int],
        checked: bool,
        options: Options,
    ) -> None:
        if options.micro_batches is not None:
            raise InvalidInputError(
                "jit takes no micro_batches, as a call is one batch: loop in the function instead"
            )
        functools.update_wrapper(self, function, updated=())
        self.name: str = getattr(function, "__name__", "a function")
        self.backend = backend
        self.options = options
        self._function = function
        self._static_argnums = static_argnums
        self._checked = checked
        self._cache = RecentCache[_TracedFunction](CACHED_TRACES)
        self._last: _TracedFunction | None = None

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if stager := stager_for(args, kwargs):
            return stager.bind(self, args, kwargs)
        if current_trace() is not None:
            return self._inline(args, kwargs)
        return self._run(*args, **kwargs)

    def _run(self, /, *args: Any, **kwargs: Any) -> Any:
        job = job_for(self.options.replicas)
        with job.turn:
            with job.together("compiling a function"):
                traced, arrays = self._specialise(args, kwargs)
                self._last = traced
                run = traced.runner(self._checked)
            return run(arrays)

    def compile(self, *args: Any, **kwargs: Any) -> Executable:
        """Returns the program for these arguments or, without any, for those of the last call.

        Its inputs are arg0, arg1, … and its outputs result0, result1, …, one for each tensor.
        """
        return self._traced_for(args, kwargs).executable

    def ir(self, *args: Any, phase: str | None = None, **kwargs: Any) -> str:
        """Returns the IR of `compile`'s program at the end of `phase`, by default the last."""
        return self._traced_for(args, kwargs).ir(phase)

    def report(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Returns the report of the program that `compile` gives for these arguments."""
        return self.compile(*args, **kwargs).report()

    def finish(self, block: Block, tree: Tree) -> Mapping[int, int]:
        """Sees a whole trace, and returns the result that replaces each argument on the chip."""
        return {}

    def _static_arguments(self, args: Sequence[Any]) -> dict[int, Any]:
        return {i % len(args): args[i] for i in self._static_argnums if -len(args) <= i < len(args)}

    def _traced_for(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _TracedFunction:
        if not args and not kwargs and self._last is not None:
            return self._last
        return self._specialise(args, kwargs)[0]

    def _split_arguments(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Any], Tree, dict[int, Any]]:
        """Returns the tensor arguments, the tree of their containers, and the static arguments."""
        static = self._static_arguments(args)
        dynamic = [None if index in static else value for index, value in enumerate(args)]
        return *flatten((dynamic, dict(kwargs))), static

    def _call(self, tree: Tree, static: Mapping[int, Any], leaves: Sequence[Any]) -> Any:
        args, kwargs = tree.fill(leaves)
        return self._function(*(static.get(i, value) for i, value in enumerate(args)), **kwargs)

    def _inline(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Traces the function into the trace that is already open."""
        leaves, tree, static = self._split_arguments(args, kwargs)
        on_host = self.backend == "cpu"
        with outside_compilation_scope_if_needed(self.name) if on_host else nullcontext():
            return self._call(tree, static, list(map(as_tracer, leaves)))

    def _specialise(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[_TracedFunction, list[Array]]:
        """Returns the trace for these arguments, made on first use, and the arguments' arrays."""
        leaves, tree, static = self._split_arguments(args, kwargs)
        arrays = [exact_array(x) if is_number(x) else as_array(x) for x in leaves]
        axes = int(self.options.replicas > 1)  # the function sees one replica's slice
        if axes and (self.backend == "cpu" or any(array.ndim == 0 for array in arrays)):
            raise InvalidInputError(
                f"{self.name}: replicas need the ipu backend, and a first axis on every argument"
            )
        signature = _Signature(
            tree,
            tuple(Spec(array.shape[axes:], array.dtype) for array in arrays),
            tuple(map(is_number, leaves)),
            # 1, 1.0 and True are equal, but trace differently.
            tuple((index, value, repr(value)) for index, value in static.items()),
            current_device.get(),
        )
        try:
            hash(signature)
        except TypeError as error:
            raise InvalidInputError(f"a static argument must be hashable: {error}") from None
        call = functools.partial(self._call, tree, static)
        return self._cache.get(signature, lambda: _TracedFunction(call, signature, self)), arrays


def positions(what: str, given: Any) -> tuple[int, ...]:
    """Returns an option such as `static_argnums` as a tuple of integers."""
    try:
        items = () if given is None else given if np.iterable(given) else [given]
        return read_integers(what, items, _MAX_STATIC)
    except TypeError:
        raise InvalidInputError(f"{what} must be integers, not {given!r}") from None


@overload
def jit(function: Callable[..., Any], backend: str = "ipu", **options: Any) -> Jitted: ...
@overload
def jit(*, backend: str = "ipu", **options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(
    function: Callable[..., Any] | None = None,
    backend: str = "ipu",
    *,
    static_argnums: int | Sequence[int] = (),
    donate_argnums: int | Sequence[int] = (),
    checked: bool = False,
    **options: Any,
) -> Jitted | Callable[[Callable[..., Any]], Jitted]:
    """Compiles a function over arrays, once for each set of shapes and types that it is given.

    backend: "ipu" compiles for the tiles; "cpu" evaluates the same ops on the host.
    static_argnums: the positions of arguments that stay Python values. Each new value compiles.
    donate_argnums: JAX's leave to overwrite arguments. The tiles' copies may always be overwritten,
        and the caller's never are, so it changes nothing.
    checked: whether calls use the checked run.

    The other options are those of `ipuc.compile`, but for `micro_batches`.
    """
    if backend not in BACKENDS:
        raise InvalidInputError(f"the backend must be 'ipu' or 'cpu', not {backend!r}")
    static = positions("static_argnums", static_argnums)
    settings = Options.of(options)

    def decorate(function: Callable[..., Any]) -> Jitted:
        if not callable(function):
            raise InvalidInputError(f"jit takes a function, not {function!r}")
        return Jitted(function, backend, static, checked, settings)

    return decorate if function is None else decorate(function)
