"""The operators of `ai.onnx.ml`, as onnxruntime computes them, which is what exporters target."""

from . import features, labels, linear, svm, trees

FAMILIES = (features, labels, linear, svm, trees)
"""Importing a family registers its ops with the evaluator."""
