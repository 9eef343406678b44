"""A PyTorch model as the subject of a search. It is captured once for each batch."""

from collections.abc import Mapping
from typing import Any

from ...dialects.blobs import Blob
from ...driver.importers import is_captured
from ...driver.options.declarations import Options
from ...driver.source import Loader
from ...driver.tuning.subject import FOR_LOADING, LAYOUT, Keywords, SourceSubject, Subject
from ...errors import InvalidInputError
from ...passes.onnx.support.batch_request import BATCH_DIM
from ...utils.memo import RecentCache
from ..pytorch.compile import capture_pytorch, subject_to_capture

_CAPTURES = 2
"""How many captures each worker keeps."""


def subject_of(model: Any, example_inputs: Any, given: Keywords, variant: Keywords) -> Subject:
    if (subject := subject_to_capture(model, example_inputs, given | variant)) is None:
        return SourceSubject(model.model_proto, given, variant)
    shapes = {name: tuple(x.shape) for name, x in subject.tensors().items() if x.shape}
    is_resizable = all(subject.is_resizable(name, 0) for name in shapes)
    dims = {name for each in shapes if (name := subject.dim_name(each, 0))}
    given = given if example_inputs is None else given | {"example_inputs": example_inputs}
    return _CapturedSubject(model, given, variant, shapes, dims, is_resizable)


class _CapturedSubject(Subject):
    def __init__(
        self,
        model: Any,
        given: Keywords,
        variant: Keywords,
        shapes: Mapping[str, tuple[int, ...]],
        dims: set[str],
        is_resizable: bool,
    ) -> None:
        """`shapes` are the example's, and `dims` the names of their first axes."""
        super().__init__(given)
        self._model, self._is_resizable = model, is_resizable
        self._stated = Options.of({name: given.get(name) for name in ("dims", "shapes")})
        self._shapes, self._dims = {**shapes, **self._stated.shapes}, dims
        self._data: dict[str, Blob] = {}
        self._captures = RecentCache[tuple[Loader, Keywords]](_CAPTURES)
        self._captured(given | variant)  # now, so that all workers share one copy of the weights

    def with_batch(self, batch: int) -> Keywords:
        """The inputs of the batch are those whose first extent is the first input's."""
        dims, shapes = self._stated.dims, self._stated.shapes
        firsts = [shape[0] for shape in self._shapes.values() if shape]
        if len(self._dims) == 1 or (firsts[:1] == [1] and not self._dims and not shapes):
            return {"dims": {**dims, next(iter(self._dims), BATCH_DIM): batch}}
        if not firsts or not self._is_resizable or BATCH_DIM in dims:
            raise InvalidInputError("the model's batch is fixed, so it cannot be searched")
        sized = {n: (batch, *x[1:]) for n, x in self._shapes.items() if x[:1] == (firsts[0],)}
        return {"shapes": {**shapes, **sized}}

    def report(self, keywords: Keywords) -> tuple[dict[str, Any], Keywords]:
        loader, options = self._captured(keywords)
        layout = {name: keywords[name] for name in LAYOUT if name in keywords}
        return self.report_of(loader, options | layout), {}

    def _captured(self, keywords: Keywords) -> tuple[Loader, Keywords]:
        given = {name: value for name, value in keywords.items() if name not in LAYOUT}
        chosen = [(name, x) for name, x in given.items() if x is not self.given.get(name)]

        def capture() -> tuple[Loader, Keywords]:
            inputs = given.pop("example_inputs", None)
            model, options, _ = capture_pytorch(self._model, inputs, given, self._data)
            if is_captured(model):
                self._data |= {x.name: x.data for x in model.capture.weights.values()}
            return Loader(model, Options.of({x: options.get(x) for x in FOR_LOADING})), options

        return self._captures.get(repr(chosen), capture)
