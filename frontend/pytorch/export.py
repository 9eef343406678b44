"""Exports a PyTorch model to ONNX with its names, ties and frozen weights intact."""

# PyTorch is an extra, which may be absent, and much of it has no types.
# pyright: basic, reportMissingImports=false

import copy
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple
from typing import Any, cast

import numpy as np
import onnx_ir as ir
import torch
from onnx import ModelProto
from onnxscript import optimizer
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.utils import _pytree as pytree

from ...driver.options.declarations import Options
from ...driver.options.kinds import Example
from ...errors import Error, InvalidInputError, UnsupportedError
from ...onnx_io.graphcore import DOMAIN
from ...onnx_io.trainable import EXACT, FROZEN, TIED, warn_of_stale_buffers
from .translations import enable_dropout, pin_detaches, translation_table, warn_of_lost_no_grad


def export(
    model: Any, example_inputs: Any, options: Mapping[str, Any]
) -> tuple[ModelProto, dict[str, Any]]:
    """The ONNX model for a module or a program of PyTorch's, and the options to compile it with."""
    options = dict(options)
    trains, loss = options.get("optimizer") is not None, options.get("loss")
    differentiated = trains or loss is not None
    if isinstance(model, torch.nn.Module):
        program = trace(model, example_inputs)
        if (larger := _at_requested_batch(program, options)) is not None:
            with exporting(), torch.enable_grad():
                program = torch.export.export(model, *larger, strict=False)
    elif example_inputs is not None:
        raise InvalidInputError(f"an {type(model).__name__} has its inputs: omit example_inputs")
    elif isinstance(model, ExportedProgram):
        program = model
    elif differentiated and model.exported_program is not None:
        program = model.exported_program  # which still has each parameter
    else:
        return model.model_proto, options

    is_onnx = isinstance(model, torch.onnx.ONNXProgram)
    if is_onnx:
        inputs = [str(value.name) for value in model.model.graph.inputs]
        outputs = [str(value.name) for value in model.model.graph.outputs]
    else:
        inputs, outputs = _input_names(program), _output_names(program)
    if not is_onnx and outputs == ["output"] and differentiated and loss in (None, "loss"):
        outputs = ["loss"]
    if trains and loss is None:
        if len(outputs) != 1 and "loss" not in outputs:
            raise InvalidInputError(f"the model returns {outputs}: name one of them in loss")
        options["loss"] = "loss" if "loss" in outputs else outputs[0]

    if options.get("precision") in ("float16", "float8") and options.get("sample_inputs") is None:
        tensors = [x for x in pytree.tree_leaves(program.example_inputs) if torch.is_tensor(x)]
        if len(tensors) == len(inputs):
            # numpy takes no tensor of bfloat16, nor one that needs a gradient.
            plain = (
                x.detach().float() if x.dtype == torch.bfloat16 else x.detach() for x in tensors
            )
            options["sample_inputs"] = Example(zip(inputs, plain, strict=True))
    if differentiated:
        warn_of_lost_no_grad(program)
    exported = translate(program, inputs, outputs, differentiated)
    if is_onnx:  # the names of open dimensions
        for value, original in zip(exported.graph.inputs, model.model.graph.inputs, strict=True):
            value.shape = original.shape
    first_names = _restore_parameters(exported.graph, program)
    if isinstance(names := options.get("gradients"), list | tuple | set):
        options["gradients"] = list(dict.fromkeys(first_names.get(name, name) for name in names))
    proto = ir.to_proto(exported)
    if not trains:  # the importer warns for training
        warn_of_stale_buffers(proto.graph)
    return proto, options


def trace(module: torch.nn.Module, example_inputs: Any) -> ExportedProgram:
    """The program that `module` runs for a tuple of arguments, a dict of keywords or one tensor."""
    if example_inputs is None:
        raise InvalidInputError("a torch.nn.Module needs example_inputs, such as (x, y)")
    # One tensor given twice would be traced as one input.
    inputs = pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), example_inputs)
    inputs = pytree.tree_map_only(np.ndarray, torch.tensor, inputs)
    if isinstance(inputs, Mapping):
        args, kwargs = (), dict(inputs)
    else:
        args, kwargs = tuple(inputs) if isinstance(inputs, list | tuple) else (inputs,), {}
    with exporting(), torch.enable_grad():
        return torch.export.export(module, args, kwargs, strict=False)


def _at_requested_batch(program: ExportedProgram, options: dict[str, Any]) -> Any | None:
    """Returns the example inputs repeated to the batch that `dims` or `shapes` ask for, if any.

    Rebatching would compute each sample alone, where the module may mix them, as a mean does. The
    batch is then taken out of `options`.
    """
    asked = Options(dims=options.get("dims"), shapes=options.get("shapes"))
    leaves, tree = pytree.tree_flatten(program.example_inputs)
    tensors = [n for n, leaf in enumerate(leaves) if torch.is_tensor(leaf)]
    counts: dict[int, int] = {}
    for name, n in zip(_input_names(program), tensors, strict=False):
        count = next(iter(asked.shapes.get(name, ())), asked.dims.get("batch", 1))
        if leaves[n].shape[:1] == (1,) and count > 1:
            counts[n] = count
    if not counts:
        return None
    options["dims"] = {name: value for name, value in asked.dims.items() if name != "batch"}
    repeated = [
        x.repeat_interleave(counts[n], 0) if n in counts else x for n, x in enumerate(leaves)
    ]
    return pytree.tree_unflatten(repeated, tree)


