"""The programs that are compiled beside an executable when it is asked to evaluate or compare."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ...passes.onnx.switch_to_eval import OnnxSwitchToEval
from ...target.dtypes import Shape
from ...utils.memo import RecentCache
from ..importers import Held, Source, is_captured, source_of
from ..options.declarations import DECLARATIONS, Options
from ..pipeline.edits import pipeline

if TYPE_CHECKING:
    from ...torch_io.model import CapturedModel

_Program = TypeVar("_Program")
_KEPT = 4
"""For how many shapes of its inputs an executable keeps a program to evaluate with."""
_OF_THE_MACHINE = "ipus", "micro_batches", "io_tiles", "replicas", "remote_weights"


class Variants(Generic[_Program]):
    """A model with the options that it was compiled with. Its variants can take any weights."""

    def __init__(
        self, model: Held, options: Options, compile: Callable[[Source, Options], _Program]
    ) -> None:
        self.model, self.options, self._compile = model, options, compile
        self.captured: CapturedModel | None = model if is_captured(model) else None
        self._evaluators = RecentCache[_Program](_KEPT)

    def _forward_only(self, **changes: Any) -> Options:
        training = (x.name for x in DECLARATIONS.values() if x.needs in ("loss", "optimizer"))
        others = "loss", "cut", "remote_weights", "stochastic_rounding"
        cleared = dict.fromkeys((*training, *others))
        return replace(self.options, **cleared | {"constant_weights": False} | changes)

    def for_evaluation(self, shapes: Mapping[str, Shape]) -> _Program:
        """Returns the forward pass in eval mode, for inputs of these shapes."""

        def compile() -> _Program:
            given = self.options
            outputs = (*given.outputs, *filter(None, [given.loss]))
            options = self._forward_only(outputs=outputs, dims={}, shapes=shapes)
            if self.captured is not None:
                return self._compile(self.captured.in_eval_mode(shapes), options)
            passes = (given.pipeline or pipeline()).insert_before(
                "onnx-fix-shapes", OnnxSwitchToEval()
            )
            return self._compile(source_of(self.model), replace(options, pipeline=passes))

        return self._evaluators.get(tuple(sorted(shapes.items())), compile)

    def probe(self, model: "CapturedModel", gradients: Sequence[str], scale: float) -> _Program:
        """Returns one batch's pass, which also gives `gradients` and each submodule's results."""
        asked = {"loss": self.options.loss, "gradients": gradients, "loss_scaling": scale}
        options = self._forward_only(
            **dict.fromkeys((*_OF_THE_MACHINE, "state")),
            **(asked if gradients else {}),
            outputs=tuple(model.capture.taps),
        )
        return self._compile(model, options)
