"""Analyses and rewrites that the `onnx` passes share."""
