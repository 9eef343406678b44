"""Which of a model's initializers its exporter meant to be trained."""

import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np
from onnx import GraphProto, ModelProto, StringStringEntryProto
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue, Use

from ..dialects import onnx
from ..dialects.training import UNTRAINED, record_names
from ..errors import CompileWarning
from ..target.dtypes import Array, kind
from ..utils.grouping import Finding, grouped_lines

FROZEN = "ipuc.frozen"
"""The metadata of a PyTorch parameter that does not require a gradient. PyTorch records none."""
EXACT = "ipuc.exact_parameters"
"""The metadata of a graph that is known to have no parameter merged or folded away."""

_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
_FX_NODE = "pkg.torch.onnx.fx_node"
_SPEC = re.compile(r"^(\w+): (\w+) target='(.*?)'", re.MULTILINE)

_EPSILON, _MASK = 1e-4, -1e4
_SCALAR_ROLES: Mapping[tuple[type, int], str] = {
    (onnx.PowOp, 1): "an exponent",
    (onnx.DivOp, 1): "a divisor",
    (onnx.ClipOp, 1): "a bound",
    (onnx.ClipOp, 2): "a bound",
    (onnx.WhereOp, 1): "a fill value",
    (onnx.WhereOp, 2): "a fill value",
}
"""What a single number most likely is, by the op that reads it and its position there."""


def mark_untrained(model: ModelProto, module: ModuleOp, frozen: Collection[str]) -> None:
    """Records the initializers that are no weights, and warns where training may go astray.

    `module` is the model, just imported. No warning calls one of `frozen` a likely constant.
    """
    graph = model.graph
    floats = {
        op.tensor.data: op
        for op in module.ops
        if isinstance(op, onnx.ParameterOp) and kind(op.value.data.spec.dtype) == "f"
    }
    record = _PyTorchRecord(graph)
    exported = record.exported()
    weights = record.weights({name: op.value.data.array for name, op in floats.items()})
    record_names(module, UNTRAINED, (exported & floats.keys()) - weights)
    if lost := record.lost_parameters():
        _warn(
            f"PyTorch's exporter merged or folded away {_listed(lost, 'parameter')}, so training "
            "this file will not follow PyTorch. Export with optimize=False, or give ipuc.compile "
            "the module itself"
        )
    warn_of_stale_buffers(graph)
    suspects = [
        Finding(name, "", role, "initializer")
        for name, op in floats.items()
        if name not in exported and name not in frozen
        if (role := _constant_role(op.result, op.value.data.array))
    ]
    if suspects:
        _warn(
            "these are trained, but look like constants. If they are, list them in frozen "
            f"(--freeze): {'; '.join(grouped_lines(suspects))}"
        )


def warn_of_stale_buffers(graph: GraphProto) -> None:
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
        self._is_exact = EXACT in _as_dict(graph.metadata_props)
        self._specs = _signature(graph)
        self._placeholders = {name: fx for fx, role, name in self._specs if role == "PARAMETER"}
        self._parameters = self._placeholders.keys() | {
            name for name, entries in self._metadata.items() if entries.get(_KIND) == "PARAMETER"
        }

    def exported(self) -> set[str]:
        """The initializers that PyTorch wrote, without any that were added to the file later."""
        if not self._specs and not self._parameters:
            return set()
        nodes = (n for n in self._graph.node if _FX_NODE in _as_dict(n.metadata_props))
        read = {name for node in nodes for name in node.input}
        return self._initializers & (read | self._metadata.keys() | self._parameters)

    def weights(self, arrays: Mapping[str, Array]) -> set[str]:
        """Those of these initializers that are parameters which learn, or stand in for one."""
        folded = {name for name in arrays if self._folded_from(name)}
        varied = {name for name in folded if np.any(arrays[name].flat[:1] != arrays[name])}
        # A constant may be folded from a parameter's shape or type, as a missing bias is. So one
        # that repeats a number is a weight only if nothing else is left of its parameter.
        left = self._initializers.union(*map(self._folded_from, varied))
        stand_ins = varied | {name for name in folded if self._folded_from(name) - left}
        weights = stand_ins | (self._parameters & arrays.keys())
        return {name for name in weights if FROZEN not in self._metadata.get(name, {})}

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


def _signature(graph: GraphProto) -> list[tuple[str, str, str]]:
    """The placeholder, the role and the name of each tensor of the exported PyTorch module."""
    return _SPEC.findall(_as_dict(graph.metadata_props).get(_SIGNATURE, ""))


def _as_dict(entries: Iterable[StringStringEntryProto]) -> Mapping[str, str]:
    return {entry.key: str(entry.value) for entry in entries}


def _constant_role(value: SSAValue, array: Array) -> str | None:
    """The kind of constant that an initializer seems to be, from its data and its uses."""
    for use in _uses_through_casts(value):
        is_added = isinstance(use.operation, onnx.AddOp | onnx.MaxOp)
        if array.size == 1:
            if role := _SCALAR_ROLES.get((type(use.operation), use.index)):
                return role
            if is_added and 0 < float(array.item()) <= _EPSILON:
                return "an epsilon"
        if (is_added or array.size == 1) and np.any(array <= _MASK):
            return "a mask"
    return None


def _uses_through_casts(value: SSAValue) -> Iterator[Use]:
    for use in value.uses:
        op = use.operation
        if isinstance(op, onnx.CastOp | onnx.CastLikeOp | onnx.IdentityOp) and use.index == 0:
            yield from _uses_through_casts(op.results[0])
        else:
            yield use


def _listed(names: Iterable[str], noun: str) -> str:
    return grouped_lines(Finding(name, "", "", noun) for name in sorted(names))[0]


def _warn(message: str) -> None:
    warnings.warn(message, CompileWarning, stacklevel=2)
