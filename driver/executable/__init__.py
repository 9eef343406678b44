"""`Executable`, and the checks on what a caller gives it."""