def translate(
    program: ExportedProgram, inputs: Sequence[str], outputs: Sequence[str], differentiated: bool
) -> ir.Model:
    """`program` in ONNX, without the exporter's optimiser, which merges and folds parameters."""
    with exporting():
        if differentiated:
            program = copy.copy(program)
            program._graph_module = copy.deepcopy(program.graph_module)
            pin_detaches(program.graph_module)
        exported: Any = torch.onnx.export(
            program,
            input_names=inputs,
            output_names=outputs,
            custom_translation_table=translation_table(differentiated),
            optimize=False,
            verbose=False,
        )
        model: ir.Model = exported.model
        enable_dropout(model.graph)
        _simplify(model)
    model.graph.metadata_props[EXACT] = "true"
    if any(node.domain == DOMAIN for node in model.graph.all_nodes()):
        model.opset_imports[DOMAIN] = 1
    return model


def _simplify(model: ir.Model) -> None:
    """Folds what reads no weight. That also rids `split` of its sequence, which needs the host."""
    weights = set(model.graph.initializers.values())

    def should_fold(node: ir.Node) -> bool | None:
        is_random = node.op_type in ("Dropout", "Bernoulli")
        return False if is_random or weights.intersection(node.inputs) else None

    optimizer.inline(model)
    optimizer.fold_constants(model, should_fold=should_fold)
    optimizer.remove_unused_nodes(model)


@contextmanager
def exporting() -> Iterator[None]:
    """Turns the exporter's failures into our errors, and mutes its notes on its own workings."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            warnings.simplefilter("ignore", DeprecationWarning)
            yield
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None and not isinstance(cause, Error):
            cause = cause.__cause__
        summary = str(cause).strip().partition("\n")[0]
        raise UnsupportedError(f"PyTorch cannot export the model: {summary}") from error
    finally:
        logger.setLevel(level)


def _input_names(program: ExportedProgram) -> list[str]:
    """The name that `forward` has for each input. PyTorch's own names are in lower case."""
    specs = program.graph_signature.input_specs
    leaves = [spec.arg for spec in specs if spec.kind == InputKind.USER_INPUT]
    args, kwargs = pytree.tree_unflatten(leaves, cast(Any, program.call_spec.in_spec))
    names = getattr(program.module_call_graph[0].signature, "forward_arg_names", None)
    if not names or len(names) < len(args):
        return [leaf.name for leaf in leaves if not isinstance(leaf, ConstantArgument)]
    return _leaf_names(dict(zip(names, args, strict=False)) | kwargs, "input")


def _output_names(program: ExportedProgram) -> list[str]:
    specs = program.graph_signature.output_specs
    leaves = [spec.arg for spec in specs if spec.kind == OutputKind.USER_OUTPUT]
    names = _leaf_names(
        pytree.tree_unflatten(leaves, cast(Any, program.call_spec.out_spec)), "output"
    )
    return ["output"] if names == ["output_0"] else names


def _leaf_names(tree: Any, stem: str) -> list[str]:
    """A name for each tensor in `tree`: its keys, after `stem` unless the first is a word."""
    names = []
    for path, leaf in pytree.tree_flatten_with_path(tree)[0]:
        if leaf is not None and not isinstance(leaf, ConstantArgument):
            keys = [astuple(entry)[0] for entry in cast(Any, path)]
            parts = keys if keys and isinstance(keys[0], str) else [stem, *keys]
            names.append("_".join(map(str, parts)))
    return names


def _restore_parameters(graph: ir.Graph, program: ExportedProgram) -> dict[str, str]:
    """Makes one initializer of each tied parameter, and marks those that need no gradient.

    Returns the name that each parameter has now: its first, as in `named_parameters`.
    """
    first_names: dict[str, str] = {}
    by_memory: dict[object, str] = {}
    for name in program.graph_signature.parameters:
        tensor = program.state_dict[name]
        memory = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
        first = first_names[name] = by_memory.setdefault(memory, name)
        if first != name:
            graph.metadata_props[TIED + name] = first
        if (value := graph.initializers.get(name)) is None:
            continue
        if not tensor.requires_grad:
            value.metadata_props[FROZEN] = "true"
        if first != name:
            del graph.initializers[name]
            if first in graph.initializers:
                value.replace_all_uses_with(graph.initializers[first])
            else:
                value.name = first
                graph.register_initializer(value)
    return first_names
