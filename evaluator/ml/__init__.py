"""The operators of `ai.onnx.ml`, as onnxruntime computes them, which is what exporters target."""

from . import features, labels, linear, svm, trees  # noqa: F401 (each family registers itself)
