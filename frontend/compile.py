"""`ipuc.compile`, which takes a model in any form to the compiler."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, Protocol, cast

from ..driver import compiler
from ..driver.executable.executable import Executable
from ..driver.importers import Source
from ..driver.options.declarations import DECLARATIONS, Options
from ..errors import InvalidInputError


class _Module(Protocol):
    def named_parameters(self) -> Any: ...


class _ONNXProgram(Protocol):
    @property
    def model_proto(self) -> Any: ...


PyTorchModel = _Module | _ONNXProgram
"""A `torch.nn.Module`, an `ExportedProgram` or an `ONNXProgram`, as a type checker can know it."""

_P = ParamSpec("_P")


@dataclass(frozen=True, kw_only=True)
class _Keywords(Options):
    """The keywords of `compile`, for type checkers."""

    example_inputs: Any = None


class _Compile(Protocol[_P]):
    """The type of `compile`: a model, and then the arguments of `_Keywords`."""

    def __call__(
        self, model: "Source | PyTorchModel", *args: _P.args, **options: _P.kwargs
    ) -> Executable: ...


def _keywords_of(constructor: Callable[_P, Options]) -> Callable[[_Compile[...]], _Compile[_P]]:
    """A decorator that shows the options as keywords to type checkers, `help` and `inspect`."""

    def decorate(function: Any) -> _Compile[_P]:
        signature = inspect.signature(function)
        keywords = (
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
            for name, option in DECLARATIONS.items()
        )
        *own, _ = signature.parameters.values()
        function.__signature__ = signature.replace(parameters=[*own, *keywords])
        function.__doc__ = f"{inspect.getdoc(function)}\n\n{Options.describe()}"
        return function

    return decorate


@_keywords_of(_Keywords)
def compile(
    model: "Source | PyTorchModel", *, example_inputs: Any = None, **options: Any
) -> Executable:
    """Compiles a model for the tiles of an IPU.

    `model` is the path of an .onnx or .mlir file, an ONNX model as bytes or as a `ModelProto`, an
    xDSL module, or PyTorch's `Module`, `ExportedProgram` or `ONNXProgram`. It is left unchanged. If
    it cannot be compiled, an `ipuc.Error` says why; if it does not fit, that is an
    `OutOfMemoryError`.

    A `Module` needs `example_inputs`: a tuple of arguments for `forward`, or a dict of keywords.
    With a narrower `precision`, they are the default `sample_inputs` of any model.

    The options are keywords, and None stands for an option's default.
    """
    if is_pytorch(model):
        from .pytorch.compile import compile_pytorch

        return compile_pytorch(model, example_inputs, options)
    options = with_samples(model, example_inputs, options, options.get("precision"))
    return compiler.compile(cast(Source, model), **options)


def with_samples(
    model: object, example_inputs: Any, options: dict[str, Any], precision: Any
) -> dict[str, Any]:
    """Returns the options of a model that is not PyTorch's, with any example as the samples."""
    if example_inputs is not None and precision not in ("float16", "float8"):
        raise InvalidInputError(
            f"example_inputs are for a torch.nn.Module, not for a {type(model).__name__}"
        )
    if example_inputs is None or options.get("sample_inputs") is not None:
        return options
    return options | {"sample_inputs": _as_sample(example_inputs)}


def _as_sample(example_inputs: Any) -> Any:
    """Returns example inputs as `sample_inputs` takes them, where a tuple is one run's inputs."""
    if isinstance(example_inputs, tuple):
        return [example_inputs]
    return [(example_inputs,)] if hasattr(example_inputs, "shape") else example_inputs


def is_pytorch(model: object) -> bool:
    torch = sys.modules.get("torch")  # whoever has such a model has imported it
    return torch is not None and isinstance(
        model, torch.nn.Module | torch.export.ExportedProgram | torch.onnx.ONNXProgram
    )
