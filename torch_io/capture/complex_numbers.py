"""Rewrites arithmetic on complex tensors, which the tiles lack, on their two parts."""

# pyright: basic, reportMissingImports=false

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import internals
from ..graph import Call, Graph, Marker, Number, Origin, Var, leaves, map_leaves, unbind, vars_in
from ..internals import aten
from .recorder import Recorder

_LONGEST_TRANSFORM = 4096
"""A Fourier transform is a product with a matrix. A longer one is left to the host."""


class _Parts(NamedTuple):
    real: Any
    imaginary: Any


def _parts(x: Any) -> _Parts:
    if isinstance(x, _Parts):
        return x
    return _Parts(x, torch.zeros_like(x)) if torch.is_tensor(x) else _Parts(x.real, x.imag)


def _multiply(x: Any, y: Any, times: Callable[..., Any] = lambda a, b: a * b) -> _Parts:
    is_real = [not isinstance(each, _Parts | complex) for each in (x, y)]
    if any(is_real):
        return _Parts(
            *(times(x, p) if is_real[0] else times(p, y) for p in _parts(y if is_real[0] else x))
        )
    (a, b), (c, d) = _parts(x), _parts(y)
    return _Parts(times(a, c) - times(b, d), times(a, d) + times(b, c))


def _add(x: Any, y: Any, alpha: Any = 1) -> _Parts:
    pairs = zip(_parts(x), _parts(y if alpha == 1 else _multiply(y, alpha)), strict=True)
    return _Parts(*(a + b for a, b in pairs))


def _size(x: _Parts) -> Tensor:
    """Returns the absolute value, whose gradient is 0 at 0, as PyTorch's is."""
    is_zero = (x.real == 0) & (x.imaginary == 0)
    return torch.where(is_zero, 0, torch.hypot(torch.where(is_zero, 1, x.real), x.imaginary))


def _transform(x: Any, dim: int, length: int, count: int, sign: int, weights: Any = 1) -> _Parts:
    """Returns the first `count` terms of a Fourier transform of `length` along `dim`."""
    if length > _LONGEST_TRANSFORM:
        raise NotImplementedError
    turns = np.outer(np.arange(_parts(x).real.shape[dim]), np.arange(count)) % length / length
    matrix = np.exp(sign * 2j * np.pi * turns) * weights
    dtype = _parts(x).real.dtype
    factors = _Parts(*(torch.tensor(part, dtype=dtype) for part in (matrix.real, matrix.imag)))
    return _multiply(x, factors, lambda a, b: (a.movedim(dim, -1) @ b).movedim(-1, dim))


def _fourier(x: Any, dims: Sequence[int], normalization: int, is_forward: bool) -> Any:
    for dim in dims:
        length = _parts(x).real.shape[dim]
        x = _transform(
            x, dim, length, length, -1 if is_forward else 1, length ** (-normalization / 2)
        )
    return x


def _fourier_of_real(x: Tensor, dims: Sequence[int], normalization: int, onesided: bool) -> _Parts:
    length = x.shape[dims[-1]]
    count, factor = length // 2 + 1 if onesided else length, length ** (-normalization / 2)
    return _fourier(
        _transform(x, dims[-1], length, count, -1, factor), dims[:-1], normalization, True
    )


def _fourier_to_real(x: _Parts, dims: Sequence[int], normalization: int, length: int) -> Tensor:
    x = _fourier(x, dims[:-1], normalization, False)
    terms = np.arange(x.real.shape[dims[-1]])[:, None]
    # Each term stands for its mirror image too, unless it is that image itself.
    copies = (2 * terms <= length) * np.where(2 * terms % length, 2, 1)
    return _transform(x, dims[-1], length, length, 1, copies * length ** (-normalization / 2)).real


def _divide(x: Any, y: Any) -> _Parts:
    if isinstance(y, _Parts | complex):
        raise NotImplementedError
    return _Parts(x.real / y, x.imaginary / y)


def _convert(x: Any, dtype: torch.dtype | None = None, **_placement: Any) -> Any:
    if dtype is not None and not dtype.is_complex:
        raise NotImplementedError
    return _Parts(*(part.to(dtype.to_real()) if dtype else part for part in _parts(x)))


def _polar(size: Any, angle: Tensor) -> _Parts:
    return _Parts(size * angle.cos(), size * angle.sin())


