"""Which of a model's initializers its exporter meant to be trained."""

import re
import warnings
from collections.abc import Container, Iterable, Mapping
from dataclasses import replace

import numpy as np
from onnx import GraphProto, ModelProto, StringStringEntryProto, helper
from xdsl.dialects.builtin import ModuleOp

from ..dialects import onnx
from ..dialects.blobs import Blob
from ..dialects.ports import PortInfo, mark_ports, ports_of, record_ports
from ..errors import CompileWarning
from ..target.dtypes import kind
from ..utils.grouping import Finding, grouped_lines
from .older_exporter import OlderExport

_FROZEN = "ipuc.frozen"
"""The metadata of a PyTorch parameter that does not require a gradient. PyTorch records none."""
_EXACT = "ipuc.exact_parameters"
"""The metadata of a graph that is known to have no parameter merged or folded away."""
_TIED = "ipuc.tied:"
"""With a further name of a tied weight, the metadata of a graph that gives its initializer."""
_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
_FX_NODE = "pkg.torch.onnx.fx_node"
_SPEC = re.compile(r"^(\w+): (\w+) target='(.*?)'", re.MULTILINE)


def mark_weights(model: ModelProto, module: ModuleOp) -> None:
    """Records what the exporter says of the initializers, and warns of parameters that it lost.

    `module` is the model, just imported.
    """
    graph = model.graph
    floats = {
        op.tensor.data: op.value.data
        for op in module.ops
        if isinstance(op, onnx.ParameterOp) and kind(op.value.data.spec.dtype) == "f"
    }
    record = _PyTorchRecord(graph)
    known, lost = record.exported() & floats.keys(), record.lost_parameters()
    mark_ports(module, "untrained", known - record.weights(floats))
    remedy = "optimize=False"
    if model.producer_name == "pytorch" and record.is_empty:
        older = OlderExport(model)
        buffers = older.possible_buffers() & floats.keys()
        mark_ports(module, "maybe_buffer", buffers)
        known = floats.keys() - buffers
        lost = {name for name, kept in older.merged.items() if kept in floats}
        remedy = "training=TrainingMode.TRAINING and do_constant_folding=False"
    mark_ports(module, "known", known)
    if lost:
        _warn(
            f"PyTorch's exporter merged or folded away {_listed(lost, 'parameter')}, so training "
            f"this file will not follow PyTorch. Export with {remedy}, or give ipuc.compile "
            "the module itself"
        )
    _warn_of_stale_buffers(graph)


def record_weights(graph: GraphProto, learning: Container[str], ties: Mapping[str, str]) -> None:
    """Writes into `graph` which of its initializers learn, and the first name of each tied one."""
    graph.metadata_props.add(key=_EXACT, value="true")
    for tied, first in ties.items():
        graph.metadata_props.add(key=_TIED + tied, value=first)
    for tensor in graph.initializer:
        info = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        info.metadata_props.add(key=_KIND, value="PARAMETER")
        if tensor.name not in learning:
            info.metadata_props.add(key=_FROZEN, value="true")
        graph.value_info.append(info)


def record_ties(graph: GraphProto, module: ModuleOp) -> None:
    """Records the further names that the graph's metadata gives each tied weight."""
    ports = ports_of(module)
    for key, name in _as_dict(graph.metadata_props).items():
        if key.startswith(_TIED):
            port = ports.get(name, PortInfo("weight"))
            ports[name] = replace(port, tied=(*port.tied, key.removeprefix(_TIED)))
    record_ports(module, ports)


def _warn_of_stale_buffers(graph: GraphProto) -> None:
    """Warns of the buffers that PyTorch's `forward` updates, and that its export only reads."""
    read = {name for node in graph.node for name in node.input}
    updated = {name for _, role, name in _signature(graph) if role == "BUFFER_MUTATION"}
    kept: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type == "BatchNormalization" and len(node.output) > 1:
            kept.update(node.input[3:])
        elif kept.intersection(node.output):
            kept.update(node.input)
    if stale := (updated & read) - kept:
        _warn(
            f"PyTorch updates {_listed(stale, 'buffer')}, in each call, but the export does not. "
            "If they are a batch norm's, it runs as in eval(): give ipuc.compile the module "
            "itself. Make any other an input and an output, and pair the two in state"
        )


