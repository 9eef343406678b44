"""Translates the calls of a functional graph to ops of the `onnx` dialect, one by one.

A call takes the first way that works: its entry in the table, its value if that is constant,
PyTorch's decomposition of it, or else PyTorch itself, on the host.
"""

# pyright: basic, reportMissingImports=false

from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from xdsl.dialects.builtin import UnknownLoc
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from ..dialects import ipu, onnx
from ..dialects.attributes import Int
from ..dialects.dense import Dense
from ..dialects.module import DEVICE, Node
from ..dialects.onnx.types import contradicts
from ..dialects.origins import SEGMENT
from ..dialects.types import is_static
from ..errors import UnsupportedError
from ..evaluator import pytorch
from ..evaluator.functions import PYTORCH, PYTORCH_BY_CHOICE
from ..onnx_io.builder import OpenTypeError, Value
from ..onnx_io.inference import Inference
from ..target.dtypes import on_tiles
from ..utils.xdsl_internals import set_type
from . import translations  # noqa: F401 (which fill the table)
from .capture.weights import blob_of
from .decompositions import Decompositions, Spelling
from .graph import Call, Marker, Number, Var, leaves, map_leaves, vars_in
from .host_calls import call_custom, call_python, call_pytorch
from .internals import Op, is_composite
from .loops import add_loop
from .table import TRANSLATIONS, HostOnlyError, NoTranslationError, Site, parameters_for, type_of

_Results: TypeAlias = Sequence[Value | None]


def name_calls(calls: Iterable[Call]) -> dict[Call, str]:
    """Returns a name for each call: its module's path and its op, as "encoder.fc/linear_1"."""
    names, counts = dict[Call, str](), Counter[str]()
    for call in calls:
        stem = "/".join([*call.origin.modules[-1:], call.kind.rpartition(".")[2].strip("_")])
        names[call] = f"{stem}_{counts[stem]}" if counts[stem] else stem
        counts[stem] += 1
    return names


@dataclass
class _Scope:
    """The values of one graph that is being translated."""

    values: dict[Var, SSAValue]
    active: set[Var] = field(default_factory=set)
    """The tensors to which a gradient may flow."""
    read: Collection[Var] = ()
    within: tuple[Op | Marker, ...] = ()
    """The ops whose spelling the graph is part of."""
    late: set[Var] = field(default_factory=set)
    """The tensors that exist only in the backward pass."""
    owed: set[Var] = field(default_factory=set)
    """The tensors on the host whose gradient stops, which shows where they return to the tiles."""


