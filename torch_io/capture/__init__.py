"""Runs PyTorch code on tensors without data, and records the ops that it calls."""
