"""PopART holds int64 data as int32. A session does so too, and refuses what that would change."""

import numpy as np
from onnx import ModelProto, numpy_helper

from ...target.dtypes import Array
from .errors import popart_runtime_error
from .rewriter import nested_graphs


def narrowed(what: str, array: Array) -> Array:
    """Returns an int64 array as int32. Raises if an element does not fit."""
    narrow = array.astype(np.int32)
    if (changed := array[narrow != array]).size:
        raise popart_runtime_error(
            f"The int64 {what} holds {changed[0]}, which does not fit the int32 that it is used as"
        )
    return narrow


def check_constants(model: ModelProto, ids: set[str]) -> None:
    """Raises if one of the int64 tensors `ids` is a constant that does not fit int32."""
    for graph in nested_graphs(model.graph):
        tensors = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                tensors[node.output[0]] = node.attribute[0].t
        for id in sorted(ids & tensors.keys()):
            narrowed(f"constant {id!r}", numpy_helper.to_array(tensors[id]))
