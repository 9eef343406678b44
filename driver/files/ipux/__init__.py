"""The `.ipux` file of a saved program. docs/reference/ipux.md has the format."""
