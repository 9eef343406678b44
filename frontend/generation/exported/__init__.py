"""Decoders that were exported to ONNX, with a cache that grows in each call."""