_RULES: dict[Any, Callable[..., Any]] = {
    aten.view_as_complex: lambda x: _Parts(*x.unbind(-1)),
    aten.view_as_real: lambda x: torch.stack(x, -1),
    aten.complex: lambda a, b: _Parts(*torch.broadcast_tensors(a, b)),
    aten.polar: _polar,
    aten._to_copy: _convert,
    **dict.fromkeys((aten._conj, aten._conj_physical), lambda x: _Parts(x.real, -x.imaginary)),
    aten.add: _add,
    aten.sub: lambda x, y, alpha=1: _add(x, y, -alpha),
    aten.mul: _multiply,
    aten.div: _divide,
    **dict.fromkeys((aten.mm, aten.bmm, aten.matmul), lambda x, y: _multiply(x, y, torch.matmul)),
    aten.abs: _size,
    aten.angle: lambda x: torch.atan2(x.imaginary, x.real),
    aten.exp: lambda x: _polar(x.real.exp(), x.imaginary),
    aten._fft_c2c: _fourier,
    aten._fft_r2c: _fourier_of_real,
    aten._fft_c2r: _fourier_to_real,
}
_BY_PART = {
    getattr(aten, name)
    for name in """
    alias cat clone copy detach expand flip index index_select mean neg permute roll select
    select_scatter slice slice_scatter split split_with_sizes squeeze stack sum t transpose unbind
    unsqueeze view _unsafe_view
    """.split()  # noqa: SIM905
}
"""The ops that treat the two parts alike and apart."""


def split_complex(graph: Graph, fake_mode: Any) -> Graph:
    """Returns a functional graph with pairs of real tensors for complex ones, wherever it can.

    An op without a rule here still gets and gives complex tensors, and so goes to the host.
    """
    if not any(var.dtype.is_complex for call in graph.calls for var in call.operands):
        return graph
    splitter = _Splitter(graph, fake_mode)
    with internals.above_autograd(), torch.no_grad(), splitter.recorder.recording():
        for call in graph.calls:
            splitter.add(call)
        outputs = list(map(splitter.whole, graph.outputs))
    made = splitter.recorder.graph
    return replace(
        graph, calls=made.calls, outputs=outputs, constants=graph.constants | made.constants
    )


class _Splitter:
    def __init__(self, graph: Graph, fake_mode: Any) -> None:
        self._origin, self._constants = Origin(), graph.constants
        self.recorder = Recorder(lambda: self._origin, fake_mode)
        self._parts: dict[Var, _Parts] = {}
        self._wholes: dict[Var, Var] = {}

    def whole(self, var: Var) -> Var:
        if var in self._parts and var not in self._wholes:
            self._wholes[var] = self.recorder.var(torch.complex(*self._parts[var]))
        return self._wholes.get(var, var)

    def _split(self, var: Any) -> Any:
        """Returns an argument as a rule takes it."""
        if isinstance(var, Number) or (isinstance(var, Var) and not var.is_static):
            raise NotImplementedError
        if not isinstance(var, Var):
            return var
        if not var.dtype.is_complex:
            return self.recorder.fake(self.whole(var))
        if var not in self._parts:
            real = self._constants.get(var)
            if real is None or real.requires_grad:
                pairs = torch.view_as_real(self.recorder.fake(var))
            else:  # such as a table of rotations
                with internals.without_modes():
                    pairs = torch.view_as_real(real.resolve_conj())
            self._parts[var], self._wholes[var] = _Parts(*pairs.unbind(-1)), var
        return self._parts[var]

    def add(self, call: Call) -> None:
        self._origin = call.origin
        if any(var.dtype.is_complex for var in (*call.operands, *vars_in(call.results))):
            try:
                made = self._by_rule(call)
            except NotImplementedError:
                pass
            else:
                for var, value in zip(vars_in(call.results), made, strict=True):
                    if isinstance(value, _Parts):
                        dtype = var.dtype.to_real()
                        self._parts[var] = _Parts(
                            *(x.to(dtype).expand(var.shape).contiguous() for x in value)
                        )
                    else:
                        self._wholes[var] = self.recorder.var(value.to(var.dtype))
                return
        self.recorder.append(call.with_operands(self.whole))

    def _by_rule(self, call: Call) -> list[Any]:
        op: Any = call.op
        if op in (Marker.TAP, Marker.STOP):
            variables = map(self.recorder.var, self._split(call.arguments["x"]))
            marked = (self.recorder.mark(op, [x.copy()], x=x)[0] for x in variables)
            return [_Parts(*map(self.recorder.fake, marked))]
        packet = getattr(op, "overloadpacket", None)
        is_by_part = packet in _BY_PART and call.arguments.get("dtype") is None
        if not is_by_part and packet not in _RULES:
            raise NotImplementedError
        args, kwargs = unbind(op, map_leaves(self._split, call.arguments))
        if not is_by_part:
            return [_RULES[packet](*args, **kwargs)]

        def on_part(number: int) -> list[Tensor]:
            def part(x: Any) -> Any:
                is_data = isinstance(x, _Parts) or (torch.is_tensor(x) and x.is_floating_point())
                return _parts(x)[number] if is_data else x

            return list(leaves([op(*map_leaves(part, args), **kwargs)]))

        return list(map(_Parts, on_part(0), on_part(1)))
