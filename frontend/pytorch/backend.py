"""The backend of `torch.compile(module, backend="ipuc")`.

AOTAutograd differentiates, and restores views and writes in place. It leaves functional graphs of
ATen ops, for the forward and the backward pass, which are captured as any module is.
"""

# pyright: basic, reportMissingImports=false

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from ...driver.compiler import compile
from ...driver.options.declarations import Options
from ...errors import InvalidInputError
from ...evaluator.pytorch import to_tensor
from ...torch_io import internals
from ...torch_io.capture.module import Request
from ...torch_io.capture.numbers import SYMBOLIC
from ...torch_io.capture.subject import Subject
from ...torch_io.model import CapturedModel
from ...utils.memo import RecentCache

_NOT_FOR_A_CALL = ("optimizer", "loss", "replicas", "micro_batches", "state", "values")
CACHED_PROGRAMS = 32
"""How many compiled programs are kept for one graph."""


def backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] = {},
) -> Callable[..., Sequence[Any]]:
    """Returns a function that runs one of TorchDynamo's graphs, and that autograd can go through.

    `options` are those of `ipuc.compile`. No `mode` changes a result, or has an effect here.
    """
    if refused := [name for name in _NOT_FOR_A_CALL if options.get(name) is not None]:
        raise InvalidInputError(f"torch.compile cannot take {refused[0]}: use ipuc.compile")
    Options.of(options)
    return internals.aot_backend(partial(_specialiser, options))(graph, example_inputs)


def _specialiser(options: Mapping[str, Any], graph: torch.fx.GraphModule) -> Callable[..., Any]:
    """Returns a function that compiles `graph` for each set of layouts and numbers that it meets.

    The weights are among the graph's inputs, so a change to them needs no new compilation.
    """
    programs = RecentCache[_Program](CACHED_PROGRAMS)

    def call(*args: Any) -> Sequence[Any]:
        return programs.get(tuple(map(_key, args)), lambda: _Program(graph, args, options))(args)

    return call


def _is_data(argument: Any) -> bool:
    """Whether an argument is an input of the program. TorchDynamo wraps a float in a tensor."""
    return torch.is_tensor(argument) and (argument.ndim, argument.dtype) != (0, torch.float64)


def _key(argument: Any) -> Hashable:
    if _is_data(argument):
        return argument.shape, argument.stride(), argument.storage_offset(), argument.dtype
    # Unlike ==, repr tells 1 from 1.0 and 0.0 from -0.0.
    return repr(argument.item() if torch.is_tensor(argument) else argument)


class _Specialised(torch.nn.Module):
    """A graph whose arguments are fixed, but for its data. It returns only its tensors."""

    def __init__(self, graph: torch.fx.GraphModule, args: Sequence[Any]) -> None:
        super().__init__()
        fixed = {n: x for n, x in enumerate(args) if not _is_data(x)}
        others: list[Any] = []
        self.others = others.copy
        """Returns the results of the last call, with its type in the place of each computed one."""

        def run(data: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
            results = graph(*(data.get(f"input_{n}", fixed.get(n)) for n in range(count)))
            others[:] = (type(x) if _is_computed(x) else x for x in results)
            return {f"result_{n}": x for n, x in enumerate(results) if _is_computed(x)}

        self._run, count = run, len(args)

    def forward(self, **data: torch.Tensor) -> dict[str, torch.Tensor]:
        return self._run(data)


def _is_computed(result: Any) -> bool:
    """Whether a result of a graph under capture is known only when the program runs."""
    return isinstance(result, SYMBOLIC) or (torch.is_tensor(result) and internals.is_fake(result))


class _Program:
    """A graph, compiled for the layouts of some arguments and the values of their numbers."""

    def __init__(
        self, graph: torch.fx.GraphModule, args: Sequence[Any], options: Mapping[str, Any]
    ) -> None:
        self._inputs = {f"input_{n}": n for n, x in enumerate(args) if _is_data(x)}
        module = _Specialised(graph, args)
        subject = Subject(module, {name: args[n] for name, n in self._inputs.items()}, ())
        with internals.above_autograd():
            model = CapturedModel.of(subject, Request(), draws_in_pytorch=True)
            self._results, self._layouts = module.others(), model.capture.outputs
            self._executable = compile(model, **options) if self._layouts else None

    def __call__(self, args: Sequence[Any]) -> list[Any]:
        inputs = {name: args[n] for name, n in self._inputs.items()}
        outputs = self._executable.run(inputs) if self._executable else {}

        def result(number: int) -> torch.Tensor:
            var, value = self._layouts[f"result_{number}"], to_tensor(outputs[f"result_{number}"])
            if not var.is_static or value.stride() == var.strides:
                return value
            # The caller may rely on eager PyTorch's strides. Where one is 0, one copy must do.
            laid_out = torch.empty_strided(var.shape, var.strides, dtype=var.dtype, device="cpu")
            distinct = tuple(slice(None) if stride else slice(1) for stride in var.strides)
            laid_out[distinct] = value[distinct]
            return laid_out

        return [
            (result(n) if issubclass(x, torch.Tensor) else result(n).item())
            if isinstance(x, type)
            else x
            for n, x in enumerate(self._results)
        ]
