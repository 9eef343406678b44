"""Helpers that know nothing of the IPU: files, the garbage collector, and xDSL's internals."""
