"""`ipuc.tune`, and the kinds of model that it takes beside ONNX and IR."""
