"""Runs vertex programs, and host code, on numpy."""
