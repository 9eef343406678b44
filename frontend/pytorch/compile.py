"""`ipuc.compile` of a PyTorch model, which settles the options that a module leaves open."""

# pyright: basic, reportMissingImports=false

from collections.abc import Mapping
from typing import Any

import torch

from ...dialects.blobs import Blob
from ...driver import compiler
from ...driver.executable.executable import Executable
from ...driver.importers import Source, is_captured
from ...driver.options.declarations import Options
from ...driver.options.kinds import Example
from ...driver.pipeline.phases import Hook, no_hook
from ...errors import InvalidInputError
from ...evaluator.pytorch import to_array
from ...passes.onnx.support.batch_request import BATCH_DIM
from ...target.dtypes import Shape
from ...torch_io.capture import programs
from ...torch_io.capture.module import Request
from ...torch_io.capture.subject import Subject, of_module
from ...torch_io.model import CapturedModel
from ...torch_io.optimizers import Follower

_FOR_CAPTURE = "dims", "shapes", "outputs", "gradients", "precision", "weights"


def compile_pytorch(
    source: Any, example_inputs: Any, given: Mapping[str, Any], hook: Hook = no_hook
) -> Executable:
    """Compiles a `Module`, an `ExportedProgram` or an `ONNXProgram`."""
    model, options, follower = capture_pytorch(source, example_inputs, given)
    executable = compiler.compile(model, hook, **options)
    if follower is not None and is_captured(model) and model.has_data:
        known = executable.optimizer_state()
        executable.set_weights({name: x for name, x in follower.state().items() if name in known})
        executable.set_optimizer(given["optimizer"])
    return executable


def _is_differentiated(given: Mapping[str, Any]) -> bool:
    return given.get("optimizer") is not None or given.get("loss") is not None


def subject_to_capture(
    source: Any, example_inputs: Any, given: Mapping[str, Any]
) -> Subject | None:
    """Returns what to capture, or None for an `ONNXProgram` whose ONNX model will do."""
    if isinstance(source, torch.nn.Module):
        return of_module(source, example_inputs)
    if example_inputs is not None:
        raise InvalidInputError(f"an {type(source).__name__} has its inputs: omit example_inputs")
    if isinstance(source, torch.export.ExportedProgram):
        return programs.of_program(source, _is_differentiated(given))
    if _is_differentiated(given) and source.exported_program is not None:
        return programs.of_onnx_program(source)  # whose program still has each parameter
    return None


def capture_pytorch(
    source: Any,
    example_inputs: Any,
    given: Mapping[str, Any],
    data: Mapping[str, Blob] | None = None,
) -> tuple[Source, dict[str, Any], Follower | None]:
    """Returns the model and the options for the compiler, and what follows any torch optimizer.

    `data` has the weights of an earlier capture, which are then not copied again.
    """
    options = {name: value for name, value in given.items() if value is not None}
    optimizer, loss = options.get("optimizer"), options.get("loss")
    is_differentiated = _is_differentiated(given)
    if (subject := subject_to_capture(source, example_inputs, given)) is None:
        return source.model_proto, options, None

    # The others may need the loss, or the optimizer's weights, which only the capture can name.
    asked = Options.of({"loss": "loss"} | {x: options[x] for x in _FOR_CAPTURE if x in options})
    if asked.precision != "float32" and not any(x.is_meta for x in subject.tensors().values()):
        samples = ((name, to_array(x).copy()) for name, x in subject.tensors().items())
        options.setdefault("sample_inputs", Example(samples))
    shapes, options["dims"] = _requested_shapes(subject, asked)
    output = "loss" if is_differentiated and loss in (None, "loss") else "output"
    request = Request(
        is_differentiated, output, loss, asked.gradients, has_data=asked.weights, data=data or {}
    )
    model = CapturedModel.of(subject.resized(shapes), request, outputs=asked.outputs)

    if optimizer is not None and loss is None:
        if len(outputs := list(model.capture.outputs)) != 1 and "loss" not in outputs:
            raise InvalidInputError(f"the model returns {outputs}: name one of them in loss")
        options["loss"] = "loss" if "loss" in outputs else outputs[0]
    if asked.gradients:
        first = {tied: x.name for x in model.capture.weights.values() for tied in x.tied}
        options["gradients"] = list(dict.fromkeys(first.get(x, x) for x in asked.gradients))
    if not isinstance(optimizer, torch.optim.Optimizer):
        return model, options, None
    follower = Follower(optimizer, model.parameter_names())
    if None in follower.weights:
        raise InvalidInputError("the optimizer has a parameter that is not the module's")
    options["optimizer"] = follower.present()
    return model.with_learning({*filter(None, follower.weights)}), options, follower


def _requested_shapes(
    subject: Subject, options: Options
) -> tuple[dict[str, Shape], dict[str, int]]:
    """Returns the shapes to capture the inputs at, and the `dims` that this leaves to the compiler.

    A module takes a larger batch by being captured at it. Rebatching would compute each sample
    alone, where the module may mix them, as a mean does.
    """
    shapes, unused = dict[str, Shape](), dict(options.dims)
    for name, example in subject.tensors().items():
        shape, stated = list(example.shape), options.shapes.get(name, ())
        for axis in (axis for axis in range(len(shape)) if subject.is_resizable(name, axis)):
            dim = subject.dim_name(name, axis) or (BATCH_DIM if shape[: axis + 1] == [1] else "")
            shape[axis] = options.dims.get(dim, shape[axis])
            shape[axis] = stated[axis] if len(stated) == len(shape) else shape[axis]
            unused.pop(dim, None)
        shapes[name] = tuple(shape)
    return shapes, unused
