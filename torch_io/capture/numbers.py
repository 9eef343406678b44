"""Python numbers that data decide, such as `x.item()` and the length of `x[mask]`."""

# pyright: basic, reportMissingImports=false

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, Protocol

import torch

from ...errors import UnsupportedError
from ..graph import Marker, Number, Var
from ..internals import above_autograd, expression_of

SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: reduce(operator.add, terms),
    "Mul": lambda *factors: reduce(operator.mul, factors),
    "Max": lambda *values: reduce(torch.maximum, values),
    "Min": lambda *values: reduce(torch.minimum, values),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), partial(torch.div, rounding_mode="floor")),
    **dict.fromkeys(("Mod", "PythonMod"), torch.remainder),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), lambda a, b: a.double() / b),
    **dict.fromkeys(("Pow", "FloatPow", "PowByNatural"), torch.pow),
    "ToFloat": torch.Tensor.double,
    "TruncToInt": torch.Tensor.long,
    "Equality": torch.eq,
}
"""What computes each of sympy's functions on tensors, by its name."""


class _Recorder(Protocol):
    def fake(self, var: Var) -> torch.Tensor: ...
    def var(self, tensor: torch.Tensor) -> Var: ...
    def mark(self, op: Marker, results: list[Var], /, **arguments: Any) -> list[Var]: ...
    def recording(self) -> Any: ...


class Symbols:
    """The tensors from which PyTorch's symbols come, so that a graph can compute such numbers."""

    def __init__(self, recorder: _Recorder) -> None:
        self._recorder = recorder
        self._vars: dict[Any, Var] = {}
        self._open: list[Var] = []

    def note_item(self, number: Any, var: Var) -> None:
        """Notes that `number` is the one element of `var`."""
        if isinstance(number, SYMBOLIC):
            for symbol in (expression := expression_of(number), *expression.free_symbols):
                self._vars.setdefault(symbol, var)

    def note_extents(self, var: Var) -> None:
        """Notes a new tensor, whose extents may be symbols."""
        if not var.is_static:
            self._open.append(var)

    def argument(self, number: Any) -> Any:
        """Returns a symbolic number as the argument of a call."""
        expression = expression_of(number)
        if expression.is_number:
            return int(expression) if expression.is_integer else float(expression)
        if expression not in self._vars:
            with above_autograd(), self._recorder.recording():
                self._vars[expression] = self._recorder.var(self._compute(expression))
        return Number(self._vars[expression])

    def _compute(self, expression: Any) -> torch.Tensor:
        """Returns a scalar that has the value of `expression`, in 64 bits, as Python's has."""
        dtype = torch.int64 if expression.is_integer else torch.float64
        if expression.is_number:
            return torch.full(
                (), (int if expression.is_integer else float)(expression), dtype=dtype
            )
        if var := self._vars.get(expression) or self._extent(expression):
            return self._recorder.fake(var).reshape(()).to(dtype)
        if (function := _FUNCTIONS.get(type(expression).__name__)) is None:
            raise UnsupportedError(
                "it does arithmetic in Python on a number that the data decide. Do it on tensors"
            )
        return function(*map(self._compute, expression.args))

    def _extent(self, expression: Any) -> Var | None:
        """Returns the extent of an earlier tensor that equals `expression`, if there is one."""
        for var in self._open:
            for dim, extent in enumerate(var.shape):
                if isinstance(extent, torch.SymInt) and expression_of(extent) == expression:
                    scalar = Var((), torch.int64, ())
                    return self._recorder.mark(Marker.EXTENT, [scalar], x=var, dim=dim)[0]
        return None
