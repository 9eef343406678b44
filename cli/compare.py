"""`ipuc run --compare`: compares our results with those of onnxruntime or ONNX's evaluator."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from ..errors import ExecutionError
from ..onnx_io.files import read_whole_model
from ..target.dtypes import Array, kind
from .command import note

_TOLERANCES = {1: 0.25, 2: 2e-2}
"""The default tolerance of 8-bit and 16-bit floats, by their size in bytes."""


class Comparison(NamedTuple):
    """Whether two arrays agree, and a phrase that says how closely."""

    agrees: bool
    verdict: str


def reference_outputs(
    path: Path, inputs: Mapping[str, Any], names: Sequence[str]
) -> tuple[str, dict[str, Any]]:
    """The name of the first engine that can run the model, and its values for `names`."""
    model = read_whole_model(path)
    declared = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in declared)
    engines = [("ONNX's reference evaluator", _evaluator)]
    if find_spec("onnxruntime") is not None:
        engines.insert(0, ("onnxruntime", _onnxruntime))
    for engine, start in engines:
        try:
            results = _run(start(model), model, list(names), inputs)
            return engine, dict(zip(names, results, strict=True))
        except Exception as error:  # neither engine has a base class for its errors
            note(f"warning: {engine} cannot run this model: {error}")
    raise ExecutionError("there is no result to compare with")


def _run(session: Any, model: onnx.ModelProto, names: list[str], inputs: Mapping[str, Any]) -> Any:
    """The session's results. If the model is fixed at batch 1, it runs each sample in turn."""
    firsts = {x.name: x.type.tensor_type.shape.dim[:1] for x in model.graph.input}
    single = [name for name in inputs if [d.dim_value for d in firsts.get(name, ())] == [1]]
    if not (batched := [name for name in single if len(inputs[name]) > 1]):
        return session.run(names, dict(inputs))
    samples = [
        session.run(names, {**inputs, **{name: inputs[name][i : i + 1] for name in batched}})
        for i in range(len(inputs[batched[0]]))
    ]
    return [
        np.concatenate(parts) if parts[0].shape[:1] == (1,) else np.stack(parts)
        for parts in zip(*samples, strict=True)
    ]


def _onnxruntime(model: onnx.ModelProto) -> Any:
    onnxruntime = import_module("onnxruntime")
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(model.SerializeToString(), settings, providers=providers)


def _evaluator(model: onnx.ModelProto) -> Any:
    return import_module("onnx.reference").ReferenceEvaluator(model)


def compare(
    actual: Array | None,
    expected: Array | None,
    tolerance: float | None = None,
    precision: str = "float32",
) -> Comparison:
    """Compares an array with the expected one. None stands for an empty optional or sequence.

    Integers must be equal. Floats may differ by `tolerance` times the largest expected magnitude.
    """
    if actual is None or expected is None:
        return Comparison(actual is expected, "equal" if actual is expected else "one is empty")
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return Comparison(False, f"expected {expected.dtype} of shape {list(expected.shape)}")
    if kind(actual.dtype) != "f":
        wrong = np.count_nonzero(actual != expected)
        return Comparison(not wrong, f"{wrong} of {actual.size} differ" if wrong else "equal")
    narrowest = min(actual.itemsize, int(precision.removeprefix("float")) // 8)
    allowed = _TOLERANCES.get(narrowest, 1e-4) if tolerance is None else tolerance
    ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return Comparison(False, "the infinities or NaNs differ")
    difference = float(np.abs(ours[finite] - theirs[finite]).max(initial=0))
    error = difference / (float(np.abs(theirs[finite]).max(initial=0)) or 1)
    return Comparison(error <= allowed, f"off by {error:.1e} of the largest, {allowed:.0e} allowed")
