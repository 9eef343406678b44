"""RNN, GRU and LSTM, in float32. The inputs are projected at once, before the loop over time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from ...dialects import ipu
from ...dialects.base import require
from ...dialects.ipu import Tensor
from ...target.dtypes import FLOAT32
from .activation import elu, hard_sigmoid, leaky_relu, softplus
from .registry import RuleContext, rule

_Activation: TypeAlias = Callable[[Tensor], Tensor]


def _affine(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return x * alpha + beta


def _thresholded_relu(x: Tensor, *, alpha: float) -> Tensor:
    return (x > alpha).where(x, 0)


def _scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return (x * beta).map("tanh") * alpha


def _softsign(x: Tensor) -> Tensor:
    return x / (x.map("abs") + 1)


_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    **{name: (partial(Tensor.map, function=name), {}) for name in ("relu", "tanh", "sigmoid")},
    "affine": (_affine, {"alpha": 1.0, "beta": 0.0}),
    "leakyrelu": (leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (_thresholded_relu, {"alpha": 1.0}),
    "scaledtanh": (_scaled_tanh, {"alpha": 1.0, "beta": 1.0}),
    "hardsigmoid": (hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "elu": (elu, {"alpha": 1.0}),
    "softsign": (_softsign, {}),
    "softplus": (softplus, {}),
}
"""Each activation function by its name, with the defaults of its parameters."""

_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[_Activation]:
    """The named activations. Only one that has an alpha or a beta takes the next from that list."""
    given = {"alpha": iter(alphas), "beta": iter(betas)}
    functions: list[_Activation] = []
    for name in names:
        require(name.lower() in _ACTIVATIONS, f"the activation {name!r} is unknown")
        function, defaults = _ACTIVATIONS[name.lower()]
        functions.append(partial(function, **{k: next(given[k], v) for k, v in defaults.items()}))
    return functions


@dataclass(frozen=True)
class _Cell:
    """The recurrent weights and the activations of one direction of a layer."""

    direction: int
    weights: Tensor
    """The recurrent weights, as `[hidden, gates * hidden]`."""
    bias: Tensor
    """The recurrent bias."""
    activations: Sequence[_Activation]
    clip: float | None

    def gate(self, activation: int, x: Tensor) -> Tensor:
        clipped = x if self.clip is None else x.map("clip", -self.clip, self.clip)
        return self.activations[activation](clipped)


_CellUpdate: TypeAlias = Callable[..., list[Tensor]]
"""Gives the next states from one time's projected input and the states. The hidden one is first."""


def _split(x: Tensor, count: int) -> list[Tensor]:
    size = x.shape[-1] // count
    return [x[..., part * size : (part + 1) * size] for part in range(count)]


def checked_lengths(lengths: Tensor, duration: int) -> Tensor:
    """`lengths`, passed through a gather that stops the run at one outside `[0, duration]`."""
    graph = lengths.builder
    return graph.gather(graph.iota(duration + 1), (lengths < 0).where(duration + 1, lengths))


def run_over_time(
    advance: _CellUpdate,
    projected: Tensor,
    initial: Sequence[Tensor],
    lengths: Tensor | None,
    backwards: bool,
    keeps_history: bool,
) -> list[Tensor]:
    """Loops `advance` over the first axis of `projected`, and returns the last states.

    With `keeps_history`, the hidden states of all times follow them, as one tensor.
    """
    graph, duration = projected.builder, projected.shape[0]

    def body(iteration: Tensor, *carried: Tensor) -> list[Tensor]:
        time = (duration - 1 - iteration if backwards else iteration)[None]
        before, history = carried[: len(initial)], carried[len(initial) :]
        row = graph.op(ipu.DynamicSliceOp, projected, time, axes=[0], sizes=[1])[0]
        after = advance(row, *before)
        output = after[0]
        if lengths is not None:
            running = (time < lengths)[:, None]
            output = running.where(output, 0)
            after = [running.where(new, old) for new, old in zip(after, before, strict=True)]
        updated = [graph.op(ipu.DynamicUpdateOp, h, time, output[None], axes=[0]) for h in history]
        return [*after, *updated]

    start = list(initial)
    if keeps_history:
        start.append(graph.full((duration, *initial[0].shape), 0, FLOAT32))
    results = graph.loop(duration, start, body) if duration else start
    if lengths is not None:  # As in onnxruntime, an empty sequence leaves no state.
        results[: len(initial)] = [
            (lengths > 0)[:, None].where(s, 0) for s in results[: len(initial)]
        ]
    return results


