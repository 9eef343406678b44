"""The `.ipux` file of a saved program. docs/saved-programs.md has the format."""