class Translator:
    """Adds the ops for captured calls to the end of a block."""

    def __init__(self, block: Block, draws_in_pytorch: bool = False) -> None:
        """With `draws_in_pytorch`, random ops run on the host, from PyTorch's own generator."""
        self._site = Site(block, UnknownLoc(), Inference())
        self._draws_in_pytorch = draws_in_pytorch
        self._decompositions = Decompositions()
        self._rules: dict[object, int] = {}
        self.on_result: Callable[[Site, Var, SSAValue], SSAValue] = lambda b, var, value: value
        """Sees each tensor as it is made, and returns what its readers get."""

    def add(
        self,
        calls: Sequence[Call],
        names: Mapping[Call, str],
        values: dict[Var, SSAValue],
        results: Iterable[Var],
        roots: Iterable[Var] = (),
    ) -> None:
        """Translates `calls`, and adds their tensors to `values`. Gradients are for `roots`."""
        read = {*results, *(var for call in calls for var in call.operands)}
        scope = _Scope(values, set(roots), read)
        for call in calls:
            modules, line, segment, device = call.origin
            node = Node(names[call], call.kind, "/".join([*modules, call.kind]), line)
            marks = (SEGMENT, segment), (DEVICE, device)
            attributes: dict[str, Attribute] = {key: Int(n) for key, n in marks if n is not None}
            b = replace(self._site, location=node.location(), attributes=attributes)
            try:
                self._add_call(b, call, scope)
            except UnsupportedError as error:
                raise UnsupportedError(f"{node}: {error}") from None
            for var in filter(values.__contains__, vars_in(call.results)):
                values[var] = self.on_result(b, var, values[var])

    def _add_call(self, around: Site, call: Call, scope: _Scope) -> None:
        is_active = not scope.active.isdisjoint(call.read)
        if is_late := call.op is Marker.COTANGENTS or not scope.late.isdisjoint(_data_of(call)):
            if not all(map(_is_held, (*call.operands, *vars_in(call.results)))):
                raise UnsupportedError("a backward can use only tensors that the tiles hold")
            scope.late.update(vars_in(call.results))
        is_active &= call.op is Marker.COTANGENTS or not is_late
        is_stopped = call.op is Marker.STOP if is_active else not scope.owed.isdisjoint(call.read)
        wanted = [var in scope.read for var in call.results]
        b = replace(around, call=call, wanted=wanted, is_differentiated=is_active)
        if isinstance(call.op, Marker):
            made = self._marked(b, call.op, _arguments(b, call, scope))
        elif call.is_random and self._draws_in_pytorch:
            made = self._on_host(b, call, scope, PYTORCH_BY_CHOICE)
        elif (made := self._on_tiles(b, call, scope)) is None:
            if scope.within:  # The op that this is a part of goes to the host instead.
                raise NoTranslationError
            made = self._on_host(b, call, scope, PYTORCH)
            if is_active:
                made = self._with_own_derivative(b, call, scope, made) or self._without_derivative(
                    b, call, scope, made
                )
        for var, value in zip(call.results, made, strict=False):
            if var is not None and value is not None:
                if is_stopped and var.is_inexact and _is_held(var):
                    value = replace(b, is_differentiated=True).detach(value)
                elif var.is_inexact and (is_stopped or is_active):
                    (scope.owed if is_stopped else scope.active).add(var)
                scope.values[var] = value.ssa

    def _on_tiles(self, b: Site, call: Call, scope: _Scope) -> _Results | None:
        """Returns the results of `call` from the first way that works, or None."""
        results = list(vars_in(call.results))
        if not results or any(var.dtype.is_complex for var in (*call.operands, *results)):
            return None
        for way in self._empty, self._from_table, self._as_constants, self._decomposed:
            try:
                with _attempt(b, OpenTypeError, VerifyException):
                    made = leaves([way(b, call, scope)])
                    each = zip(call.results, b.wanted, made, strict=False)
                    return [
                        _conform(x, var) if var and is_read else None for var, is_read, x in each
                    ]
            except HostOnlyError:
                break
        return None

    def _empty(self, b: Site, call: Call, scope: _Scope) -> Any:
        wanted = [var for var, is_read in zip(call.results, b.wanted, strict=True) if is_read]
        if not all(var and var.is_static and 0 in var.shape for var in wanted):
            raise NoTranslationError
        return [var and b.full(0, *b.spec(n)) for n, var in enumerate(call.results)]

    def _from_table(self, b: Site, call: Call, scope: _Scope) -> Any:
        translation = TRANSLATIONS.get(str(call.op))
        if translation is None or not (translation.is_dynamic or _is_static(call)):
            raise NoTranslationError
        arguments = _arguments(b, call, scope)
        parameters = parameters_for(call.op, translation).items()
        return translation.function(b, **{own: arguments[name] for name, own in parameters})

    def _as_constants(self, b: Site, call: Call, scope: _Scope) -> Any:
        op: Any = call.op
        if call.operands or call.is_random:
            raise NoTranslationError
        return [b.constant(Dense(blob_of(x))) for x in leaves([op(**call.arguments)])]

    def _decomposed(self, b: Site, call: Call, scope: _Scope) -> Any:
        if scope.within.count(call.op) > bool(scope.late) or not _is_static(call):
            raise NoTranslationError
        spelling = self._decompositions.of(call)
        operands = [scope.values[var] for var in call.operands]
        pairs = zip(call.operands, spelling.graph.inputs, strict=True)
        active = {own for var, own in pairs if var in scope.active}
        made = self._inline(b, spelling, operands, _Scope({}, active, (), (*scope.within, call.op)))
        results = [made.get(n) for n in range(len(call.results))]
        # A decomposition has its op's values, but need not have its slope at a kink.
        is_plain = not b.is_differentiated or call.is_view or call.is_random or scope.within
        return (
            results
            if is_plain
            else self._with_own_derivative(b, call, scope, results, (call.op,)) or results
        )

    def _with_own_derivative(
        self,
        b: Site,
        call: Call,
        scope: _Scope,
        results: _Results,
        within: tuple[Op | Marker, ...] = (),
    ) -> _Results | None:
        """Returns `results` with the gradients of PyTorch's formula, if the tiles can follow that.

        Unless the formula is `within` an op, what it computes before a gradient arrives may be left
        to the host.
        """
        operands = [scope.values[var] for var in call.operands]
        active = tuple(n for n, var in enumerate(call.operands) if var in scope.active)
        if call.is_random or not _is_static(call) or is_composite(call.op):
            return None
        with _attempt(b, UnsupportedError):
            spelling = self._decompositions.derivative_of(call, active, tuple(b.wanted))
            graph, inner = spelling.graph, _Scope({}, within=within)
            inner.late = set(cotangents := graph.inputs[len(operands) :])
            # The formula may read the op's results.
            forward = next(x for x in graph.calls if x.op is call.op)
            inner.values = {
                x: y.ssa for x, y in zip(forward.results, results, strict=True) if x and y
            }
            if not all(map(_is_held, (*cotangents, *graph.outputs))):
                return None
            op = self._cotangents(b, [operands[n] for n in spelling.positions], cotangents)
            gradients = self._inline(b, spelling, [*operands, *op.results], inner).values()
            b.insert(ipu.GradientRuleOp.of(*(g.ssa for g in gradients), rule=op.rule))
            stand_ins = dict(zip(spelling.differentiable, b.wrap(op.results), strict=True))
            return [y and _through(b, y, stand_ins.get(n)) for n, y in enumerate(results)]
        return None

    def _without_derivative(
        self, b: Site, call: Call, scope: _Scope, results: _Results
    ) -> _Results:
        """Returns `results`, for which a gradient is then an error that names the node."""
        sources = [scope.values[x] for x in call.operands if x in scope.active and _is_held(x)]

        def guarded(var: Var | None, y: Value | None) -> Value | None:
            if not (var and y and sources and b.has_gradient(y)):
                return y
            return _through(b, y, Value(b, self._cotangents(b, sources, [var]).results[0]))

        return list(map(guarded, call.results, results))

    def _cotangents(
        self, b: Site, sources: Sequence[SSAValue], like: Iterable[Var]
    ) -> ipu.CotangentsOp:
        """Adds the stand-ins for one of PyTorch's own formulas, which are all linear."""
        number = self._rules.setdefault(object(), len(self._rules))
        b.insert(
            op := ipu.CotangentsOp.make(sources, [*map(type_of, like)], rule=number, is_linear=True)
        )
        return op

    def _inline(
        self, b: Site, spelling: Spelling, inputs: Sequence[SSAValue], scope: _Scope
    ) -> dict[int, Value]:
        """Translates what `scope` lacks of a spelling. Returns its outputs by their `positions`."""
        graph, values = spelling.graph, scope.values
        values |= zip(graph.inputs, inputs, strict=True)
        values |= {x: b.constant(Dense(blob_of(real))).ssa for x, real in graph.constants.items()}
        calls = graph.needed_for(graph.outputs)
        scope.read = {*graph.outputs, *(var for call in calls for var in call.operands)}
        for call in calls:
            if any(var in scope.read and var not in values for var in call.results):
                self._add_call(b, call, scope)
        pairs = zip(spelling.positions, graph.outputs, strict=True)
        return {position: Value(b, values[var]) for position, var in pairs}

    def _on_host(self, b: Site, call: Call, scope: _Scope, domain: str) -> _Results:
        if not scope.late.isdisjoint(call.operands):
            raise UnsupportedError("it has no translation, and a backward cannot use the host")
        return call_pytorch(b, call, scope.values, domain)

    def _marked(self, b: Site, marker: Marker, given: dict[str, Any]) -> _Results:
        """Returns the results of a call that runs no op of PyTorch's."""
        assert b.call is not None
        types = list(map(type_of, vars_in(b.call.results)))
        match marker:
            case Marker.TAP | Marker.STOP:
                return [given["x"]]
            case Marker.THROUGH:
                return [_through(b, given["x"], given["stand_in"])]
            case Marker.EXTENT:
                return [b.scalar(given["x"].extent(given["dim"]))]
            case Marker.CHOOSE:
                ends = (
                    onnx.YieldOp.make([x.ssa for x in given[k]]) for k in ("chosen", "otherwise")
                )
                regions = [Region(Block([end])) for end in ends]
                b.insert(op := onnx.IfOp.make([given["condition"].ssa], types, regions))
                return b.wrap(op.results)
            case Marker.CARRIED:
                return [b.op("Identity", x) for x in given["initial"]]
            case Marker.REPEAT:
                return add_loop(b, **given)
            case Marker.CALLBACK:
                return call_python(b, types, **given)
            case Marker.CUSTOM:
                return call_custom(b, types, **given)
        number = self._rules.setdefault(given["rule"], len(self._rules))
        if marker is Marker.RULE:
            b.insert(ipu.GradientRuleOp.of(*(g.ssa for g in given["gradients"]), rule=number))
            return []
        b.insert(
            op := ipu.CotangentsOp.make([x.ssa for x in given["operands"]], types, rule=number)
        )
        return b.wrap(op.results)


