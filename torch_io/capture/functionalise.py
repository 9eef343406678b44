"""Has PyTorch rewrite the calls that change tensors in place as calls that change nothing."""

# pyright: basic, reportMissingImports=false

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from .. import internals
from ..graph import Call, Graph, Number, Origin, Var, leaves, map_leaves
from .recorder import Recorder


def functionalise(graph: Graph, fake_mode: Any) -> Graph:
    """Returns a graph that computes the same outputs, and writes to no tensor.

    Only the writes, and the views of what is written, run again. Other calls get new operands.
    """
    written = {var.storage for call in graph.calls for var in call.written}
    if not written:
        return graph
    origin = Origin()
    recorder = Recorder(lambda: origin, fake_mode)
    wrappers: dict[Var, torch.Tensor] = {}

    def wrapper(value: Any) -> Any:
        if isinstance(value, Number):
            return wrapper(value.var).item()
        if isinstance(value, Var) and value not in wrappers:
            recorder.symbols.note_extents(value)
            wrappers[value] = internals.wrapped(recorder.fake(value))
        return wrappers[value] if isinstance(value, Var) else value

    def present(var: Var) -> Var:
        if var.storage not in written or var not in wrappers:
            return var
        return recorder.var(internals.present_value(wrappers[var]))

    def run_again(call: Call) -> Sequence[Any]:
        arguments = map_leaves(wrapper, call.arguments)
        with internals.functionalising():
            return list(leaves([call.op(**arguments)]))  # type: ignore[operator]

    with internals.above_autograd(), torch.no_grad(), recorder.recording():
        for call in graph.calls:
            origin = call.origin
            if call.written or (call.is_view and call.operands[0].storage in written):
                pairs = zip(call.results, run_again(call), strict=False)
                for result, tensor in ((var, x) for var, x in pairs if var):
                    wrappers[result] = tensor
                    written.add(result.storage)
            else:
                recorder.append(call.with_operands(present))
        outputs = list(map(present, graph.outputs))
    return replace(graph, calls=recorder.graph.calls, outputs=outputs)
