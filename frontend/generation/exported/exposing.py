"""Rewrites a decoder so that its controls stand outside its subgraphs and its fused ops."""

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ....dialects import onnx
from ....dialects.attributes import Ints
from ....dialects.module import node_of
from ....dialects.onnx.types import shape_of
from ....onnx_io.builder import Builder, Value
from ....onnx_io.inference import Inference
from ....passes.onnx.support.misfit_branches import inline_branch
from ....passes.rewriting import blamed_on, replace_op
from ....target.dtypes import INT64
from ..model import refuse
from .controls import ControlFunction, Controls
from .decoder import GROUP_QUERY_ATTENTION, Decoder, op_type
from .extents import Sizes, types_at

_ROTARY = {
    ("com.microsoft", GROUP_QUERY_ATTENTION): (9, 7, 8),
    ("com.microsoft", "RotaryEmbedding"): (1, 2, 3),
    ("", "RotaryEmbedding"): (3, 1, 2),
}
"""Where each op takes positions, and the tables of cosines and sines that it looks them up in."""


def node_inputs(op: onnx.OnnxOp) -> list[SSAValue | None]:
    """Returns the inputs in the node's own positions, with None for each that it leaves out."""
    return op.node_inputs if isinstance(op, onnx.CustomOp) else op.positional_operands


def take_constant_branches(module: ModuleOp) -> Controls:
    """Replaces each If whose condition is a constant by its branch, and returns the controls."""
    controls = Controls(module)
    for op in module.ops:
        if isinstance(op, onnx.IfOp) and op.cond in controls.constants:
            (condition,) = ControlFunction(controls, [op.cond])(Sizes(0, 0), *np.zeros((2, 0)))
            with blamed_on(op):
                values = inline_branch(op, bool(condition.all()), branch := Block())
            Rewriter.inline_block(branch, InsertPoint.before(op))
            replace_op(op, values)
            return take_constant_branches(module)
    return controls


def look_up_angles(module: ModuleOp, decoder: Decoder, controls: Controls) -> set[SSAValue]:
    """Gives each op whose rotary tables are controls only their rows for its own tokens.

    The tables of a short and of a long text differ in shape, and those rows do not. Returns the
    new positions, which count the rows.
    """
    counters, types = set[SSAValue](), None
    for op in (op for op in controls.data_ops if isinstance(op, onnx.OnnxOp)):
        domain = op.domain.data if isinstance(op, onnx.CustomOp) else op.DOMAIN
        if (places := _ROTARY.get((domain, op_type(op)))) is None:
            continue
        inputs = node_inputs(op)
        inputs += [None] * (max(places) + 1 - len(inputs))
        given, cos, sin = (inputs[place] for place in places)
        if not (cos and sin and {cos, sin} & controls.values and (given or domain)):
            continue
        types = types or types_at(module, decoder.shapes(1, Sizes(1, 1)))
        b = Builder(Block(), op.location, Inference())
        x, tables = Value(b, op.operands[0]), [Value(b, cos), Value(b, sin)]
        if given and len(shape_of(types[given]) or ()) == 2:
            positions = Value(b, given)
        else:
            length = x.extent(-2)
            if given:
                starts = Value(b, given)
            else:
                last = Value(b, inputs[5] or x.ssa).cast(INT64)
                starts = b.op("Sub", b.op("Add", last, b.constant(1)), b.scalar(length))
            positions = b.op("Add", starts.reshape(-1, 1), b.range(length))
            positions = b.op("Expand", positions, b.ints(x.extent(0), 1))
        is_contrib = isinstance(op, onnx.CustomOp)
        turned = op.node_attributes.get("rotary_embedding_dim") if is_contrib else None
        if turned and (shape_of(types[cos]) or ())[-1:] != (turned // 2,):
            refuse(f"the tables of {node_of(op)} depend on the length, and are wider than it reads")
        rows = b.range(b.op("Size", positions))
        counter = b.op("Reshape", rows, b.op("Shape", positions))
        looked_up = [b.op("Gather", table, positions.reshape(-1)) for table in tables]
        for place, value in zip(places, (counter, *looked_up), strict=True):
            inputs[place] = value.ssa
        op.operands = [value for value in inputs if value is not None]
        if isinstance(op, onnx.CustomOp):
            op.absent = Ints(tuple(place for place, value in enumerate(inputs) if value is None))
        Rewriter.inline_block(b.block, InsertPoint.before(op))
        counters.add(counter.ssa)
    return counters
