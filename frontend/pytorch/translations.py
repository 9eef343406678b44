"""Keeps what PyTorch's exporter drops because inference does not need it.

That is `detach`, `no_grad`, an embedding's `padding_idx`, attention's dropout, and a batch
norm's training mode.
"""

# PyTorch is an extra, which may be absent, and much of it has no types.
# pyright: basic, reportMissingImports=false

import math
import warnings
from collections.abc import Callable
from typing import Any

import onnx_ir as ir
import onnxscript
import torch

from ...errors import CompileWarning, UnsupportedError
from ...onnx_io.graphcore import DOMAIN

_aten: Any = torch.ops.aten
_op: Any = onnxscript.opset18


@torch.library.custom_op("ipuc::stop_gradient", mutates_args=())
def _stop_gradient(x: torch.Tensor) -> torch.Tensor:
    """`detach`, as an op that the exporter's decompositions leave in place."""
    return x.clone()


_stop_gradient.register_fake(torch.empty_like)
_STOP_GRADIENT: Any = torch.ops.ipuc.stop_gradient.default


def pin_detaches(module: torch.fx.GraphModule) -> None:
    """Puts an op that stops gradients after each `detach`, and each result of `no_grad`."""
    graph = module.graph
    for node in list(graph.nodes):
        if node.target is _aten.detach.default:
            results = [node]
        elif node.target is torch.ops.higher_order.wrap_with_set_grad_enabled and not node.args[0]:
            results = list(node.users)
        else:
            continue
        for result in filter(_may_be_copied, results):
            with graph.inserting_after(result):
                stop = graph.call_function(_STOP_GRADIENT, (result,))
            stop.meta = dict(result.meta)
            for user in list(result.users):
                if user is not stop and user.op != "output":
                    user.replace_input_with(result, stop)
    module.recompile()


def warn_of_lost_no_grad(program: torch.export.ExportedProgram) -> None:
    """Warns if decomposing `program` has dissolved a `no_grad` block that weights flow through."""
    weights = program.graph_signature.inputs_to_parameters
    reached: set[torch.fx.Node] = set()
    for node in program.graph.nodes:
        if node.name in weights or reached.intersection(node.all_input_nodes):
            reached.add(node)
    block = torch.ops.higher_order.wrap_with_set_grad_enabled
    if not any(node.target is block for node in program.graph.nodes) and any(
        block.name() in node.meta.get("torch_fn", ()) for node in reached
    ):
        warnings.warn(
            "this program has lost its no_grad blocks, so gradients will pass through them. "
            "Give ipuc.compile the module itself",
            CompileWarning,
            stacklevel=4,
        )


def _may_be_copied(node: torch.fx.Node) -> bool:
    """Whether `node` is a float tensor that no op writes to."""
    value = node.meta.get("val")
    schemas = (getattr(u.target, "_schema", None) for u in node.users if u.args[:1] == (node,))
    is_written = any(schema is not None and schema.is_mutable for schema in schemas)
    return isinstance(value, torch.Tensor) and value.is_floating_point() and not is_written


def enable_dropout(graph: ir.Graph) -> None:
    """Turns on each Dropout that has no mode, which is how attention's is exported."""
    for node in list(graph.all_nodes()):
        if node.op_type == "Dropout" and len(node.inputs) == 2:
            mode = ir.node("Constant", [], {"value": ir.tensor(True, ir.DataType.BOOL)})
            node.prepend(mode)
            node.resize_inputs(3)
            node.replace_input_with(2, mode.outputs[0])


def translation_table(differentiated: bool) -> dict[Any, Callable[..., Any]]:
    """Our translations of PyTorch's ops to ONNX, for `torch.onnx.export`."""
    table: dict[Any, Callable[..., Any]] = {
        _aten._native_batch_norm_legit_functional.default: _batch_norm,
        _aten._native_batch_norm_legit.no_stats: _batch_norm_without_statistics,
    }
    if differentiated:
        table |= {_STOP_GRADIENT: _detach, _aten.embedding.default: _embedding}
    return table


def _detach(x):
    # The exporter records only ops that have a schema, so this one starts as another.
    node = _op.Identity(x).producer()
    node.domain, node.op_type, node.version = DOMAIN, "Detach", 1
    return node.outputs[0]


def _embedding(
    weight, indices, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
):
    if scale_grad_by_freq:
        raise UnsupportedError("an embedding with scale_grad_by_freq cannot be trained")
    rows = _op.Gather(weight, indices)
    if padding_idx < 0:
        return rows
    is_padding = _op.Unsqueeze(_op.Equal(indices, padding_idx), [-1])
    return _op.Where(is_padding, _detach(rows), rows)


def _batch_norm(x, weight, bias, mean, variance, training: bool, momentum: float, eps: float):
    weight = _per_channel(x, 1.0) if weight is None else weight
    bias = _per_channel(x, 0.0) if bias is None else bias
    if not training:
        y = _op.BatchNormalization(x, weight, bias, mean, variance, epsilon=eps)
        return y, mean, variance, _op.Identity(mean), _op.Identity(variance)
    # ONNX averages the biased variance, and PyTorch the unbiased one.
    if all(isinstance(extent, int) for extent in x.shape):
        count = _op.Constant(value_float=float(math.prod(x.shape) // x.shape[1]))
    else:
        count = _op.Cast(_op.Div(_op.Size(x), _op.Size(mean)), to=ir.DataType.FLOAT)
    bias_factor = _op.CastLike(_op.Div(_op.Sub(count, 1.0), count), variance)
    biased = _op.Mul(variance, bias_factor)
    y, new_mean, new_biased = _op.BatchNormalization(
        x, weight, bias, mean, biased, epsilon=eps, momentum=1 - momentum, training_mode=True
    )
    # Only PyTorch's own backward pass reads the second and the third result.
    return y, _op.Identity(mean), _op.Identity(variance), new_mean, _op.Div(new_biased, bias_factor)


def _batch_norm_without_statistics(x, weight, bias, training: bool, momentum: float, eps: float):
    mean, variance = _per_channel(x, 0.0), _per_channel(x, 1.0)
    return _batch_norm(x, weight, bias, mean, variance, True, momentum, eps)[:3]


def _per_channel(x, value: float):
    return _op.Expand(
        _op.CastLike(_op.Constant(value_float=value), x), _op.Shape(x, start=1, end=2)
    )
