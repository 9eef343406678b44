"""Analyses of a graph in the `ipu` dialect, which the passes share."""
