"""Compares each quantised node of a model with onnxruntime, on onnxruntime's own inputs.

    .venv/bin/python benchmarks/quantised_nodes.py build/models/minilm-int8.onnx

In a whole model a difference in rounding spreads, and can hide a fault, so each node runs alone.
In both the fast and the checked run, integer products must be exact, quantised values within 1,
and floats within a relative 1e-6.
The inputs come from the .npz file beside the model.
"""

from pathlib import Path

import click
import numpy as np
import onnx
import onnxruntime
from onnx import helper
from tables import print_table

import ipuc

INTEGER_TOLERANCES = {
    "ConvInteger": 0,
    "DequantizeLinear": 0,
    "DynamicQuantizeLinear": 1,
    "MatMulInteger": 0,
    "QGemm": 1,
    "QuantizeLinear": 1,
} | {
    f"QLinear{op}": 1
    for op in (
        *("Add", "AveragePool", "Concat", "Conv", "GlobalAveragePool", "LeakyRelu"),
        *("MatMul", "Mul", "Sigmoid", "Softmax", "Where"),
    )
}
FLOAT_TOLERANCE = 1e-6
Values = dict[str, np.ndarray]


def onnxruntime_session(model: str | bytes, optimised: bool) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    if not optimised:
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Without this, products of uint8 and int8 saturate on processors that lack VNNI.
    settings.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, settings)


def onnxruntime_values(model: onnx.ModelProto, feeds: Values, names: list[str]) -> Values:
    """What onnxruntime computes for the tensors `names`."""
    probed = onnx.ModelProto()
    probed.CopyFrom(model)
    del probed.graph.output[:]
    probed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime_session(probed.SerializeToString(), optimised=False)
    return dict(zip(names, map(np.asarray, session.run(names, feeds)), strict=True))


def single_node_model(
    node: onnx.NodeProto, model: onnx.ModelProto, values: Values
) -> onnx.ModelProto:
    """A model of one node, whose weights stay weights."""

    def declare(name: str) -> onnx.ValueInfoProto:
        element = helper.np_dtype_to_tensor_dtype(values[name].dtype)
        return helper.make_tensor_value_info(name, element, values[name].shape)

    inputs = [declare(name) for name in dict.fromkeys(node.input) if name in values]
    weights = [weight for weight in model.graph.initializer if weight.name in node.input]
    graph = helper.make_graph([node], "node", inputs, list(map(declare, node.output)), weights)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


def error(found: np.ndarray, wanted: np.ndarray) -> float:
    """The largest error: absolute for integers, and relative for floats."""
    if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
        return np.inf
    gap = np.abs(found.astype(np.float64) - wanted.astype(np.float64))
    if wanted.dtype.kind not in "iu":
        gap = gap / np.maximum(np.abs(wanted.astype(np.float64)), np.finfo(np.float32).tiny)
    return float(gap.max(initial=0))


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
def main(path: Path) -> None:
    model = onnx.load(path)
    nodes = [node for node in model.graph.node if node.op_type in INTEGER_TOLERANCES]
    if not nodes:
        raise click.ClickException(f"{path} has no quantised node")
    names = {name for node in nodes for name in (*node.input, *node.output) if name}
    names -= {weight.name for weight in model.graph.initializer}
    values = onnxruntime_values(model, dict(np.load(path.with_suffix(".npz"))), sorted(names))
    errors: dict[str, list[float]] = {}
    failed: dict[str, None] = {}
    for node in nodes:
        executable = ipuc.compile(single_node_model(node, model, values), host_fallback=False)
        feeds = {name: values[name] for name in node.input if name in values}
        runs = [executable.run(feeds, checked=checked) for checked in (False, True)]
        worst = 0.0
        for name in node.output:
            gap = float(np.max([error(run[name], values[name]) for run in runs]))
            is_integer = values[name].dtype.kind in "iu"
            if not gap <= (INTEGER_TOLERANCES[node.op_type] if is_integer else FLOAT_TOLERANCE):
                failed[node.name or name] = None
            worst = max(worst, gap)
        errors.setdefault(node.op_type, []).append(worst)
    rows = ([op, len(gaps), gaps.count(0), f"{max(gaps):g}"] for op, gaps in sorted(errors.items()))
    print_table(["Op", "Nodes", "Exact", "Largest error"], rows)
    if failed:
        raise click.ClickException(f"these nodes disagree: {', '.join(failed)}")


if __name__ == "__main__":
    main()
