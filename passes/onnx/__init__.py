"""Passes over the `onnx` dialect."""
