"""`ipuc run --compare`: gets the results to compare with, from onnxruntime or ONNX's evaluator."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..errors import ExecutionError
from ..onnx_io.files import read_whole_model
from .command import note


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
