"""Rewrites within one level."""
