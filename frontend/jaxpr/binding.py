"""The primitive of JAX's that stands for a call of any function that traces for ipuc."""

# pyright: basic, reportMissingImports=false

import contextvars
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray, Tracer
from jax.extend.core import Primitive
from jax.interpreters import mlir

from ...dialects.ipu import Tensor
from ...dialects.types import tensor_type
from ...target.dtypes import Array
from ..staging import STAGERS
from ..tile.array import TileShardedArray, rebuild
from ..trace import Trace, current_trace
from ..trees import flatten
from ..values import as_array, as_tracer
from .arrays import spec_of
from .translator import Translator, rule

_is_staging = contextvars.ContextVar("staging", default=False)
"""Whether `ipuc.jax.jit` is making a jaxpr, to which even a call without tracers then belongs."""


@contextmanager
def staging() -> Generator[None]:
    token = _is_staging.set(True)
    try:
        yield
    finally:
        _is_staging.reset(token)


class _Call:
    """A call whose arguments have holes where JAX's tracers were."""

    def __init__(self, function: Callable[..., Any], arguments: Any) -> None:
        leaves, self._arguments = flatten(arguments)
        self._function = function
        self._fixed = {n: x for n, x in enumerate(leaves) if not isinstance(x, Tracer)}
        self._count = len(leaves)

    def __repr__(self) -> str:
        return self._function.__name__

    def __call__(self, operands: Sequence[Any]) -> Any:
        given = iter(operands)
        leaves = (self._fixed[n] if n in self._fixed else next(given) for n in range(self._count))
        args, kwargs = self._arguments.fill(leaves)
        return self._function(*args, **kwargs)

    def types(self, trace: Trace, operands: Sequence[Any]) -> tuple[Any, tuple[Any, ...]]:
        """Returns the structure and the types of the results, from a trace that is thrown away."""
        types = [tensor_type(*spec_of(jax.typeof(x))) for x in operands]
        with jax.ensure_compile_time_eval(), trace.body(repr(self), types) as body:
            leaves, tree = flatten(self(list(map(trace.wrap, body.block.args))))
            return tree, tuple(ShapedArray(*as_tracer(x).spec) for x in leaves)

    def on_numpy(self, *operands: Any) -> list[Array]:
        returned = contextvars.Context().run(self, list(map(np.asarray, operands)))
        return list(map(as_array, flatten(returned)[0]))


def _on_the_cpu(*operands: Any, call: _Call, avals: Sequence[Any]) -> Any:
    types = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals]
    return jax.pure_callback(call.on_numpy, types, *operands)


call_p = Primitive("ipuc_call")
call_p.multiple_results = True
call_p.def_abstract_eval(lambda *_, call, avals: avals)
call_p.def_impl(lambda *operands, call, avals: [*map(jax.numpy.asarray, call.on_numpy(*operands))])
mlir.register_lowering(call_p, mlir.lower_fun(_on_the_cpu, multiple_results=True))


@rule(call_p.name)
def trace_call(t: Translator, *operands: Tensor, call: _Call, avals: Any) -> list[Tensor]:
    returned = call([t.trace.wrap(x.value) for x in operands])
    return [t.tensor(as_tracer(x).value) for x in flatten(returned)[0]]


class _Jax:
    def is_tracer(self, value: Any) -> bool:
        return isinstance(value, Tracer)

    def claims(self, arguments: Any) -> bool:
        return _is_staging.get() or any(map(self.is_tracer, flatten(arguments)[0]))

    def bind(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        call, around = _Call(function, (args, kwargs)), current_trace()
        operands = list(filter(self.is_tracer, flatten((args, kwargs))[0]))
        scratch = Trace(around.backend, around.target) if around else Trace("cpu")
        tree, avals = contextvars.Context().run(call.types, scratch, operands)
        return tree.fill(call_p.bind(*operands, call=call, avals=avals))

    def fori_loop(self, lower: Any, upper: Any, body: Callable[[Any, Any], Any], init: Any) -> Any:
        return jax.lax.fori_loop(lower, upper, body, init)


STAGERS.append(JAX := _Jax())
jax.tree_util.register_pytree_node(TileShardedArray, lambda x: ((x.array,), x.tiles), rebuild)