class _PyTorchRecord:
    """What `torch.onnx.export` says of a graph's initializers. It is empty for other exporters."""

    def __init__(self, graph: GraphProto) -> None:
        self._graph = graph
        self._initializers = {tensor.name for tensor in graph.initializer}
        self._metadata = {
            info.name: _as_dict(info.metadata_props)
            for info in (*graph.value_info, *graph.input)
            if info.name in self._initializers
        }
        self._is_exact = _EXACT in _as_dict(graph.metadata_props)
        self._specs = _signature(graph)
        self._placeholders = {name: fx for fx, role, name in self._specs if role == "PARAMETER"}
        self._parameters = self._placeholders.keys() | {
            name for name, entries in self._metadata.items() if entries.get(_KIND) == "PARAMETER"
        }

    @property
    def is_empty(self) -> bool:
        return not self._specs and not self._parameters and not self._is_exact

    def exported(self) -> set[str]:
        """The initializers that PyTorch wrote, without any that were added to the file later."""
        if self.is_empty:
            return set()
        nodes = (n for n in self._graph.node if _FX_NODE in _as_dict(n.metadata_props))
        read = {name for node in nodes for name in node.input}
        return self._initializers & (read | self._metadata.keys() | self._parameters)

    def weights(self, blobs: Mapping[str, Blob]) -> set[str]:
        """Those of these initializers that are parameters which learn, or stand in for one."""
        folded = {name for name in blobs if self._folded_from(name)}
        varied = {name for name in folded if _varies(blobs[name])}
        # A constant may be folded from a parameter's shape or type, as a missing bias is. So one
        # that repeats a number is a weight only if nothing else is left of its parameter.
        left = self._initializers.union(*map(self._folded_from, varied))
        stand_ins = varied | {name for name in folded if self._folded_from(name) - left}
        weights = stand_ins | (self._parameters & blobs.keys())
        return {name for name in weights if _FROZEN not in self._metadata.get(name, {})}

    def lost_parameters(self) -> set[str]:
        """The parameters that the exporter's optimiser merged, folded or dropped."""
        if self._is_exact:
            return set()
        folded = {source for name in self._initializers for source in self._folded_from(name)}
        absent = self._placeholders.keys() - self._initializers
        # Any export lacks the unused parameters, and all but one name of a tied one. Only the
        # optimiser makes initializers of its own, and it may not say what it made them of.
        if self.exported() - self._parameters <= {name for _, _, name in self._specs}:
            calls = (_as_dict(node.metadata_props).get(_FX_NODE, "") for node in self._graph.node)
            used = {fx for call in calls for fx in re.findall(r"%(\w+)", call)}
            absent = {name for name in absent if self._placeholders[name] in used}
        return folded | absent

    def _folded_from(self, name: str) -> set[str]:
        sources = "" if self._is_exact else self._metadata.get(name, {}).get(_FOLDED_FROM, "")
        return self._parameters.intersection(re.findall(r"'(.*?)'", sources))


def _varies(blob: Blob) -> bool:
    """Whether `blob` has more than one number, as is likely if it has no data."""
    return not blob.has_data or bool(np.any(blob.array.flat[:1] != blob.array))


def _signature(graph: GraphProto) -> list[tuple[str, str, str]]:
    """The placeholder, the role and the name of each tensor of the exported PyTorch module."""
    return _SPEC.findall(_as_dict(graph.metadata_props).get(_SIGNATURE, ""))


def _as_dict(entries: Iterable[StringStringEntryProto]) -> Mapping[str, str]:
    return {entry.key: str(entry.value) for entry in entries}


def _listed(names: Iterable[str], noun: str) -> str:
    return grouped_lines(Finding(name, "", "", noun) for name in sorted(names))[0]


def _warn(message: str) -> None:
    warnings.warn(message, CompileWarning, stacklevel=2)
