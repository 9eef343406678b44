"""Passes over the `vertex` dialect."""
