"""Makes a module of the `onnx` dialect from a capture, with its ports and their roles."""

# pyright: basic, reportMissingImports=false

from collections.abc import Collection, Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Block, Operation, Region, SSAValue

from ..dialects import ipu, onnx
from ..dialects.attributes import Text
from ..dialects.blobs import Blob
from ..dialects.dense import Dense
from ..dialects.guesses import NO_WEIGHTS
from ..dialects.module import Node, node_of
from ..dialects.ports import Mark, PortInfo, record_ports
from ..dialects.training import GRADIENT_MARKER
from ..dialects.types import tensor_type
from ..errors import InvalidInputError, UnsupportedError
from ..target.dtypes import INT32, INT64, kind, on_tiles
from ..utils.patterns import matching
from .branches import sink_into_branches
from .capture.module import Capture
from .graph import Call, Var, vars_in
from .table import Site, type_of
from .translator import Translator, name_calls


def import_capture(
    capture: Capture,
    outputs: Sequence[str] = (),
    gradients: Sequence[str] = (),
    trains: bool = False,
    draws_in_pytorch: bool = False,
) -> ModuleOp:
    """Returns a new module for `capture`.

    `outputs` names further tensors to return, and `gradients` those that need one. Either may name
    a submodule, for what it returns, or a node. The weights that learn need one if it `trains`.
    """
    names = name_calls(capture.needed(capture.taps.values(), draws_in_pytorch))
    inner = {name: var for call, name in names.items() for var in call.results[:1] if var}
    inner |= capture.taps
    sources = capture.inputs | {x: v for v, w in capture.weights.items() for x in (w.name, *w.tied)}
    named = inner | sources | capture.outputs
    if absent := [name for name in outputs if name not in named]:
        raise InvalidInputError(f"the model has no tensor {absent[0]!r} to return as an output")
    if absent := [name for name in gradients if "*" not in name and name not in named]:
        raise InvalidInputError(f"the model has no tensor {absent[0]!r} to differentiate by")
    returned = capture.outputs | {name: named[name] for name in outputs}
    # A submodule's result is a snapshot of the tensor that the later calls read.
    makers = {var: call for call in names for var in vars_in(call.results)}
    marked = {
        (makers[var].operands[0] if name in capture.taps else var): name
        for name in gradients
        if name not in sources and (var := inner.get(name))
    }
    calls = capture.needed([*returned.values(), *marked], draws_in_pytorch)
    ends = [*returned.values(), *capture.updates.values(), *marked]
    read = {*ends, *(var for call in calls for var in call.operands)}
    roots = {sources[name] for pattern in gradients for name in matching(pattern, sources)}
    roots |= {var for var, x in capture.weights.items() if x.learns and trains}
    _require_unchanged(capture, roots)

    block = Block()
    values = _add_sources(capture, block)
    translator = Translator(block, draws_in_pytorch)

    def mark(b: Site, var: Var, value: SSAValue) -> SSAValue:
        if var not in marked:
            return value
        (marker,) = b.add(op := onnx.SumOp.make([value], [value.type]))
        op.attributes[GRADIENT_MARKER] = Text(marked[var])
        return marker.ssa

    translator.on_result = mark
    translator.add(calls, names, values, ends, {*roots, *marked})
    for var, new in capture.updates.items():
        _append(block, ipu.AssignOp.make([values[var], values[new]]), _maker(values[new]))
    for name, var in returned.items():
        _append(block, onnx.OutputOp.make([values[var]], tensor=name), Node(name, "Output"))
    if not returned:
        raise InvalidInputError("the model has no outputs")
    sink_into_branches(block)
    module = ModuleOp(Region(block))
    if not all(weight.data.has_data for weight in capture.weights.values()):
        module.attributes[NO_WEIGHTS] = UnitAttr()
    _record_weights(module, capture, read, _statistics(capture, calls), trains)
    return module


def _maker(value: SSAValue) -> Node:
    assert isinstance(value.owner, Operation)
    return node_of(value.owner)


def _append(block: Block, op: Operation, node: Node) -> Operation:
    op.location = node.location()
    block.add_op(op)
    return op


def _require_unchanged(capture: Capture, roots: Collection[Var]) -> None:
    for var in capture.updates.keys() & roots:
        raise UnsupportedError(
            f"forward changes the weight {capture.weights[var].name!r}, which has a gradient. "
            "Leave the weight alone, and compute with a changed copy"
        )


def _add_sources(capture: Capture, block: Block) -> dict[Var, SSAValue]:
    """Adds an op for each input, weight and constant, and returns their values."""
    ops: dict[Var, Operation] = {}
    for name, var in capture.inputs.items():
        op = onnx.InputOp.make((), [type_of(var)], tensor=name)
        ops[var] = _append(block, op, Node(name, "Input"))
    for var, (name, _, data, _) in capture.weights.items():
        data = _settled(data)
        if var not in capture.updates:
            op = onnx.ParameterOp.make((), [tensor_type(*data.spec)], tensor=name, value=data)
        elif on_tiles(data.dtype):
            op = ipu.ParameterOp.of(tensor=name, value=data)
        else:
            raise UnsupportedError(f"forward changes {name!r}, but the tiles hold no {data.dtype}")
        ops[var] = _append(block, op, Node(name, "Parameter"))
    for var, data in capture.constants.items():
        ops[var] = _append(block, onnx.ConstantOp.of(Dense(_settled(data))), Node("", "Constant"))
    return {var: op.results[0] for var, op in ops.items()}


def _settled(data: Blob) -> Blob:
    """Returns `data`, or a guess where it has none and the driver would not dare to guess.

    In a file, a scalar or a few integers may decide a shape. In a capture none does.
    """
    if data.has_data or (data.shape and data.dtype not in (INT32, INT64)):
        return data
    return Blob.of(np.broadcast_to(np.array(kind(data.dtype) == "f", data.dtype), data.shape))


def _statistics(capture: Capture, calls: Sequence[Call]) -> set[Var]:
    """Returns the buffers from which a batch norm takes its running statistics."""
    makers = {var: call for call in calls for var in vars_in(call.results)}
    pending = list(vars_in(x.arguments.get(f"running_{y}") for x in calls for y in ("mean", "var")))
    for var in pending:
        if (maker := makers.pop(var, None)) and len(maker.read) == 1:  # a view, or a repeat
            pending += maker.read
    return capture.updates.keys() & pending


def _record_weights(
    module: ModuleOp, capture: Capture, read: Collection[Var], statistics: set[Var], trains: bool
) -> None:
    ports: dict[str, PortInfo] = {}
    for var, (name, tied, _, learns) in capture.weights.items():
        marks = set[Mark](["known"] if trains else [])
        if var in capture.updates or (trains and not (learns and var in read)):
            marks.add("untrained")
        if var in statistics:
            marks.add("statistic")
        ports[name] = PortInfo("weight", tied=tied, marks=frozenset(marks))
    record_ports(module, ports)
