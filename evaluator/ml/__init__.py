"""The operators of `ai.onnx.ml`, as onnxruntime computes them, which is what exporters target."""

# Importing a family registers it.
# pyright: reportUnusedImport=false
# ruff: noqa: F401

from . import features, labels, linear, svm, trees
