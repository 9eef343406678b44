"""The values that no input decides, which Python code may branch on while it is captured."""

# pyright: basic, reportMissingImports=false

import torch

from ..graph import Call, Marker, Var, leaves, map_vars
from ..internals import aten, without_modes


class KnownValues:
    """Follows which tensors come from constants alone, and computes one when it is asked for."""

    def __init__(self) -> None:
        self.consulted: dict[Var, None] = {}
        """The constants on which an answer has rested."""
        self._sources: dict[Var, frozenset[Var]] = {}
        """For each storage that is known, the constants that it comes from."""
        self._constants: dict[Var, torch.Tensor] = {}
        self._values: dict[Var, torch.Tensor] = {}
        self._pending: list[Call] = []
        self._uniform = set[Var]()

    def add_constant(self, var: Var, real: torch.Tensor) -> None:
        if not real.is_meta:
            self._sources[var], self._constants[var] = frozenset([var]), real

    def forget(self, var: Var) -> None:
        """Makes `var` unknown, as a weight is that may yet be trained or set."""
        self._sources.pop(var.storage, None)

    def __contains__(self, var: Var) -> bool:
        return var.storage in self._sources

    def follow(self, call: Call) -> None:
        """Notes what a new call makes known, and what it makes unknown."""
        changed = [var.storage for var in (*call.written, *call.results) if var]
        if call.op is aten._is_all_true.default:  # with which PyTorch checks arguments
            call = Call(aten.ones_like.default, {"self": call.results[0]}, call.results)
        elif self._is_never_true(call):
            call = Call(aten.zeros_like.default, {"self": call.results[0]}, call.results)
        elif call.op is aten.rand.default:
            self._uniform.update(changed)
        elif not call.is_view:
            self._uniform.difference_update(changed)
        sources = [self._sources.get(var.storage) for var in call.read]
        is_plain = not isinstance(call.op, Marker) and not call.is_random
        if is_plain and None not in sources and all(var.is_static for var in call.operands):
            found = frozenset[Var]().union(*filter(None, sources))
            self._sources |= dict.fromkeys(changed, found)
            self._pending.append(call)
        else:
            for storage in changed:
                self._sources.pop(storage, None)

    def _is_never_true(self, call: Call) -> bool:
        """Whether `call` asks if a uniform draw is negative, as a LayerDrop of 0 does."""
        if call.op is not aten.lt.Scalar or call.arguments["self"] not in self._uniform:
            return False
        return isinstance(limit := call.arguments["other"], int | float) and limit <= 0

    def value_of(self, var: Var) -> torch.Tensor | None:
        """Returns what `var` holds now, or None if only a run can tell."""
        if (sources := self._sources.get(var.storage)) is None:
            return None
        self.consulted |= dict.fromkeys(sources)
        with without_modes():
            for call in self._pending:
                operand = self._value if call.read else _blank
                returned = call.op(**map_vars(operand, call.arguments))  # type: ignore[operator]
                pairs = zip(call.results, leaves([returned]), strict=False)
                self._values |= {result: value for result, value in pairs if result}
            self._pending.clear()
            return self._value(var)

    def _value(self, var: Var) -> torch.Tensor:
        if var not in self._values:  # a copy, as a call may write to it
            self._values[var] = self._constants[var].detach().clone()
        return self._values[var]


def _blank(var: Var) -> torch.Tensor:
    return torch.empty_strided(var.shape, var.strides, dtype=var.dtype)
