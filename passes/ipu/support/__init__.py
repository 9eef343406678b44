"""Analyses and planners that the `ipu` passes share."""