@contextmanager
def _attempt(b: Site, *failures: type[Exception]) -> Generator[None]:
    """A context that ends quietly, and leaves no op behind, if there is no translation."""
    last = b.block.last_op
    try:
        yield
    except (NoTranslationError, *failures):
        while (op := b.block.last_op) is not last and op is not None:
            b.block.erase_op(op)


def _data_of(call: Call) -> list[Var]:
    """Returns the operands whose elements a call needs. A stand-in only receives a gradient."""
    return [call.arguments["x"]] if call.op is Marker.THROUGH else call.read


def _through(b: Site, x: Value, stand_in: Value | None) -> Value:
    return b.detach(x) if stand_in is None else b.with_gradient_of(x, lambda: stand_in)


def _arguments(b: Site, call: Call, scope: _Scope) -> dict[str, Any]:
    def value(leaf: Any) -> Any:
        if isinstance(leaf, Number):
            return value(leaf.var).reshape()
        return Value(b, scope.values[leaf]) if isinstance(leaf, Var) else leaf

    return map_leaves(value, call.arguments)


def _is_held(var: Var) -> bool:
    return var.is_static and on_tiles(pytorch.numpy_dtype(var.dtype))


def _is_static(call: Call) -> bool:
    has_numbers = any(isinstance(x, Number) for x in leaves(call.arguments.values()))
    return not has_numbers and all(x.is_static for x in (*call.operands, *vars_in(call.results)))


def _conform(value: Value | None, var: Var) -> Value:
    """Returns a translation's result in PyTorch's type. Raises if it lacks PyTorch's shape."""
    if value is None:
        raise NoTranslationError
    value, expected = value.cast(pytorch.numpy_dtype(var.dtype)), type_of(var)
    if value.ssa.type == expected:
        return value
    if is_static(value.ssa.type) and var.is_static and {*value.shape, *var.shape} <= {1}:
        return value.reshape(*var.shape)
    if contradicts(value.ssa.type, expected):
        raise NoTranslationError
    if not is_static(value.ssa.type):  # PyTorch may know more of it than ONNX can infer
        set_type(value.ssa, expected)
    return value
