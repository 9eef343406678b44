"""The options of a compilation: their declarations, and how their values are checked."""
