"""Finds the first node whose result differs from the reference's, after `--compare` has failed."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx

from ..dialects.module import Node
from ..driver.options.declarations import Options
from ..errors import Error, ExecutionError
from ..evaluator.comparison import compare
from ..onnx_io.files import read_model
from ..onnx_io.node_order import in_dependency_order, tensors_read
from .compare import reference_outputs
from .tensor_files import flatten

_TENSORS_PER_RUN = 256
"""How many inner tensors are asked for at once. It is halved while they do not fit."""
_MAX_UNSEEN = 8
"""The search gives up after so many tensors that cannot be returned even alone."""


@dataclass(frozen=True)
class MismatchSearch:
    """A search that reruns a model with its inner tensors as outputs, and compares each."""

    model: Path
    reference: Path
    inputs: Mapping[str, Any]
    options: Options
    tolerance: float | None
    run: Callable[[Options], Mapping[str, Any]]
    """Compiles the model with these options, and runs it on the inputs."""

    def first_mismatch(self, differing: Collection[str]) -> str:
        """A sentence that names the first wrong node that feeds one of the `differing` outputs."""
        known = {name for node in read_model(self.reference)[0].graph.node for name in node.output}
        nodes = _ancestors(read_model(self.model)[0].graph, differing)
        producers = {name: node for node in nodes for name in node.output if name and name in known}
        pending, size = list(producers), _TENSORS_PER_RUN
        unseen: list[str] = []
        while names := pending[:size]:
            try:
                found = next(self._mismatches(names), None)
            except Error:
                if len(names) > 1:
                    size = (len(names) + 1) // 2
                    continue
                found = None
                unseen += names
                if len(unseen) > _MAX_UNSEEN:
                    return "no first node to differ is known: inner tensors cannot be returned"
            if found is not None:
                name, verdict = found
                node = Node(producers[name].name, producers[name].op_type)
                gap = f" (not seen before it: {', '.join(map(repr, unseen))})" if unseen else ""
                return f"the first to differ is {node}, in its result {name!r}: {verdict}{gap}"
            del pending[:size]
        if unseen:
            return f"no node that could be seen departs; not seen: {', '.join(map(repr, unseen))}"
        return "no node departs once inner tensors are returned, so suspect a pass that fuses nodes"

    def _mismatches(self, names: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Each of the tensors `names` that differs from the reference's, with the verdict on it."""
        outputs = self.run(replace(self.options, outputs=tuple(names)))
        _, expected = reference_outputs(self.reference, self.inputs, names)
        for name in names:
            if name not in outputs:
                raise ExecutionError(f"{name!r} was not returned")
            ours, theirs = flatten({name: outputs[name]}), flatten({name: expected[name]})
            for part in ours | theirs:
                actual, wanted = ours.get(part), theirs.get(part)
                result = compare(actual, wanted, self.tolerance, self.options.precision)
                if not result.agrees:
                    yield name, result.verdict


def _ancestors(graph: onnx.GraphProto, tensors: Collection[str]) -> list[onnx.NodeProto]:
    """The nodes that `tensors` are computed from, in dependency order."""
    needed = set(tensors)
    nodes: list[onnx.NodeProto] = []
    for node in reversed(in_dependency_order(graph.node)):
        if needed.intersection(filter(None, node.output)):
            nodes.append(node)
            needed.update(tensors_read(node))
    return nodes[::-1]
