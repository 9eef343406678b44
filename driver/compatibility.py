"""Finds out, before the inputs are known, whether a model can be compiled."""

import warnings
from collections.abc import Iterator
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import DYNAMIC_INDEX, ModuleOp
from xdsl.ir import SSAValue

from ..dialects import onnx
from ..dialects.onnx.types import dtype_of, shape_of
from ..dialects.types import is_static
from ..errors import CompileWarning
from ..evaluator.functions import lookup_op
from ..lowering.onnx_prepare.expand_functions import OnnxExpandFunctions
from ..lowering.onnx_prepare.host_planner import free_values
from ..lowering.onnx_prepare.place import require_evaluable
from ..lowering.onnx_rules import has_rule
from ..lowering.onnx_rules.support import inherent_reason
from ..lowering.onnx_rules.unsupported_nodes import UnsupportedNodes
from ..onnx_io.contrib import contrib_op_of
from ..onnx_io.export import schema_of
from ..passes.onnx.freeze_parameters import OnnxFreezeParameters
from ..passes.onnx.support.pins import is_pinned, pin_nodes
from .compiler import lower
from .deciding_inputs import deciding_inputs
from .options.declarations import Options
from .pipeline.phases import phases_done


def check_compatible(module: ModuleOp, options: Options) -> None:
    """Raises an error if the module has a node that is malformed, or that has nowhere to run.

    If shapes are still open, it raises only what no inputs could avoid. The module is rewritten.
    """
    if phases_done(module):
        return
    inputs = (op for op in module.ops if isinstance(op, onnx.InputOp))
    with warnings.catch_warnings(action="ignore", category=CompileWarning):
        if not any(_is_open(op, options) for op in inputs) and not deciding_inputs(module):
            lower(module, options, "onnx")
            return
        pin_nodes(module, options.host_nodes)
        for step in (OnnxFreezeParameters(), OnnxExpandFunctions()):
            step.apply(Context(), module)
    # A contrib op that is still here is waiting for the shapes.
    varying = [op for op in _varying_ops(module) if not contrib_op_of(op)]
    require_evaluable([op for op in varying if not has_rule(op)])
    if not options.host_fallback:
        unsupported = UnsupportedNodes()
        for op in varying:
            if not _may_avoid_fallback(op) and (reason := inherent_reason(op)):
                unsupported.add(op, reason)
        unsupported.raise_if_any()


def _is_open(op: onnx.InputOp, options: Options) -> bool:
    """Whether only the array that it is given will settle the shape of an input."""
    type = op.result.type
    if dtype_of(type) is None or is_static(type) or op.tensor.data in options.shapes:
        return False
    if op.dims is None:
        return True
    extents = zip(shape_of(type) or (), op.dims.data, strict=True)
    return any(extent == DYNAMIC_INDEX and name not in options.dims for extent, name in extents)


def _varying_ops(module: ModuleOp) -> Iterator[onnx.OnnxOp]:
    """The ops that will not fold away: those that need more of the inputs than their shapes."""
    varying: set[SSAValue] = {op.result for op in module.ops if isinstance(op, onnx.InputOp)}
    for op in module.ops:
        if isinstance(op, onnx.ShapeOp | onnx.SizeOp):
            continue
        if isinstance(op, onnx.CustomOp) or not varying.isdisjoint(free_values([op])):
            varying.update(op.results)
            yield from (inner for inner in op.walk() if isinstance(inner, onnx.OnnxOp))


def _may_avoid_fallback(op: onnx.OnnxOp) -> bool:
    """Whether the user wants `op` on the host, or it may yet fold or expand once it has shapes."""
    if is_pinned(op) or lookup_op(op) or isinstance(op, onnx.ShapeOp | onnx.SizeOp):
        return True
    schema: Any = schema_of(type(op)) if op.OP_TYPE and not has_rule(op) else None
    return schema is not None and schema.has_context_dependent_function
