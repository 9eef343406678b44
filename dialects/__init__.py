"""Types, ops, verifiers and syntax."""
