"""Between ONNX's protobuf and the onnx dialect."""
