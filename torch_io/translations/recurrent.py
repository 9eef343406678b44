"""LSTM, GRU, the plain recurrent layer, and the CTC loss."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import DictionaryAttr

from ...dialects.attributes import Int, Text
from ...dialects.onnx.graphcore import GraphcoreOp
from ...dialects.types import tensor_type
from ...onnx_io.builder import Value
from ...target.dtypes import on_tiles
from ..table import HostOnlyError, NoTranslationError, Site, concat, translates
from .movement import take
from .random import dropout as drop_out


def _recurrent(
    name: str, op_type: str, gates: Sequence[int], activation: str = "", **fixed: Any
) -> None:
    """Enters a layer in the table. `gates` has PyTorch's position of each of ONNX's gates."""

    def stacked(directions: Sequence[Value]) -> Value:
        size = directions[0].size(0) // len(gates)
        rows = [
            concat([take(x, 0, g * size, (g + 1) * size) for g in gates], 0) for x in directions
        ]
        return concat([each.unsqueeze(0) for each in rows], 0)

    @translates(f"{name}.input")
    def translate(
        b: Site,
        x: Value,
        hx: Value | Sequence[Value],
        params: Sequence[Value],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> list[Value]:
        ways, each = 1 + bidirectional, 4 if has_biases else 2
        if len(params) != num_layers * ways * each:  # an LSTM with a projection
            raise NoTranslationError
        states = [hx] if isinstance(hx, Value) else hx
        settings: dict[str, Any] = {
            "hidden_size": states[0].size(-1),
            "direction": "bidirectional" if bidirectional else "forward",
            "activations": [activation] * ways if activation else None,
            **fixed,
        }
        x, finals = x.transpose(1, 0, 2) if batch_first else x, list[list[Value]]()
        for layer in range(num_layers):
            x = drop_out(b, x, dropout, train and layer > 0)[0]
            own = params[layer * ways * each : (layer + 1) * ways * each]
            weights, recurrence, *biases = (stacked(own[n::each]) for n in range(each))
            initial = (take(state, 0, layer * ways, (layer + 1) * ways) for state in states)
            operands: list[Value | None] = [x, weights, recurrence]
            operands += concat(biases, 1) if biases else None, None, *initial
            y, *final = b.results(1 + len(states), op_type, *operands, **settings)
            x = y.transpose(0, 2, 1, 3).reshape(*x.shape[:2], -1)
            finals.append(final)
        ends = (concat(state, 0) for state in zip(*finals, strict=True))
        return [x.transpose(1, 0, 2) if batch_first else x, *ends]


_recurrent("lstm", "LSTM", (0, 3, 1, 2))
_recurrent("gru", "GRU", (1, 0, 2), linear_before_reset=1)
_recurrent("rnn_tanh", "RNN", (0,), "Tanh")
_recurrent("rnn_relu", "RNN", (0,), "Relu")


@translates("ctc_loss.Tensor")
def ctc_loss(
    b: Site,
    log_probs: Value,
    targets: Value,
    input_lengths: Value,
    target_lengths: Value,
    blank: int,
    reduction: int,
    zero_infinity: bool,
) -> Value:
    """Returns the loss of each sample, for the one form that a capture records."""
    if reduction or (log_probs.rank, targets.rank) != (3, 2) or not on_tiles(log_probs.dtype):
        raise HostOnlyError
    operands = [x.ssa for x in (log_probs, targets, input_lengths, target_lengths)]
    attrs = {
        "reduction": Text("None"),
        "blank": Int(blank),
        "zeroInfinity": Int(int(zero_infinity)),
    }
    types = [tensor_type(*b.spec())]
    b.insert(op := GraphcoreOp.make(operands, types, op_type="Ctc", attrs=DictionaryAttr(attrs)))
    return Value(b, op.results[0])
