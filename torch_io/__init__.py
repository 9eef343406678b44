"""Captures PyTorch modules as graphs of ATen ops, and translates those to the `onnx` dialect.

PyTorch is an extra, which may be absent, and much of it has no types. So the modules that import
it are loaded only for a user who has done so, and pyright checks them in its basic mode.
"""
