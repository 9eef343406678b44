"""What a PyTorch module can say to `ipuc.compile` from within its `forward`."""

from .torch_io.capture.marks import callback, checkpoint, custom_op, mark, name_scope, repeat

__all__ = ["callback", "checkpoint", "custom_op", "mark", "name_scope", "repeat"]
