"""The backend of `torch.compile(module, backend="ipuc")`, for inference."""

# PyTorch is an extra, which may be absent, and much of it has no types.
# pyright: basic, reportMissingImports=false

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir
import torch
from torch.export.graph_signature import OutputKind

from ...driver.compiler import compile
from ...errors import InvalidInputError, UnsupportedError
from ...target.dtypes import Array
from ...utils.memo import RecentCache
from .export import exporting, trace, translate

_NOT_FOR_A_CALL = ("optimizer", "loss", "replicas", "micro_batches", "state", "values")
CACHED_PROGRAMS = 32
"""How many compiled programs are kept for one graph."""


def backend(
    graph: torch.fx.GraphModule, example_inputs: Sequence[Any], options: Mapping[str, Any] = {}
) -> Callable[..., Sequence[Any]]:
    """A function that runs one of TorchDynamo's graphs. `options` are those of `ipuc.compile`.

    It compiles the graph for each set of shapes that it meets, and keeps the programs that it used
    last. The weights are among the graph's inputs, so a change to them needs no new compilation.
    """
    if refused := [name for name in _NOT_FOR_A_CALL if options.get(name) is not None]:
        raise InvalidInputError(f"torch.compile cannot take {refused[0]}: use ipuc.compile")
    programs = RecentCache[_Program](CACHED_PROGRAMS)

    def call(*args: Any) -> Sequence[Any]:
        # Unlike ==, repr tells 1 from 1.0 and 0.0 from -0.0.
        key = tuple((x.shape, x.dtype) if isinstance(x, torch.Tensor) else repr(x) for x in args)
        return _Inference.apply(programs.get(key, lambda: _Program(graph, args, options)), *args)

    return call


class _Program:
    """A graph, compiled for the shapes of some arguments and the values of their numbers."""

    def __init__(
        self, graph: torch.fx.GraphModule, args: Sequence[Any], options: Mapping[str, Any]
    ) -> None:
        tensors = _TensorResults(graph)
        program = trace(tensors, args)
        with exporting():
            specs = program.run_decompositions({}).graph_signature.output_specs
        if any(spec.kind != OutputKind.USER_OUTPUT for spec in specs):
            raise UnsupportedError(
                "the graph changes a tensor in place, which torch.compile's backend "
                "cannot do. If that is a batch norm's statistic, call eval() on the module"
            )
        self._results = tensors.all_results()
        self._inputs = {f"input_{i}": i for i, x in enumerate(args) if isinstance(x, torch.Tensor)}
        self._executable = None
        if outputs := [name for name, value in self._results.items() if value is torch.Tensor]:
            model = translate(program, list(self._inputs), outputs, differentiated=False)
            self._executable = compile(ir.to_proto(model), **options)

    def __call__(self, args: Sequence[Any]) -> tuple[Any, ...]:
        inputs = {name: _to_array(args[index]) for name, index in self._inputs.items()}
        outputs = self._executable.run(inputs) if self._executable else {}
        return tuple(
            _to_tensor(outputs[name]) if value is torch.Tensor else value
            for name, value in self._results.items()
        )


class _TensorResults(torch.nn.Module):
    """A graph that returns only its tensors, as ONNX must."""

    def __init__(self, graph: torch.fx.GraphModule) -> None:
        super().__init__()
        self.inner = graph
        results: dict[str, Any] = {}
        self._note = results.update  # tracing would undo a change to an attribute
        self.all_results = results.copy
        """Returns each result of the last call by name, with `torch.Tensor` for a tensor."""

    def forward(self, *args: Any) -> list[torch.Tensor]:
        results = self.inner(*args)
        kinds = (torch.Tensor if torch.is_tensor(x) else x for x in results)
        self._note({f"output_{i}": kind for i, kind in enumerate(kinds)})
        return [x for x in results if torch.is_tensor(x)]


class _Inference(torch.autograd.Function):
    """Runs a program. A backward pass that reaches it fails, and does not lose gradients."""

    @staticmethod
    def forward(ctx: Any, program: _Program, *args: Any) -> tuple[Any, ...]:
        return program(args)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        raise UnsupportedError(
            "torch.compile's backend is for inference: to train, give ipuc.compile an optimizer"
        )


def _to_array(tensor: torch.Tensor) -> Array:
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy(force=True).view(ml_dtypes.bfloat16)
    return tensor.numpy(force=True)


def _to_tensor(array: Array) -> torch.Tensor:
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(np.asarray(array))
