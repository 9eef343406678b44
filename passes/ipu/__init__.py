"""Passes over the `ipu` dialect."""
