"""The fast run, which executes a vertex program on whole tensors, as if on one tile."""
