"""Between protobuf and the `onnx` dialect: opset upgrade, shape inference, function bodies."""

from .importer import import_model

__all__ = ["import_model"]
