"""PopART holds int64 data as int32. A session does so too, and refuses what that would change."""

import warnings
from collections import ChainMap

import numpy as np
from onnx import ModelProto, helper, numpy_helper
from xdsl.ir import Block, SSAValue

from ...dialects.module import node_of
from ...dialects.onnx import ConstantOp, OnnxOp
from ...onnx_io.element_types import typed_alike
from ...onnx_io.importer import Importer, opsets_of
from ...onnx_io.popart_meaning import PopartMeaning
from ...onnx_io.tensors import import_type
from ...target.dtypes import Array
from .errors import popart_runtime_error


def narrowed(what: str, array: Array) -> Array:
    """Returns an int64 array as int32. Raises if an element does not fit."""
    narrow = array.astype(np.int32)
    if (changed := array[narrow != array]).size:
        raise popart_runtime_error(
            f"The int64 {what} holds {changed[0]}, which does not fit the int32 that it is used as"
        )
    return narrow


def check_narrowing(model: ModelProto) -> set[str]:
    """Returns the int64 inputs of `model` whose elements a session goes on to use as int32.

    Raises if a constant or a weight that is used so does not fit.
    """
    graph, popart, block = model.graph, PopartMeaning.of(model, training=False), Block()
    values = ChainMap[str, SSAValue | None]()
    weights = {tensor.name: tensor for tensor in graph.initializer}
    types = {info.name: info.type for info in graph.input}
    types |= {id: helper.make_tensor_type_proto(x.data_type, x.dims) for id, x in weights.items()}
    for id, type in types.items():
        values[id] = block.insert_arg(import_type(type), len(block.args))
    with warnings.catch_warnings(action="ignore"):
        Importer(opsets_of(model.opset_import), popart=popart).add_nodes(graph.node, values, block)
    ids, reached = {value: id for id, value in reversed([*values.items()])}, set[SSAValue]()
    for value in (pending := popart.narrowed):
        if value in reached:
            continue
        reached.add(value)
        if isinstance(op := value.owner, ConstantOp):
            narrowed(f"constant {ids.get(value) or node_of(op).name!r}", op.value.array)
        elif isinstance(op, OnnxOp):
            pending += (x for result, _, alike in typed_alike(op) if result is value for x in alike)
        elif (id := ids.get(value)) in weights:
            narrowed(f"constant {id!r}", numpy_helper.to_array(weights[id]))
    return {id for id in types if values[id] in reached}
