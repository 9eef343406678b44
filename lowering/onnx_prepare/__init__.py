"""Passes that prepare `onnx` ops for lowering. They ask the rule table what the tiles can run."""
