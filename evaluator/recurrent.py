"""RNN, GRU and LSTM on the host. `onnx.reference` ignores most of their attributes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..dialects import onnx
from ..target.dtypes import Array
from .standard import computes

_Activation: TypeAlias = Callable[[Array], Array]
_Cell: TypeAlias = Callable[..., list[Array]]

_ACTIVATIONS: dict[str, Callable[[Array, float, float], Array]] = {
    "relu": lambda x, a, b: np.maximum(x, 0),
    "tanh": lambda x, a, b: np.tanh(x),
    "sigmoid": lambda x, a, b: 1 / (1 + np.exp(-x)),
    "affine": lambda x, a, b: a * x + b,
    "leakyrelu": lambda x, a, b: np.where(x >= 0, x, a * x),
    "thresholdedrelu": lambda x, a, b: np.where(x > a, x, 0),
    "scaledtanh": lambda x, a, b: a * np.tanh(b * x),
    "hardsigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "elu": lambda x, a, b: np.where(x >= 0, x, a * np.expm1(x)),
    "softsign": lambda x, a, b: x / (1 + np.abs(x)),
    "softplus": lambda x, a, b: np.logaddexp(x, 0),
}
_ALPHAS = {
    "affine": 1,
    "leakyrelu": 0.01,
    "thresholdedrelu": 1,
    "scaledtanh": 1,
    "hardsigmoid": 0.2,
    "elu": 1,
}
_BETAS = {"affine": 0, "scaledtanh": 1, "hardsigmoid": 0.5}
"""The default parameters. Only the activations named here consume an entry of the op's lists."""


def _activations(settings: dict[str, Any], names: Sequence[str]) -> Iterator[_Activation]:
    alphas, betas = (iter(settings.get(f"activation_{name}", ())) for name in ("alpha", "beta"))
    for name in map(str.lower, names):
        alpha = next(alphas, _ALPHAS[name]) if name in _ALPHAS else 0
        beta = next(betas, _BETAS[name]) if name in _BETAS else 0
        yield lambda x, f=_ACTIVATIONS[name], a=alpha, b=beta: f(x, a, b)


def _run_recurrence(
    op: onnx.OnnxOp,
    cell: _Cell,
    defaults: list[str],
    operands: Sequence[Any],
    initial: Sequence[Array | None],
) -> tuple[Array, ...]:
    """Runs `cell` over the sequence in each direction, and returns Y and the final states.

    `cell(direction, activations, x @ W + Wb, R, Rb, *state)` returns the next state.
    """
    x, w, r, bias, lengths = operands
    settings = op.settings()
    batch_first = settings["layout"]
    x = x.swapaxes(0, 1) if batch_first else x
    (length, batch, _), (directions, gates, hidden) = x.shape, r.shape
    bias = np.zeros((directions, 2 * gates), x.dtype) if bias is None else bias
    lengths = np.full(batch, length) if lengths is None else lengths
    if ((lengths < 0) | (lengths > length)).any():
        raise ValueError(f"each of sequence_lens must be from 0 to {length}")
    functions = list(_activations(settings, settings.get("activations") or defaults * directions))
    y = np.zeros((length, directions, batch, hidden), x.dtype)
    states = np.zeros((len(initial), directions, batch, hidden), x.dtype)
    for index, value in enumerate(initial):
        if value is not None:
            states[index] = value.swapaxes(0, 1) if batch_first else value
    for d in range(directions):
        own = functions[d * len(defaults) :][: len(defaults)]
        projected = x @ w[d].T + bias[d, :gates]
        for t in range(length)[:: -1 if d or settings["direction"] == "reverse" else 1]:
            new = cell(d, own, projected[t], r[d].T, bias[d, gates:], *states[:, d])
            active = (t < lengths)[:, None]
            y[t, d] = np.where(active, new[0], 0)
            states[:, d] = np.where(active, new, states[:, d])
    states[:, :, lengths == 0] = 0
    return (y.transpose(2, 0, 1, 3), *states.swapaxes(1, 2)) if batch_first else (y, *states)


def _clip(op: onnx.RNNOp | onnx.GRUOp | onnx.LSTMOp, x: Array) -> Array:
    return x if op.clip is None else np.clip(x, -op.clip.data, op.clip.data)


def _padded(operands: Sequence[Any], count: int) -> list[Any]:
    return [*operands, *[None] * (count - len(operands))]


@computes(onnx.RNNOp)
def _rnn(op: onnx.RNNOp, *operands: Any) -> Any:
    def cell(_: int, f: list[_Activation], x: Array, r: Array, bias: Array, h: Array) -> Any:
        return [f[0](_clip(op, x + h @ r + bias))]

    *inputs, h = _padded(operands, 6)
    return _run_recurrence(op, cell, ["tanh"], inputs, [h])


@computes(onnx.GRUOp)
def _gru(op: onnx.GRUOp, *operands: Any) -> Any:
    def cell(_: int, f: list[_Activation], x: Array, r: Array, bias: Array, h: Array) -> Any:
        cut = 2 * len(r)
        update, reset = np.hsplit(f[0](_clip(op, x[:, :cut] + h @ r[:, :cut] + bias[:cut])), 2)
        if op.linear_before_reset.data:
            recurrent = reset * (h @ r[:, cut:] + bias[cut:])
        else:
            recurrent = (reset * h) @ r[:, cut:] + bias[cut:]
        return [(1 - update) * f[1](_clip(op, x[:, cut:] + recurrent)) + update * h]

    *inputs, h = _padded(operands, 6)
    return _run_recurrence(op, cell, ["sigmoid", "tanh"], inputs, [h])


@computes(onnx.LSTMOp)
def _lstm(op: onnx.LSTMOp, *operands: Any) -> Any:
    *inputs, h, c, peepholes = _padded(operands, 8)

    def cell(d: int, f: list[_Activation], x: Array, r: Array, bias: Array, *state: Array) -> Any:
        h, c = state
        input_gate, output_gate, forget, candidate = np.hsplit(x + h @ r + bias, 4)
        peep: Any = (0, 0, 0) if peepholes is None else np.split(peepholes[d], 3)
        input_gate = f[0](_clip(op, input_gate + peep[0] * c))
        forget = 1 - input_gate if op.input_forget.data else f[0](_clip(op, forget + peep[2] * c))
        c = forget * c + input_gate * f[1](_clip(op, candidate))
        return [f[0](_clip(op, output_gate + peep[1] * c)) * f[2](c), c]

    return _run_recurrence(op, cell, ["sigmoid", "tanh", "tanh"], inputs, [h, c])
