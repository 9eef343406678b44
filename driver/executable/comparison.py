"""`Executable.compare`, which holds a program to a module in eager PyTorch."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeAlias, TypeVar, cast

import numpy as np

from ...dialects.blobs import Blob
from ...dialects.module import Node
from ...errors import MismatchError, UnsupportedError
from ...evaluator.comparison import Comparison, compare
from ...evaluator.conform import as_array
from ...passes.ipu.differentiate import GRADIENT_PREFIX
from ...target.dtypes import Array
from ...torch_io.capture.subject import of_module
from ...torch_io.eager import Reference, preserving, run_eagerly
from ...utils.patterns import matching
from ..options.declarations import Options
from .variants import Variants

_Program = TypeVar("_Program")
_Arrays: TypeAlias = Mapping[str, Array]
_NOISE = 1e-2
"""A gradient is judged on at least this share of the largest one, as it may be rounding alone."""


class Comparer(Generic[_Program]):
    """Compares what a program gives with what `module` does, batch by batch.

    Only a program that was compiled from a module can show its gradients and its submodules.
    """

    def __init__(
        self,
        module: Any,
        variants: Variants[_Program] | None,
        weights: _Arrays,
        tolerance: float | None,
    ) -> None:
        self._module, self._variants, self._tolerance = module, variants, tolerance
        self._options = variants.options if variants else Options()
        captured = variants and variants.captured
        self._model = captured and captured.without_dropout()
        self._has_dropout = self._model is not captured
        self._gradients: list[str] = []
        named = self._model.capture.weights.values() if self._model else ()
        self._weights = {x.name: x.data for x in named} | dict(weights)
        for call in self._model.capture.needed() if self._model else ():
            if call.is_random:
                node = Node("".join(call.origin.modules[-1:]), call.kind, line=call.origin.line)
                raise UnsupportedError(
                    f"{node} draws other numbers than PyTorch, and is no dropout"
                )

    def named(self, inputs: Any) -> dict[str, Any]:
        """Returns the inputs by their names in the program, and notes how the module takes them."""
        if self._model is not None and isinstance(inputs, Mapping):
            self._subject = self._model.subject.for_module(self._module)
            return self._model.flatten(cast(Mapping[str, Any], inputs))
        self._subject = of_module(self._module, inputs)
        arguments = self._subject.arguments
        return self._model.flatten(arguments) if self._model else self._subject.tensors()

    def probe(self, trained: Sequence[str], loss_scale: float | None) -> _Program | None:
        """Returns the program that shows the gradients and the submodules' results, if one can."""
        if self._variants is None or self._model is None:
            return None
        sources = [*self._model.capture.inputs, *self._model.learning()]
        asked = (name for pattern in self._options.gradients for name in matching(pattern, sources))
        self._gradients = list(dict.fromkeys([*trained, *asked]))
        scale = loss_scale or self._options.loss_scaling or 1
        return self._variants.probe(self._model, self._gradients, scale)

    def preserving(self) -> AbstractContextManager[None]:
        return preserving(self._module)

    def verdicts(self, inputs: _Arrays, outputs: _Arrays, inner: _Arrays) -> dict[str, str]:
        """Returns how close each output and gradient is, or raises for the first that is not.

        `outputs` are the program's own, and `inner` those of its `probe`.
        """
        lone = self._model.request.output if self._model else next(iter(outputs))
        settings = lone, self._options.loss, self._gradients, self._has_dropout
        expected = run_eagerly(self._subject, inputs, *settings)
        if self._model is None and expected.outputs.keys().isdisjoint(outputs):
            outputs = dict(zip(expected.outputs, outputs.values(), strict=False))
        # The program's own outputs lack what replaces its state, and have their dropout.
        found, actual = dict[str, str](), {**inner, **({} if self._has_dropout else outputs)}
        for name, value in expected.outputs.items():
            agrees, found[name] = self._compare(actual.get(name), value)
            if not agrees:
                raise self._error(f"output {name!r}", found[name], expected, inner)
        for name, (agrees, verdict) in self._of_gradients(expected, actual):
            found[GRADIENT_PREFIX + name] = verdict
            if not agrees:
                owner = name.rpartition(".")[0]
                raise self._error(f"the gradient of {name!r}", verdict, expected, inner, owner)
        return found

    def _compare(self, actual: Array | None, expected: Array, least: float = 0) -> Comparison:
        if actual is None:
            return Comparison(False, "the program has no such tensor")
        precision = self._options.precision
        return compare(np.asarray(actual), expected, self._tolerance, precision, least)

    def _of_gradients(
        self, expected: Reference, actual: _Arrays
    ) -> Iterator[tuple[str, Comparison]]:
        """Yields each gradient's verdict, in the order of the backward pass."""
        gradients = expected.gradients
        sizes = (np.abs(x.astype(np.float64)) for x in gradients.values())
        least = _NOISE * max((x[np.isfinite(x)].max(initial=0) for x in sizes), default=0)
        order = {path: n for n, (path, _) in enumerate(expected.taps.values())}
        for name in sorted(gradients, key=lambda x: -order.get(x.rpartition(".")[0], -1)):
            yield name, self._compare(actual.get(GRADIENT_PREFIX + name), gradients[name], least)

    def _error(
        self, what: str, verdict: str, expected: Reference, inner: _Arrays, owner: str = ""
    ) -> MismatchError:
        """Returns the error that names the first submodule to differ, forwards or backwards."""
        where = owner and f"the first submodule to differ in the backward pass is {owner!r}"
        for name, (path, value) in expected.taps.items() if inner else ():
            agrees, how = self._compare(inner.get(name), value)
            if not agrees:
                owner, where = path, f"the first submodule to differ is {path!r}: {how}"
                break
        lines = [f"{what} differs from PyTorch's: {verdict}", where, self._stale_weight(owner)]
        error = MismatchError("\n  ".join(filter(None, lines)))
        error.module = owner
        return error

    def _stale_weight(self, path: str) -> str:
        """Returns a sentence on the first parameter in a submodule that is not the program's."""
        for name, tensor in self._module.named_parameters():
            if name.startswith(f"{path}." if path else "") and name in self._weights:
                own = Blob.of(self._weights[name]).array
                if not compare(own, as_array(name, tensor), tolerance=0).agrees:
                    return f"the module's {name!r} is not the program's: see copy_weights_to"
        return ""
