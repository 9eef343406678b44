"""The passes of a compilation: the standard order, a user's edits, and each pass by name."""
