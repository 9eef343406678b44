"""How tensors are cut into blocks and laid over the tiles."""
