"""Copies a model with all its data, and with new values in its initializers."""

import copy
from collections.abc import Mapping

from onnx import GraphProto, ModelProto, numpy_helper

from ..target.dtypes import Array
from .files import ModelSource, read_model, read_whole_model
from .subgraph_weights import subgraphs, weight_names


def whole_model(source: ModelSource) -> ModelProto:
    """A copy of the model that holds all its data."""
    model, path = read_model(source)
    return copy.deepcopy(model) if path is None else read_whole_model(path)


def with_weights(source: ModelSource, weights: Mapping[str, Array]) -> ModelProto:
    """A copy of the model in which the initializers named in `weights` have those values."""
    model = whole_model(source)
    names = weight_names(model)
    for scope, graph in subgraphs(model):
        _set_initializers(graph, {n: weights[w] for n, w in names[scope].items() if w in weights})
    _set_initializers(model.graph, weights)
    return model


def set_default(graph: GraphProto, name: str, value: Array) -> None:
    """Makes `value` the initializer of the input `name`."""
    names = [t.name for t in graph.initializer] + [s.values.name for s in graph.sparse_initializer]
    if name not in names:
        graph.initializer.add(name=name)
    _set_initializers(graph, {name: value})


def _set_initializers(graph: GraphProto, weights: Mapping[str, Array]) -> None:
    for sparse in [s for s in graph.sparse_initializer if s.values.name in weights]:
        graph.initializer.add(name=sparse.values.name)
        graph.sparse_initializer.remove(sparse)
    for tensor in graph.initializer:
        if tensor.name in weights:
            tensor.CopyFrom(numpy_helper.from_array(weights[tensor.name], tensor.name))
