"""The ways in from PyTorch: `ipuc.compile` of a module, and the backend of `torch.compile`."""
