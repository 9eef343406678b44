"""What a search needs of a model, and how an ONNX model or IR provides it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, TypeAlias

from ...errors import InvalidInputError
from ...passes.onnx.support.batch_request import BATCH_DIM, has_fixed_batch
from ..compiler import report_module
from ..dimensions import input_dimensions, with_dimension
from ..importers import Source
from ..options.declarations import Options
from ..pipeline.phases import PHASE_NAMES, phases_done
from ..prefixes import Prefixes
from ..source import Loader

Keywords: TypeAlias = dict[str, Any]
LAYOUT = "ipus", "tensor_parallel", "replicas", "micro_batches", "recompute", "memory_share"
"""The options that a search sets unless they are given. No import or capture reads them."""
FOR_LOADING = "dims", "shapes", "values", "outputs", "loss", "gradients", "optimizer", "weights"


class Subject(ABC):
    """A model that is read once, and then compiled with many options."""

    refuses: ClassVar[tuple[str, ...]] = ()
    """The options of `LAYOUT` that cannot apply to this kind of model."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given, self.series = dict(given), Prefixes()
        self.phases_done: tuple[str, ...] = ()

    @abstractmethod
    def with_batch(self, batch: int) -> Keywords:
        """Returns the keywords that set the batch, or raises if the model has none to set."""

    @abstractmethod
    def report(self, keywords: Keywords) -> tuple[dict[str, Any], Keywords]:
        """Returns the report, even if the program overflows, and any keywords that it settled."""

    def is_batch_open(self) -> bool:
        """Returns whether the model takes other batches, and the user has given none."""
        try:
            one, two = self.with_batch(1), self.with_batch(2)
        except InvalidInputError:
            return False
        return all(
            one[option][name] == two[option][name]
            for option in one.keys() & {"dims", "shapes"}
            for name in self.given.get(option, ())
        )

    def report_of(self, loader: Loader, keywords: Keywords) -> dict[str, Any]:
        """Compiles once. Only a step that leaves `recompute` open needs the compiler's retries."""
        options = Options.of(keywords)
        retries = options.loss is not None and options.recompute is None
        return report_module(loader(options), options, series=self.series, retries=retries)


class SourceSubject(Subject):
    def __init__(self, source: Source, given: Keywords, variant: Keywords) -> None:
        super().__init__(given)
        self._options = Options.of({name: (given | variant).get(name) for name in FOR_LOADING})
        self._loader = Loader(source, self._options)
        self.module = self._loader(self._options)
        self.phases_done = PHASE_NAMES[: phases_done(self.module)]

    def with_batch(self, batch: int) -> Keywords:
        firsts = [axes[0][1] for axes in input_dimensions(self.module).values()]
        if self.phases_done or (has_fixed_batch(self.module) and 1 not in firsts):
            raise InvalidInputError("the model's batch is fixed, so it cannot be searched")
        sized = with_dimension(self.module, self._options, BATCH_DIM, batch)
        return {name: dict(x) for name in ("dims", "shapes") if (x := getattr(sized, name))}

    def report(self, keywords: Keywords) -> tuple[dict[str, Any], Keywords]:
        return self.report_of(self._loader, keywords), {}