def _layer(
    advance: _CellUpdate,
    gates: int,
    default_activations: Sequence[str],
    operands: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    initial: Sequence[Tensor | None],
    site: RuleContext,
    *,
    direction: str,
    layout: int,
    hidden_size: int | None = None,
    clip: float | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
) -> list[Tensor | None]:
    """The results of an RNN, GRU or LSTM. `advance` takes a `_Cell` before its other arguments."""
    x, weights, recurrence, bias, lengths = operands
    require(direction in _BACKWARDS, f"the direction {direction!r} is unknown")
    require(x.rank == recurrence.rank == 3, "X and R must have three axes")
    graph, directions, each = x.builder, len(_BACKWARDS[direction]), len(default_activations)
    names = activations or [*default_activations] * directions
    require(len(names) >= each * directions, f"it needs {each * directions} activations")
    functions = _activations(names, activation_alpha, activation_beta)

    def time_major(tensor: Tensor) -> Tensor:
        return tensor.widen().moveaxis(1, 0) if layout else tensor.widen()

    sequence = time_major(x)
    duration, batch, inputs = sequence.shape
    hidden = hidden_size or recurrence.shape[2]
    width = gates * hidden
    state_shape = (batch, directions, hidden) if layout else (directions, batch, hidden)
    for name, operand, shape in (
        ("W", weights, (directions, width, inputs)),
        ("R", recurrence, (directions, width, hidden)),
        ("B", bias, (directions, 2 * width)),
        ("sequence_lens", lengths, (batch,)),
        *(("an initial state", state, state_shape) for state in initial),
    ):
        _require_shape(name, operand, shape)
    biases = graph.full((directions, 2 * width), 0, FLOAT32) if bias is None else bias.widen()
    states = [time_major(graph.full(state_shape, 0, FLOAT32) if s is None else s) for s in initial]
    lengths = None if lengths is None else checked_lengths(lengths, duration)

    per_direction: list[list[Tensor]] = []
    for d, backwards in enumerate(_BACKWARDS[direction]):
        input_bias, recurrent_bias = _split(biases[d], 2)
        projected = sequence @ weights[d].widen().transpose(1, 0) + input_bias
        matrix = recurrence[d].widen().transpose(1, 0)
        cell = _Cell(d, matrix, recurrent_bias, functions[d * each : (d + 1) * each], clip)
        start = [state[d] for state in states]
        per_direction.append(
            run_over_time(
                partial(advance, cell), projected, start, lengths, backwards, site.wants(0)
            )
        )
    stacked = [graph.stack(parts).astype(x.dtype) for parts in zip(*per_direction, strict=True)]
    history = None
    if site.wants(0):
        history = stacked.pop().transpose(*((2, 1, 0, 3) if layout else (1, 0, 2, 3)))
    return [history, *(state.moveaxis(0, 1) if layout else state for state in stacked)]


def _require_shape(name: str, operand: Tensor | None, shape: tuple[int, ...]) -> None:
    found = shape if operand is None else operand.shape
    require(found == shape, f"{name} must have the shape {list(shape)}, not {list(found)}")


@rule("RNN")
def rnn(
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    site: RuleContext,
    **settings: Any,
) -> list[Tensor | None]:
    def advance(cell: _Cell, row: Tensor, h: Tensor) -> list[Tensor]:
        return [cell.gate(0, row + h @ cell.weights + cell.bias)]

    operands = (x, weights, recurrence, bias, lengths)
    return _layer(advance, 1, ["Tanh"], operands, [initial_h], site, **settings)


@rule("GRU")
def gru(
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: int,
    site: RuleContext,
    **settings: Any,
) -> list[Tensor | None]:
    def advance(cell: _Cell, row: Tensor, h: Tensor) -> list[Tensor]:
        gated = 2 * h.shape[1]
        early = slice(None if linear_before_reset else gated)
        recurrent = h @ cell.weights[:, early] + cell.bias[early]
        update, reset = _split(cell.gate(0, row[:, :gated] + recurrent[:, :gated]), 2)
        if linear_before_reset:
            recalled = reset * recurrent[:, gated:]
        else:
            recalled = (reset * h) @ cell.weights[:, gated:] + cell.bias[gated:]
        return [(1 - update) * cell.gate(1, row[:, gated:] + recalled) + update * h]

    operands = (x, weights, recurrence, bias, lengths)
    return _layer(advance, 3, ["Sigmoid", "Tanh"], operands, [initial_h], site, **settings)


@rule("LSTM")
def lstm(
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int,
    site: RuleContext,
    **settings: Any,
) -> list[Tensor | None]:
    require(recurrence.rank == 3, "R must have three axes")
    _require_shape("P", peepholes, (recurrence.shape[0], 3 * recurrence.shape[2]))

    def advance(cell: _Cell, row: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        sums = _split(row + h @ cell.weights + cell.bias, 4)

        def gate(number: int, seen: Tensor) -> Tensor:
            if peepholes is None:
                return cell.gate(0, sums[number])
            peephole = _split(peepholes[cell.direction], 3)[number].widen()
            return cell.gate(0, sums[number] + peephole * seen)

        admit = gate(0, c)
        keep = 1 - admit if input_forget else gate(2, c)
        c = keep * c + admit * cell.gate(1, sums[3])
        # As in onnxruntime, `clip` bounds the gates and not the cell state.
        return [gate(1, c) * cell.activations[2](c), c]

    operands, defaults = (x, weights, recurrence, bias, lengths), ["Sigmoid", "Tanh", "Tanh"]
    return _layer(advance, 4, defaults, operands, [initial_h, initial_c], site, **settings)
