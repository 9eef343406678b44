"""The way in from PyTorch. Only this package's modules import `torch`."""
