"""A captured program as plain data: a list of calls of ATen ops, and the tensors between them."""

# pyright: basic, reportMissingImports=false

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple

import torch

from .internals import Op, aten, formals_of


@dataclass(eq=False, slots=True)
class Var:
    """A tensor of a graph. An extent that the data decide is a `SymInt`."""

    shape: tuple[Any, ...]
    dtype: torch.dtype
    strides: tuple[Any, ...]
    offset: Any = 0
    viewed: "Var | None" = None
    """For a view, the tensor that first had its memory."""

    @classmethod
    def like(cls, tensor: torch.Tensor, viewed: "Var | None" = None) -> "Var":
        shape, strides = tuple(tensor.shape), tensor.stride()
        return cls(shape, tensor.dtype, strides, tensor.storage_offset(), viewed)

    def copy(self) -> "Var":
        """Returns a tensor of the same type and layout, with memory of its own."""
        return replace(self, viewed=None)

    @property
    def storage(self) -> "Var":
        return self.viewed or self

    @property
    def is_static(self) -> bool:
        return all(isinstance(extent, int) for extent in self.shape)

    @property
    def is_inexact(self) -> bool:
        """Whether its type can have a gradient."""
        return self.dtype.is_floating_point or self.dtype.is_complex


@dataclass(frozen=True)
class Number:
    """An argument that is a Python number to its op, and that a tensor gives at run time."""

    var: Var


class Marker(Enum):
    """What a call does, if it runs no op of PyTorch's."""

    STOP = "stop"
    """Gives `x`, to which no gradient flows."""
    THROUGH = "through"
    """Gives `x`, whose gradient goes to `stand_in`."""
    COTANGENTS = "cotangents"
    """Gives stand-ins, whose gradients the RULE with the same `rule` reads in their place."""
    RULE = "rule"
    """Gives the `gradients` to the `operands` of the COTANGENTS with the same `rule`."""
    TAP = "tap"
    """Gives `x` as it is now, whatever is written to it later."""
    EXTENT = "extent"
    """Gives the extent of `x` along `dim`."""
    CHOOSE = "cond"
    """Gives `chosen` if `condition` holds, and else `otherwise`. Only that side is computed."""
    CARRIED = "carried"
    """Gives `initial`, or within the REPEAT that names its results, what the last trip has left."""
    REPEAT = "loop"
    """Gives `following` after `count` trips, in each of which it is computed from `carried`."""
    CALLBACK = "callback"
    """Gives what the host's `function` makes of `inputs`."""
    CUSTOM = "custom"
    """Gives what the custom operator `op_type` of `domain` makes of `inputs` and `attributes`."""


class Origin(NamedTuple):
    """Where in the user's model a call was made."""

    modules: tuple[str, ...] = ()
    """The paths of the submodules around it, from the outermost to the innermost."""
    line: str = ""
    """The user's file and line, as "model.py:12"."""
    segment: int | None = None
    """The number of the checkpointed function around it."""
    ipu: int | None = None
    """The IPU that it is placed on by hand."""


@dataclass(eq=False, slots=True)
class Call:
    op: Op | Marker
    arguments: dict[str, Any]
    """Each argument of the op's schema, by name."""
    results: list[Var | None]
    origin: Origin = field(default_factory=Origin)

    @property
    def kind(self) -> str:
        """The op's name without its overload, such as "aten.add"."""
        return self.op.value if isinstance(self.op, Marker) else str(self.op.overloadpacket)

    @property
    def operands(self) -> list[Var]:
        return list(vars_in(self.arguments.values()))

    @property
    def written(self) -> list[Var]:
        """The operands that the call changes in place."""
        formals = () if isinstance(self.op, Marker) else formals_of(self.op)
        return list(vars_in(self.arguments[x.name] for x in formals if x.is_written))

    @property
    def read(self) -> list[Var]:
        """The operands whose elements matter, and not only their types."""
        return [] if self.op in _READ_ONLY_TYPES else self.operands

    @property
    def is_view(self) -> bool:
        return not isinstance(self.op, Marker) and self.op.is_view

    @property
    def is_random(self) -> bool:
        if isinstance(self.op, Marker) or torch.Tag.nondeterministic_seeded not in self.op.tags:
            return False
        given = self.arguments
        is_off = given.get("train") is False or given.get("training") is False
        share = given["p"] if self.op is aten.dropout.default else given.get("dropout")
        return not is_off and given.get("dropout_p", share) != 0

    def with_operands(self, function: Callable[[Var], Any]) -> "Call":
        return replace(self, arguments=map_vars(function, self.arguments))


_READ_ONLY_TYPES = {
    getattr(aten, name).default
    for stem in ("empty", "zeros", "ones", "full")
    for name in (f"{stem}_like", f"new_{stem}")
}
_CHECKS = {aten._linalg_check_errors.default}
"""The ops that give nothing, and are kept because they raise where PyTorch does."""


@dataclass(eq=False)
class Graph:
    inputs: list[Var]
    calls: list[Call]
    outputs: list[Var]
    constants: dict[Var, torch.Tensor]
    """The tensors that the code met, other than its inputs."""

    def needed_for(self, results: Iterable[Var], keep_draws: bool = False) -> list[Call]:
        """Returns the calls that compute `results`, with the rules for their gradients, in order.

        The graph must be functional. `keep_draws` keeps the random ops whose results nothing reads.
        """
        makers = {var: call for call in self.calls for var in call.results if var}
        rules = {x.arguments["rule"]: x for x in self.calls if x.op is Marker.RULE}
        pending = [makers.get(var) for var in results]
        pending += (x for x in self.calls if x.op in _CHECKS or (keep_draws and x.is_random))
        needed = set[Call]()
        while pending:
            if (call := pending.pop()) is not None and call not in needed:
                needed.add(call)
                pending += map(makers.get, call.operands)
                if call.op is Marker.COTANGENTS:
                    pending.append(rules.get(call.arguments["rule"]))
        return [call for call in self.calls if call in needed]


def leaves(values: Iterable[Any]) -> Iterator[Any]:
    """Yields `values`, with the items of each list or tuple in its place."""
    for value in values:
        if isinstance(value, list | tuple):
            yield from leaves(value)
        else:
            yield value


def vars_in(values: Iterable[Any]) -> Iterator[Var]:
    found = (x.var if isinstance(x, Number) else x for x in leaves(values))
    return (x for x in found if isinstance(x, Var))


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies `function` to all that lies within plain lists, tuples and dicts."""
    if type(value) is dict:
        return {key: map_leaves(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)([map_leaves(function, item) for item in value])
    return function(value)


def map_vars(function: Callable[[Var], Any], value: Any) -> Any:
    def apply(leaf: Any) -> Any:
        if isinstance(leaf, Number):
            return Number(function(leaf.var))
        return function(leaf) if isinstance(leaf, Var) else leaf

    return map_leaves(apply, value)


def bind(op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the arguments of a call by their names in the schema, with the defaults."""
    return {
        formal.name: args[n] if n < len(args) else kwargs.get(formal.name, formal.default)
        for n, formal in enumerate(formals_of(op))
    }


def unbind(op: Op, arguments: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Returns `arguments` as PyTorch passes them: by position, and by keyword where they must."""
    formals = formals_of(op)
    keywords = (x for x in formals if x.is_keyword and arguments[x.name] is not None)
    args = [arguments[x.name] for x in formals if not x.is_keyword]
    return args, {x.name: arguments[x.name] for x in keywords}
