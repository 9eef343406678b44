"""The `ipuc` and `ipuc-opt` commands."""
