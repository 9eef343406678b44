"""Translates the equations of a jaxpr, each by the rule of its primitive.

    @rule("rev")
    def reverse(t: Translator, x: Tensor, *, dimensions: Sequence[int]) -> Tensor:
        return x.flip(dimensions)

A rule takes each parameter that can change a result. An equation with any other is refused.
"""

# pyright: basic, reportMissingImports=false

import inspect
import os
import sysconfig
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from typing import Any, TypeVar

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal
from xdsl.ir import Block, Operation, Region
from xdsl.rewriter import InsertPoint
from xdsl.utils.exceptions import VerifyException

from ...dialects import ipu
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.module import Node
from ...dialects.types import Spec, tensor_type
from ...errors import UnsupportedError
from ..trace import Trace
from .arrays import spec_of, to_array

_Rule = TypeVar("_Rule", bound=Callable[..., Any])
_Op = TypeVar("_Op", bound=Operation)
RULES: dict[str, Callable[..., Any]] = {}
_NEVER_MATTER = frozenset(
    """
    accuracy indices_are_sorted is_stable out_sharding precision sharding unique_indices unroll
    weak_type
    """.split()  # noqa: SIM905
)
"""The parameters that say where or how XLA would work, or promise something of an operand."""
_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib")),
    *map(os.path.dirname, (jax.__file__, os.path.dirname(__file__))),
)


class RefusedError(UnsupportedError):
    """A rule does not serve these operands or parameters. The translator adds where they are."""


def rule(primitives: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(primitives.split(), function))
        return function

    return register


@cache
def _parameters_of(function: Callable[..., Any]) -> frozenset[str] | None:
    """Returns the parameters that a rule takes, or None if it takes all."""
    formals = inspect.signature(function).parameters.values()
    if any(formal.kind == formal.VAR_KEYWORD for formal in formals):
        return None
    return frozenset(formal.name for formal in formals if formal.kind == formal.KEYWORD_ONLY)


def _is_the_users(file: str) -> bool:
    return not file.startswith((*_LIBRARIES, "<frozen"))


def _line_of(equation: JaxprEqn) -> str:
    traceback = equation.source_info.traceback
    for frame in traceback.frames if traceback else ():
        if _is_the_users(frame.file_name):
            return f"{os.path.basename(frame.file_name)}:{frame.line_num}"
    return ""


class Translator(GraphBuilder):
    """Adds the ops of jaxprs to a trace."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(InsertPoint.at_end(Block()))
        self.trace = trace
        self.equation: Any = None
        """The equation whose rule is running."""
        self._scopes: list[str] = []
        self._is_within_library = False
        self._counts = Counter[str]()

    def insert(self, op: _Op) -> _Op:
        return self.trace.add(op)

    def region(self, arguments: Sequence[Spec], body: Callable[..., Sequence[Tensor]]) -> Region:
        types = [tensor_type(*spec) for spec in arguments]
        with self.trace.body("a loop or a branch", types) as opened:
            self.ops(ipu.YieldOp, *body(*map(self.tensor, opened.block.args)))
        return Region(opened.block)

    @property
    def result(self) -> Spec:
        """The type of the present equation's first result."""
        return spec_of(self.equation.outvars[0].aval)

    def expand(self, function: Callable[..., Any], *operands: Tensor) -> list[Tensor]:
        """Returns the results of a function of JAX's, whose ops count as the present node's."""
        types = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands)
        return self.inline(jax.make_jaxpr(function)(*types), *operands, is_one_node=True)

    def inline(self, closed: Any, *operands: Tensor, is_one_node: bool = False) -> list[Tensor]:
        """Translates a jaxpr, and returns its results."""
        jaxpr, consts = (
            (closed.jaxpr, closed.consts) if isinstance(closed, ClosedJaxpr) else (closed, [])
        )
        values: dict[Any, Tensor] = dict(zip(jaxpr.invars, operands, strict=True))
        for var, value in zip(jaxpr.constvars, consts, strict=True):
            values[var] = self.constant(to_array(value, var.aval).copy())

        def read(atom: Any) -> Tensor:
            is_literal = isinstance(atom, Literal)
            return (
                self.constant(to_array(atom.val, atom.aval).copy()) if is_literal else values[atom]
            )

        around = self.equation, self.trace.node, self._scopes, self._is_within_library
        # JAX traces its own functions once, so their lines are those of the first caller.
        source = (jaxpr.debug_info.func_src_info or "").partition(" at ")[2]
        is_library = around[0] is not None and around[0].primitive.name == "jit"
        self._is_within_library |= is_library and not _is_the_users(source)
        for equation in jaxpr.eqns:
            self.equation = equation
            if not is_one_node:
                self._scopes = [
                    *around[2],
                    *filter(None, str(equation.source_info.name_stack).split("/")),
                ]
                self.trace.node = self._node(around[1])
            try:
                results = self._apply(list(map(read, equation.invars)))
            except (RefusedError, VerifyException) as error:
                raise UnsupportedError(f"{self.trace.node}: {error}") from None
            values.update(zip(equation.outvars, results, strict=True))
        self.equation, self.trace.node, self._scopes, self._is_within_library = around
        return list(map(read, jaxpr.outvars))

    def _node(self, outer: Node | None) -> Node:
        """Returns the node of the present equation, with a name such as "Mlp.Dense_0/add_1"."""
        op, modules = self.equation.primitive.name, [*accumulate(self._scopes, "{}.{}".format)]
        line = "" if self._is_within_library else _line_of(self.equation)
        count = self._counts[stem := "/".join([*modules[-1:], op])]
        self._counts[stem] += 1
        name = f"{stem}_{count}" if count else stem
        return Node(name, op, "/".join([*modules, op]), line or (outer.line if outer else ""))

    def _apply(self, operands: list[Tensor]) -> list[Tensor]:
        equation = self.equation
        if (function := RULES.get(equation.primitive.name)) is None:
            raise RefusedError(
                f"ipuc has no translation of the primitive {equation.primitive.name}"
            )
        try:
            specs = [spec_of(var.aval) for var in equation.outvars]
        except UnsupportedError as error:
            raise RefusedError(str(error)) from None
        if specs and all(0 in spec.shape for spec in specs) and not equation.effects:
            return [self.full(shape, 0, dtype) for shape, dtype in specs]
        given, taken = equation.params, _parameters_of(function)
        if taken is not None:
            for name in given.keys() - taken - _NEVER_MATTER:
                if given[name] is not None:
                    raise RefusedError(f"its parameter {name}={given[name]!r:.60} is not supported")
            given = {name: value for name, value in given.items() if name in taken}
        made = function(self, *operands, **given)
        pairs = zip([made] if isinstance(made, Tensor) else made, specs, strict=True)
        return [x.astype(dtype).broadcast_to(shape) for x, (shape, dtype) in pairs]
