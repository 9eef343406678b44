"""Exported programs as subjects of a capture."""

# pyright: basic, reportMissingImports=false

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from ...errors import InvalidInputError, UnsupportedError
from ..graph import Origin
from ..internals import aten, pytree
from .origins import Origins, is_the_users
from .subject import Subject

_FRAME = re.compile(r'File "(.*?)", line (\d+)')


@dataclass(frozen=True)
class _ProgramSubject(Subject):
    """A program, whose nodes know where in the module they came from."""

    outputs: Any
    """The structure of the results, or a name for each of the tensors among them."""
    dims: dict[tuple[str, int], str]
    """The names of the open axes of the inputs."""
    has_modes = False

    def call(self, arguments: dict[str, Any], origins: Origins | None) -> Any:
        flat = pytree.tree_leaves(self.split(arguments))
        results = _Interpreter(self.module, origins).run(*flat, enable_io_processing=False)
        if isinstance(self.outputs, list):
            return dict(zip(self.outputs, filter(torch.is_tensor, results), strict=True))
        return pytree.tree_unflatten(results, self.outputs)

    def is_resizable(self, name: str, axis: int) -> bool:
        return (name, axis) in self.dims

    def dim_name(self, name: str, axis: int) -> str | None:
        return self.dims.get((name, axis))


class _Interpreter(torch.fx.Interpreter):
    def __init__(self, module: torch.nn.Module, origins: Origins | None) -> None:
        super().__init__(module)
        self._origins, self.extra_traceback = origins, False

    def run_node(self, n: torch.fx.Node) -> Any:
        if self._origins is None:
            return self._run_node(n)
        paths = (path for path, _ in n.meta.get("nn_module_stack", {}).values())
        places = _FRAME.findall(n.meta.get("stack_trace") or "")
        own = [f"{os.path.basename(file)}:{line}" for file, line in places if is_the_users(file)]
        with self._origins.within(Origin(tuple(filter(None, paths)), "".join(own[-1:]))):
            return self._run_node(n)

    def _run_node(self, n: torch.fx.Node) -> Any:
        """Runs a node, which is still a `detach` if decomposing has made an alias of one."""
        result = super().run_node(n)
        was_detach = str(n.meta.get("original_aten")) == str(aten.detach.default)  # it is a copy
        return result.detach() if was_detach else result


def of_program(program: ExportedProgram, is_differentiated: bool) -> _ProgramSubject:
    if program.example_inputs is None:
        raise InvalidInputError("the ExportedProgram has no example_inputs: set them")
    if is_differentiated:
        _require_gradients_kept(program)
    args, kwargs = program.example_inputs
    named = getattr(program.module_call_graph[0].signature, "forward_arg_names", None) or ()
    names = (*named, *(f"args_{n}" for n in range(len(named), len(args))))[: len(args)]
    arguments = dict(zip(names, args, strict=True)) | kwargs
    subject = _ProgramSubject(program.module(), arguments, names, program.call_spec.out_spec, {})
    fed = {
        x.arg.name for x in program.graph_signature.input_specs if x.kind == InputKind.USER_INPUT
    }
    values = (node.meta.get("val") for node in program.graph.nodes if node.name in fed)
    shapes = [value.shape for value in values if torch.is_tensor(value)]
    return replace(subject, dims=_open_axes(list(subject.tensors()), shapes))


def of_onnx_program(source: Any) -> Subject:
    """Returns the program that an `ONNXProgram` was made of, with the names that ONNX has."""
    subject, graph = of_program(source.exported_program, True), source.model.graph
    names, outputs = ([str(x.name) for x in ports] for ports in (graph.inputs, graph.outputs))
    own = iter(names)
    leaves = pytree.tree_leaves(subject.split(subject.arguments))
    flat = {next(own) if torch.is_tensor(x) else f"#{n}": x for n, x in enumerate(leaves)}
    dims = _open_axes(names, [x.shape for x in graph.inputs])
    return replace(subject, arguments=flat, positional=tuple(flat), outputs=outputs, dims=dims)


def _open_axes(names: Sequence[str], shapes: Sequence[Any]) -> dict[tuple[str, int], str]:
    return {
        (name, axis): str(extent)
        for name, shape in zip(names, shapes, strict=True)
        for axis, extent in enumerate(shape)
        if not isinstance(extent, int)
    }


def _require_gradients_kept(program: ExportedProgram) -> None:
    """Raises if making `program` has dissolved something that decides its gradients."""
    weights = program.graph_signature.inputs_to_parameters
    reached: set[torch.fx.Node] = set()
    for node in program.graph.nodes:
        if node.name in weights or reached.intersection(node.all_input_nodes):
            reached.add(node)
    block = torch.ops.higher_order.wrap_with_set_grad_enabled
    if not any(node.target is block for node in program.graph.nodes) and any(
        block.name() in node.meta.get("torch_fn", ()) for node in reached
    ):
        raise UnsupportedError(
            "this program has lost its no_grad blocks, so gradients would pass through them. "
            "Give ipuc.compile the module itself"
        )
